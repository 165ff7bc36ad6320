"""The values that a run has found once, and that may come again with nothing to mark them."""

import re
from collections.abc import Iterable, Iterator, KeysView
from itertools import compress
from typing import TypeVar

from agentguard.privacy.caching import keep_recent
from agentguard.privacy.forms import NUMBERS, forms_of
from agentguard.privacy.masking import CJK, blanked, only_letters, without_cjk
from agentguard.privacy.recognizers.base import MONTH, Finding

MAX_WATCHED = 10_000
"""Of each sort. Past that, a run forgets the least recently seen."""

_V = TypeVar("_V")

_LONGEST = 200
_SHORTEST = dict.fromkeys((*NUMBERS, "USERNAME"), 6) | {"SECRET": 4}
_MOST_WITH_ONE_TOKEN = 16

_CJK_WORD = re.compile(f"[{CJK}]{{2,}}+")
# Dots and hyphens join, so that no value is found inside a UUID or a decimal.
_TOKEN = re.compile(r"(?a:\w++(?:[-.]\w++)*+)|[^\W\x00-\x7f]++")
_START, _END = r"(?<![0-9A-Za-z_])(?<![0-9A-Za-z][-.])", r"(?![0-9A-Za-z_]|[-.][0-9A-Za-z])"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_NO_ISO_DATE = r"(?!20\d\d-[01]\d-[0-3]\d(?![-\d]))"  # They are many, and slow to compare.
_NUMBER = re.compile(rf"(?=[\d+(]){_START}{_NO_ISO_DATE}\+?\(?\d(?:[ ().-]{{0,2}}\d){{6,18}}{_END}")
_DATE = re.compile(
    rf"""{_START}(?: \d{{4}}[-./]\d\d?[-./]\d\d? | \d\d?[-./]\d\d?[-./]\d{{4}}
        | {_DAY}\.?[ -](?:of\ )?{MONTH}[.,]?[ -]\d{{4}} | {MONTH}\.?\ {_DAY},?\ \d{{4}}
    )(?:(?=T\d)|{_END})""",
    re.VERBOSE,
)
_NOTATIONS = {"PHONE": _NUMBER, "BIRTH_DATE": _DATE} | dict.fromkeys(sorted(NUMBERS), _NUMBER)


class Watchlist:
    def __init__(self) -> None:
        self._names: dict[str, bool] = {}
        """Whether each word is a name in any case."""
        self._values: dict[str, dict[str, str]] = {}
        """Each value with its kind, under its longest token."""
        self._forms: dict[str, dict[str, bool]] = {}
        """For each kind of number, whether each form is a value's own."""
        self._news: set[str] = set()

    def __len__(self) -> int:
        """How many entries it holds, each of about 200 bytes."""
        return len(self._names) + 2 * len(self._values) + sum(map(len, self._forms.values()))

    def watch_name(self, word: str, *, any_case: bool) -> None:
        if len(word) <= _LONGEST:
            name = word.lower()
            any_case = any_case or self._names.get(name, False)
            self._keep(self._names, name, any_case, name if any_case else name.title())

    def watch(self, kind: str, value: str) -> None:
        if len(value) > _LONGEST:
            return
        # Where the value was found, the sentence's full stop may have been taken for a part of it.
        if kind in _SHORTEST and len(bare := value.rstrip(".!?")) >= _SHORTEST[kind]:
            token = max(_TOKEN.findall(value), key=len, default="")
            alike = list(self._values.get(token, {}).items())[-_MOST_WITH_ONE_TOKEN:]
            self._keep(self._values, token, dict(alike) | {value: kind, bare: kind}, token)
        if kind in _NOTATIONS:
            forms, (own, shorter) = self._forms.setdefault(kind, {}), forms_of(kind, value)
            for form in shorter:
                keep_recent(forms, form, forms.get(form, False), MAX_WATCHED)
            # Nearly every notation keeps a number's last four digits together, and a date's year.
            self._keep(forms, own, True, max(re.split("[-/]", own), key=len)[-4:])

    def take_news(self) -> set[str]:
        """A clue for each value that is new since the last call: a text that lacks it lacks the
        value. A clue in lower case stands for any case."""
        news, self._news = self._news, set()
        return news

    def repeats(self, text: str, found: Iterable[Finding] = ()) -> Iterator[Finding]:
        """Where the text has these values, apart from the names within what is already `found`."""
        if self._names:
            yield from self._repeated_names(blanked(text, (each[:2] for each in found), "|"))
        yield from self._repeated_values(text)
        yield from self._repeated_numbers(text)

    def _keep(self, table: dict[str, _V], key: str, entry: _V, clue: str) -> None:
        if table.get(key) != entry:
            self._news.add(clue)
        keep_recent(table, key, entry, MAX_WATCHED)

    def _repeated_names(self, text: str) -> Iterator[Finding]:
        for start, end in _find_words(text, self._names.keys()):
            if self._names[text[start:end].lower()] or _stands_as_name(text, start, end):
                yield Finding(start, end, "PERSON")

    def _repeated_values(self, text: str) -> Iterator[Finding]:
        if self._values and not self._values.keys().isdisjoint(_TOKEN.findall(text)):
            for token in _TOKEN.finditer(text):
                for value, kind in self._values.get(token[0], {}).items():
                    start = token.start() - value.index(token[0])
                    if start >= 0 and text.startswith(value, start):
                        yield Finding(start, start + len(value), kind)

    def _repeated_numbers(self, text: str) -> Iterator[Finding]:
        for kind, forms in self._forms.items():
            for match in _NOTATIONS[kind].finditer(text):
                own, shorter = forms_of(kind, match[0])
                if own in forms or any(map(forms.get, shorter)):
                    yield Finding(*match.span(), kind)


def _find_words(text: str, wanted: KeysView[str]) -> Iterator[tuple[int, int]]:
    """Where the text has any of these lower-case words, in any case."""
    letters = only_letters(text)
    spaced, end = f" {without_cjk(letters, ' ')} ", 0
    if not wanted.isdisjoint(lower := spaced.lower().split()):
        for word in compress(spaced.split(), map(wanted.__contains__, lower)):
            start = spaced.index(f" {word} ", end)
            yield start, (end := start + len(word))
    if not letters.isascii():
        yield from (word.span() for word in _CJK_WORD.finditer(letters) if word[0] in wanted)


def _stands_as_name(text: str, start: int, end: int) -> bool:
    """For a name that is also a word: "Will said", but not "will", "Will you" or "May 5"."""
    following = text[end : end + 8]
    return text[start:end].istitle() and not re.match(
        r"[\d_(]| (?:\d|(?:I|you|we|he|she|it|they|the|this|be)\b)", following
    )
