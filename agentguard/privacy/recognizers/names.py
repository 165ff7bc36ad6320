"""People's names: the model's opinion, checked and completed by each word's sort and its context."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from agentguard.privacy.lexicon import Entry, Lexicon, Sort
from agentguard.privacy.model import Model
from agentguard.privacy.recognizers import name_cues as cues
from agentguard.privacy.recognizers.base import LETTER, Finding

# A line, or one string of serialised data; a long one is taken in pieces that end at a sentence.
_PASSAGE = re.compile(
    r"""[^\W_](?:(?:[^\n"']|["'](?![:,\]})] ?["'\[{(\d])){0,400}+(?:(?:[^\n."']|\.(?! )|'\w){0,300}+[^\s"']{0,40}+))"""
)
_TOKEN = re.compile(rf"{LETTER}++(?:-{LETTER}++|['’‛](?![sS]\b){LETTER}++){{0,3}}")
_GLUED_BEFORE = re.compile(
    r"(?<=[\d_\\$@#%&])|(?<=[a-z\d)\]][./])(?=[a-z])|(?<=[./])(?=\w+[./]\w)|(?<=<)(?=\w+>)"
)
_GLUED_AFTER = re.compile(r"[\d_=\[]|\((?![A-Z\d])|\.[a-z_]{2}|/[a-z]| = |\+\+")
_NAME_SHAPE = re.compile(r"(?:Ma?c|De|Di|Da|Du|La|Le|Van|Fitz|[OD]')?[^a-z][^A-Z]*(?:[-'’‛].*)?")
_LONGEST_WORD = 40


@dataclass(slots=True)
class _Word:
    start: int
    end: int
    text: str
    entry: Entry
    capital: bool
    gap: str
    """What lies between it and the word before."""
    label: str = ""
    named: bool = False

    @property
    def sort(self) -> Sort:
        return self.entry.sort

    @property
    def initial(self) -> bool:
        return len(self.text) == 1 and self.text not in "Ia"

    @property
    def shouted(self) -> bool:
        return len(self.text) > 1 and self.text.isupper()


class Names:
    def __init__(self, model: Model, lexicon: Lexicon) -> None:
        self._model = model
        self._lexicon = lexicon

    def prepare(self, texts: list[str]) -> None:
        """Have the model read many short texts as one batch, which halves their cost."""
        self._model.entities(
            passage[0]
            for text in texts
            for passage in _PASSAGE.finditer(text)
            if self._needs_model(self._words(passage))
        )

    def __call__(self, text: str) -> Iterator[Finding]:
        batch = []
        for passage in _PASSAGE.finditer(text):
            batch.append((passage, self._words(passage)))
            if len(batch) == 200:
                yield from self._read(text, batch)
                batch = []
        yield from self._read(text, batch)
        yield from cues.in_identifiers(text, self._lexicon)

    def _read(self, text: str, batch: list[tuple[re.Match[str], list[_Word]]]) -> Iterator[Finding]:
        asked = [(passage, words) for passage, words in batch if self._needs_model(words)]
        answers = self._model.entities(passage[0] for passage, _ in asked)
        for (passage, words), entities in zip(asked, answers, strict=True):
            starts = [word.start - passage.start() for word in words]
            for start, end, label in entities:
                if label == "PERSON" and not self._lexicon.english:
                    yield Finding(passage.start() + start, passage.start() + end, label)
                _apply(label, words[bisect_left(starts, start) : bisect_left(starts, end)])
        for _, words in batch:
            yield from _Passage(text, words, self._lexicon.english).names()

    def _words(self, passage: re.Match[str]) -> list[_Word]:
        """The words that stand free, unlike those of an identifier, a path or a call."""
        text, look_up = passage.string, self._lexicon.look_up
        words, previous = [], max(0, passage.start() - 3)
        for token in _TOKEN.finditer(text, *passage.span()):
            start, end = token.span()
            word = token[0]
            if (
                len(word) > _LONGEST_WORD
                or _GLUED_AFTER.match(text, end)
                or _GLUED_BEFORE.match(text, start)
            ):
                continue
            capital = word[0].isupper()
            if word.islower() or word.istitle() or word.isupper() or _NAME_SHAPE.fullmatch(word):
                words.append(
                    _Word(start, end, word, look_up(word.lower()), capital, text[previous:start])
                )
                previous = end
        return words

    def _needs_model(self, words: list[_Word]) -> bool:
        if not self._lexicon.english:
            return True
        return any(
            word.entry.sort >= Sort.RARE and not word.shouted
            if word.capital
            else word.entry.sort == Sort.NAME
            for word in words
        )


def _apply(label: str, words: list[_Word]) -> None:
    """Take the model's word for a person, unless the entity is made of ordinary words."""
    for word in words:
        word.label = label
    if label != "PERSON":
        return
    capitals = [
        word for word in words if word.capital and not (word.shouted and len(word.text) < 5)
    ]
    if any(word.sort >= Sort.RARE for word in capitals):
        for word in capitals:
            word.named = word.sort >= Sort.RARE
    elif any(word.sort == Sort.NAME and len(word.text) > 3 for word in words):
        for word in words:
            word.named = word.sort >= Sort.POSSIBLE


class _Passage:
    def __init__(self, text: str, words: list[_Word], english: bool) -> None:
        self._text = text
        self._words = words
        self._english = english
        self._prose = sum(w.entry.sort == Sort.GRAMMAR and len(w.text) > 1 for w in words) >= max(
            1, len(words) / 8
        )

    def names(self) -> Iterator[Finding]:
        words = self._words
        for index, word in enumerate(words):
            if word.capital or word.entry.sort >= Sort.POSSIBLE:
                word.named = self._is_cued(index) or (
                    (word.named or self._is_name(index)) and not self._is_something_else(index)
                )
        if not any(word.named for word in words):
            return
        for index in range(1, len(words)):
            words[index].named = words[index].named or self._continues(index)
        for index in reversed(range(len(words) - 1)):
            words[index].named = words[index].named or self._leads(index)
        start = None
        for index, word in enumerate(words):
            if word.named:
                start = word.start if start is None else start
                following = self._at(index + 1)
                if not (following and following.named and _adjoin(word, following)):
                    yield Finding(start, word.end, "PERSON")
                    start = None

    def _at(self, index: int) -> _Word | None:
        return self._words[index] if 0 <= index < len(self._words) else None

    def _before(self, word: _Word) -> str:
        return self._text[max(0, word.start - 48) : word.start]

    def _is_cued(self, index: int) -> bool:
        word = self._words[index]
        if word.sort == Sort.GRAMMAR or word.text.lower() in cues.ROLES:
            return False
        least = cues.least_sort(self._text, word.start, word.end, word.capital)
        return least is not None and word.sort >= least

    def _is_name(self, index: int) -> bool:
        word, following = self._words[index], self._at(index + 1)
        sort, entry = word.sort, word.entry
        if sort < Sort.RARE:
            return False
        partner = (
            following
            if following and following.gap == " " and following.capital == word.capital
            else None
        )
        if word.shouted or not word.capital:
            return self._is_uncased_name(word, partner)
        if sort == Sort.NAME:
            return self._english or entry.given
        if not self._english:
            return False
        if partner and not partner.shouted and _make_a_pair(word, partner):
            return True
        if sort == Sort.LIKELY:
            return not cues.reads_as_word(self._text, word.start, word.end)
        if sort == Sort.UNKNOWN and len(word.text) > 2:
            return entry.personal or (entry.unheard_of and self._prose)
        return False

    def _is_uncased_name(self, word: _Word, partner: _Word | None) -> bool:
        """With no capital to go by, it takes a clear name, or two that go together."""
        entry = word.entry
        if (
            word.sort == Sort.NAME
            and entry.personal
            and len(word.text) > (3 if word.shouted else 2)
        ):
            return entry.given or self._prose
        if partner and entry.given and len(partner.text) > 3 and len(word.text) > 2:
            if word.sort == Sort.NAME:
                return partner.sort in (Sort.NAME, Sort.UNKNOWN)
            return word.sort == Sort.LIKELY and partner.sort == Sort.NAME
        return (
            self._english
            and self._prose
            and not word.shouted
            and word.sort == Sort.NAME
            and len(word.text) > 4
        )

    def _is_something_else(self, index: int) -> bool:
        """A place, a firm or a thing that is named after someone: San Diego, Baker Hughes Inc."""
        word = self._words[index]
        preceding = self._before(word)
        if cues.THING_AFTER.match(self._text, word.end) or cues.PLACE_BEFORE.search(preceding):
            return True
        if word.label in ("GPE", "LOC", "FAC", "NORP"):
            previous, following = self._at(index - 1), self._at(index + 1)
            compound = any(
                w and w.label == word.label and w.sort < Sort.UNKNOWN and w.capital
                for w in (
                    previous if word.gap == " " else None,
                    following if following and following.gap == " " else None,
                )
            )
            return compound or bool(cues.LOCATED.search(preceding))
        if word.sort < Sort.LIKELY and not word.entry.given:
            return bool(cues.ARTICLE.search(preceding)) and word.label != "PERSON"
        return False

    def _continues(self, index: int) -> bool:
        previous, word, following = self._words[index - 1], self._words[index], self._at(index + 1)
        if not previous.named:
            return False
        if not _adjoin(previous, word):
            return _listed_with(word, previous, word.gap) or False
        lower = word.text.lower()
        if word.initial or lower in cues.PARTICLES:
            if following and _adjoin(word, following) and following.sort > Sort.GRAMMAR:
                return following.capital == previous.capital or following.sort >= Sort.UNKNOWN
            return word.initial and word.capital
        if lower in cues.SUFFIXES:
            return True
        if lower in cues.ROLES or (word.shouted and not previous.shouted and len(lower) < 5):
            return False
        if not word.capital or word.shouted:
            return (
                word.sort >= Sort.UNKNOWN
                and (not previous.capital or word.shouted)
                and word.sort != Sort.LIKELY
            )
        surname_due = (
            previous.initial
            or previous.text.lower() in cues.PARTICLES
            or (
                previous.entry.given
                and not (index > 1 and self._words[index - 2].named and previous.gap == " ")
            )
        )
        return (
            word.sort >= (Sort.WORD if surname_due else Sort.RARE)
            and self._text[word.end : word.end + 1] != ":"
        )

    def _leads(self, index: int) -> bool:
        word, following = self._words[index], self._words[index + 1]
        if not following.named or word.text.lower() in cues.ROLES:
            return False
        if not _adjoin(word, following):
            last_first = following.gap == ", " and following.entry.given and word.capital
            if (
                last_first
                and word.sort >= Sort.RARE
                and cues.OPENS_FIELD.search(self._before(word))
            ):
                return True
            return _listed_with(word, following, following.gap)
        if word.initial:
            return word.capital and word.gap[-1:] not in ("'", "’")
        if word.text.lower() in cues.PARTICLES:
            previous = self._at(index - 1)
            return word.capital or bool(
                previous and previous.capital and previous.sort >= Sort.UNKNOWN
            )
        if word.capital != following.capital or word.shouted != following.shouted:
            return False
        return word.sort >= (Sort.RARE if word.capital else Sort.UNKNOWN)


def _adjoin(first: _Word, second: _Word) -> bool:
    return second.gap in (" ", "  ") or (len(first.text) == 1 and second.gap in (". ", "."))


def _make_a_pair(first: _Word, second: _Word) -> bool:
    if first.entry.given and (
        second.sort >= Sort.UNKNOWN or (second.initial and first.sort > Sort.POSSIBLE)
    ):
        return True
    if first.sort == Sort.LIKELY:
        return second.sort >= Sort.RARE
    return first.sort == second.sort == Sort.UNKNOWN and first.label not in ("GPE", "LOC")


def _listed_with(word: _Word, name: _Word, gap: str) -> bool:
    return (
        gap in (", ", "; ", " & ", "/")
        and word.capital == name.capital
        and not word.shouted
        and len(word.text) > 2
        and word.sort >= Sort.UNKNOWN
        and word.label not in ("GPE", "ORG")
    )
