"""The shape that the recognizers share."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from presidio_analyzer import EntityRecognizer, RecognizerResult

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.matching import PatternSet

_CASED = [chr(c) for c in (*range(0x41, 0x530), *range(0x1E00, 0x2000))]
UPPER = "[" + "".join(c for c in _CASED if c.isupper()) + "]"
LETTER = r"[^\W\d_]"
WORD = rf"{LETTER}++(?:['’-]{LETTER}++){{0,3}}"
CAPITALISED = rf"(?={UPPER}){WORD}"
MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
NUMBER_WORD = (
    r"(?i:zero|oh|nought|one|two|three|ten|eleven|twelve|(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
    r"|(?:thir|four|fif|six|seven|eigh|nine)teen|four|five|six|seven|eight|nine)"
)
QUOTED = "[bruN]?(?:" + "|".join(f"{q}([^{q}]{{0,16000}}+)(?:{q}|\\Z)" for q in QUOTES) + ")"
UK_OR_CANADIAN_POSTCODE = r"(?i:[a-z]{1,2}\d[a-z\d]? ?\d[a-z][a-z\d])"


class Finding(NamedTuple):
    start: int
    end: int
    kind: str


Finder = Callable[[str], Iterable[Finding]]


def either(text: str) -> str:
    """A pattern for any of the space-separated alternatives, in any case."""
    return f"(?i:{'|'.join(sorted(text.split(), key=len, reverse=True))})"


def before(match: re.Match[str], length: int) -> str:
    return match.string[max(0, match.start() - length) : match.start()]


def after(match: re.Match[str], length: int) -> str:
    return match.string[match.end() : match.end() + length]


@dataclass
class Search:
    """A finder, and an RE2 pattern without which a text is not worth its search."""

    needs: str
    find: Finder


def rule(
    kind: str, pattern: str, check: Callable[[re.Match[str]], object] | None = None, *, needs: str
) -> Search:
    """Finds the group of a pattern that matched, or else all of it, wherever `check` agrees."""
    matches = re.compile(pattern).finditer

    def find(text: str) -> Iterator[Finding]:
        for match in matches(text):
            if check is None or check(match):
                yield Finding(*match.span(match.lastindex or 0), kind)

    return Search(needs, find)


class Family(EntityRecognizer):
    """Searches as a Presidio recognizer. Where findings overlap, the higher `score` names them."""

    def __init__(self, name: str, score: float, searches: Iterable[Search]) -> None:
        super().__init__([name], name=name)
        self._score = score
        self._source = {RecognizerResult.RECOGNIZER_NAME_KEY: name}
        self._searches = tuple(searches)
        self._needs = PatternSet(search.needs for search in self._searches)

    def load(self) -> None:
        """The searches come ready."""

    def analyze(
        self, text: str, entities: object = None, nlp_artifacts: object = None
    ) -> list[RecognizerResult]:
        return [
            RecognizerResult(kind, start, end, self._score, recognition_metadata=self._source)
            for index in self._needs.matching(text)
            for start, end, kind in self._searches[index].find(text)
        ]
