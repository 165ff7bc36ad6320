"""The shape that the recognizers share."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from presidio_analyzer import EntityRecognizer, RecognizerResult

_CASED = [chr(c) for c in (*range(0x41, 0x530), *range(0x1E00, 0x2000))]
UPPER = "[" + "".join(c for c in _CASED if c.isupper()) + "]"
LETTER = r"[^\W\d_]"
WORD = rf"{LETTER}++(?:['’-]{LETTER}++){{0,3}}"
CAPITALISED = rf"(?={UPPER}){WORD}"
MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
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
class Rule:
    """Finds the group of a pattern that matched, or else all of it, wherever `check` agrees.

    `needs` is a cheaper pattern, without which the text is not worth searching.
    """

    kind: str
    pattern: str
    check: Callable[[re.Match[str]], object] | None = None
    needs: str = ""

    def __post_init__(self) -> None:
        self._matches = re.compile(self.pattern).finditer
        self._worthwhile = re.compile(self.needs).search

    def __call__(self, text: str) -> Iterator[Finding]:
        if self._worthwhile(text):
            for match in self._matches(text):
                if self.check is None or self.check(match):
                    yield Finding(*match.span(match.lastindex or 0), self.kind)


class Family(EntityRecognizer):
    """Finders as a Presidio recognizer. Where findings overlap, the higher `score` names them."""

    def __init__(self, name: str, score: float, finders: Iterable[Finder]) -> None:
        super().__init__([name], name=name)
        self._score = score
        self._source = {RecognizerResult.RECOGNIZER_NAME_KEY: name}
        self._finders = tuple(finders)

    def load(self) -> None:
        """The finders come ready."""

    def analyze(
        self, text: str, entities: object = None, nlp_artifacts: object = None
    ) -> list[RecognizerResult]:
        return [
            RecognizerResult(kind, start, end, self._score, recognition_metadata=self._source)
            for find in self._finders
            for start, end, kind in find(text)
        ]
