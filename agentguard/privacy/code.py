"""Keeps scrubbed code and JSON whole: identifiers stay, and what was a number is still a value."""

import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.matching import PatternSet
from agentguard.privacy.recognizers.base import Finding
from agentguard.privacy.spelling import words

_KEYWORDS = words("extends implements const let var new function func fn match case typeof") | set(
    keyword.kwlist
)
_SOURCE = PatternSet(
    [
        r"\b(def|function|func|fn) \w+\(|\bclass \w+([(:]| \{| extends | implements )",
        r"\b(self|this)\.\w",
        r"\bfrom [\w.]+ import |\bimport [\w.]+\r?\n",
        r"\b(const|let|var) \w+ = |\w = [\w.]+\(",
    ]
)
_STRING = re.compile("|".join(f"[bfru]{{0,2}}{q}[^{q}]*+{q}" for q in QUOTES))
_NOT_CODE = re.compile(rf"[#{QUOTES}]|//")
_ADJACENT_WORDS = re.compile(r"(?<!\w)(\w++) ++(?=(\w+))")
_STATEMENT = re.compile(
    r"[\s+>-]*+(?:(?:if|elif|for|while|with|return|yield|raise|assert|del|global|nonlocal|import"
    r"|from|def|class|except|lambda|const|let|var)\b)"
)
_EXPRESSION = re.compile(r"\w[(\[]|^\s.*(?: [-+|]?= |[,:()\]}]\s*$)|\bself\.")
_IDENTIFIERS = re.compile(r"[^\W\d][\w.]*+(?:[-, ]++[^\W\d][\w.]*+)*+")
_USED = re.compile(r"\w*+(?:\(|\.[a-z_]| = )")
_REACH = 200
_JSON_START = re.compile(r'\s*(?:\[\s*)*(?:\{\s*"|\[\s*["\d])')
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NUMBER = re.compile(r"-?[\d.]+")
_NUMBERS = re.compile(r"-?[\d.]+(?:, \d+)*")  # As a date's arguments.


def is_source(text: str) -> bool:
    return bool(_SOURCE.matching(text))


def _code_line(text: str, start: int, end: int) -> str | None:
    """The span's line less its strings, if it is code and the span is in no string or comment."""
    _, newline, before = text[max(0, start - _REACH) : start].rpartition("\n")
    before = _STRING.sub("()", before)
    if (start > _REACH and not newline) or _NOT_CODE.search(before):
        return None
    after = _STRING.sub("()", text[end : end + _REACH].partition("\n")[0])
    line = before + text[start:end] + _NOT_CODE.split(after, maxsplit=1)[0]
    # Prose puts words side by side. Code does so only next to a keyword.
    if any(_KEYWORDS.isdisjoint(pair) for pair in _ADJACENT_WORDS.findall(line)):
        return None
    return line if _STATEMENT.match(line) or _EXPRESSION.search(line) or " = " in after else None


def is_identifier(text: str, start: int, end: int) -> bool:
    """Whether what was found in a program's source is one of its own names, as in `ann = f()`."""
    value = text[start:end]
    if not _IDENTIFIERS.fullmatch(value) or not (line := _code_line(text, start, end)):
        return False
    # Output and settings stand beside code, and hold such as User(name=Anna, password=tuna4).
    like_variable = not re.search(r"\d", value) and not value.istitle()
    return like_variable or bool(_STATEMENT.match(line) or _USED.match(text, end))


def unbound_words(text: str) -> Callable[[int, int], bool]:
    """Tells a plain word after `key=` that stands nowhere else, and so can be no variable."""
    counts = cache(lambda: Counter(re.findall(r"\w+", text)))

    def is_unbound(start: int, end: int) -> bool:
        word = text[start:end]  # A short one, such as `pwd`, is bound outside the excerpt.
        plain = word.isalpha() and word.islower() and len(word) > 5
        return plain and text.endswith("=", 0, start) and counts()[word] == 1

    return is_unbound


def quoting_numbers(text: str, changes: list[Finding]) -> Iterator[Finding]:
    """In JSON and in code a number's placeholder, which is each change's kind, becomes a string."""
    numbers = [change for change in changes if _NUMBERS.fullmatch(text, change.start, change.end)]
    if numbers and _JSON_START.match(text):
        quote, bare = '"', set(_outside_strings(text, numbers))
    else:
        numbers = numbers if numbers and is_source(text) else []
        quote, bare = "'", {n for n in numbers if _code_line(text, n.start, n.end)}
    for change in changes:
        if change in bare:
            start = change.start - text.endswith("-", 0, change.start)
            rest = _NUMBER.match(text, change.end - 1, change.end + 20)
            yield Finding(start, rest.end() if rest else change.end, quote + change.kind + quote)
        else:
            yield change


def _outside_strings(json: str, findings: list[Finding]) -> Iterator[Finding]:
    strings = (string.span() for string in _JSON_STRING.finditer(json))
    start = end = 0
    for finding in findings:
        while end <= finding.start:
            start, end = next(strings, (len(json), len(json) + 1))
        if finding.end <= start:
            yield finding
