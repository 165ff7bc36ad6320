"""Copies of a text with parts blanked out, so that a rule reads only what concerns it.

A copy is as long as the text, so what is found in one has the same offsets in the other.
"""

import re
from collections.abc import Iterable
from itertools import pairwise

CJK = "\u3000-\u30ff\u3400-\u9fff\uac00-\ud7af\uff61-\uff9f"
_CJK_RUN = re.compile(f"[{CJK}]+")
_LETTERS = "".join(c if c.isalpha() else " " for c in map(chr, range(0x20000)))

_LONGEST_HASH = 128
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# A letter after a digit tells a hash from a number, and from an IBAN such as DE89….
_HASH = r"(?=[0-9a-f]{0,128}[0-9][a-f])[0-9a-f]{12,}+|(?=[0-9A-F]{0,128}[0-9][A-F])[0-9A-F]{32,}+"
_UUID_OR_HASH = re.compile(rf"{_UUID}|{_HASH}")
_HEX_RUN = re.compile(
    r"[0-9a-fA-F](?<![A-Za-z0-9].)(?:[0-9a-fA-F]{7}(?:-[0-9a-fA-F]{4}){3}-)?[0-9a-fA-F]{11,}+(?![A-Za-z0-9])"
)

# As cat -n, grep -n, editors' tools and compilers print them. The first may open a string.
_LINE_NUMBER = re.compile(
    r"""[\n"'>][ >]{0,12}+(?:(?:[\w./-]{1,200}:|[\w./-]{1,200}?-)??|L)([1-9]\d{0,5}+)"""
    r"(?:\t|→| {0,4}[|│]|:(?![\da-f]{0,4}:)|-(?!\d))"
)


def blanked(text: str, spans: Iterable[tuple[int, int]], blank: str) -> str:
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if end > (start := max(start, position)):
            pieces += text[position:start], blank * (end - start)
            position = end
    return "".join(pieces) + text[position:]


def without_cjk(text: str, blank: str = "\t") -> str:
    """These scripts put no space before a Latin word or a number, so none would stand free."""
    return text if text.isascii() else _CJK_RUN.sub(lambda run: blank * len(run[0]), text)


def only_letters(text: str) -> str:
    """To split this copy is several times faster than to search the text for words."""
    return text.translate(_LETTERS)


def is_id(text: str) -> bool:
    return bool(_UUID_OR_HASH.fullmatch(text))


def is_in_id(text: str, at: int) -> bool:
    start = max(0, at - _LONGEST_HASH)
    return (
        text[at] in "abcdefABCDEF"
        and without_ids(text[start : at + _LONGEST_HASH])[at - start] == "_"
    )


def without_ids(text: str) -> str:
    """A stretch of a UUID or a hash can look like a phone number, a card or a name."""
    return _HEX_RUN.sub(lambda run: "_" * len(run[0]) if is_id(run[0]) else run[0], text)


def line_numbers(text: str) -> list[tuple[int, int]]:
    """The numbers that count a listing's lines, each with the file's name if it has one."""
    if "\n" not in text:
        return []
    found = list(_LINE_NUMBER.finditer("\n" + text))
    spans = {
        (number.start(), number.end() - 1): None
        for pair in pairwise(found)
        if int(pair[1][1]) == int(pair[0][1]) + 1
        for number in pair
    }
    return list(spans)
