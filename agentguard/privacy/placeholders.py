"""One run's memory: the placeholder of each value, and the values to watch for from now on."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from agentguard.privacy.caching import fingerprint, keep_recent
from agentguard.privacy.recognizers.base import LETTER, Finding

MAX_REMEMBERED = 10_000
"""Past this many values a run forgets the least recently seen. Numbers are never used again."""

_NUMERIC = frozenset({"PHONE", "CARD", "SSN", "IBAN", "BANK_ACCOUNT"})
_TELLTALE = _NUMERIC | {"SECRET", "GOVERNMENT_ID", "USERNAME"}
_WORD = re.compile(rf"{LETTER}{{2,}}+")
_TOKEN = re.compile(r"[^\s\"'”‟‛`,;:=<>()\[\]{}|/]{6,}+")
_LONGEST_WATCHED = 200


class Placeholders:
    def __init__(self, last_numbers: Mapping[str, int] | None = None) -> None:
        """A run that goes on without its memory gives the last number that it used of each kind."""
        self._issued: dict[bytes, str] = {}
        self._counts: Counter[str] = Counter(last_numbers)
        self._names: dict[str, bool] = {}
        self._tokens: dict[str, str] = {}

    def __len__(self) -> int:
        """How many entries it holds, each of about 200 bytes."""
        return len(self._issued) + len(self._names) + len(self._tokens)

    def of(self, kind: str, value: str) -> str:
        """The same value keeps its placeholder, however it is spaced or capitalised."""
        if kind in _NUMERIC:
            value = re.sub(r"[\W_]", "", value)
        if kind != "SECRET":
            value = " ".join(value.casefold().split())
        key = fingerprint(value)
        placeholder = self._issued.get(key)
        if placeholder is None:
            self._counts[kind] += 1
            placeholder = f"<{kind}_{self._counts[kind]}>"
        keep_recent(self._issued, key, placeholder, MAX_REMEMBERED)
        return placeholder

    def watch_name(self, word: str, *, any_case: bool) -> None:
        if len(word) <= _LONGEST_WATCHED:
            name = word.lower()
            keep_recent(self._names, name, any_case or self._names.get(name, False), MAX_REMEMBERED)

    def watch(self, kind: str, value: str) -> None:
        """A password is known by its key once, and may come again with nothing to mark it."""
        if kind in _TELLTALE and len(value) <= _LONGEST_WATCHED and _TOKEN.fullmatch(value):
            keep_recent(self._tokens, value.rstrip(".!?"), kind, MAX_REMEMBERED)

    def repeats(self, text: str) -> Iterator[Finding]:
        if self._names and not self._names.keys().isdisjoint(_WORD.findall(text.lower())):
            for match in _WORD.finditer(text):
                any_case = self._names.get(match[0].lower())
                if any_case or (any_case is False and _stands_as_name(match)):
                    yield Finding(*match.span(), "PERSON")
        if self._tokens:
            for match in _TOKEN.finditer(text):
                token = match[0].rstrip(".!?")
                if token in self._tokens:
                    yield Finding(match.start(), match.start() + len(token), self._tokens[token])


def _stands_as_name(match: re.Match[str]) -> bool:
    """For a name that is also a word: "Will said", but not "will", "Will you" or "May 5"."""
    following = match.string[match.end() : match.end() + 8]
    return match[0].istitle() and not re.match(
        r"[\d_(]| (?:\d|(?:I|you|we|he|she|it|they|the|this|be)\b)", following
    )
