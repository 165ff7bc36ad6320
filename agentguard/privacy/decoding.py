"""Text as it reads once its escapes are undone, with a way back to the original's offsets.

Tool results are mostly serialised JSON, Python reprs, URLs and HTML, often cut short or nested in
one another. Decoding in place handles them all, and leaves the rest of the text byte for byte.
"""

import html
import re
import unicodedata
from array import array
from bisect import bisect_right

# A quote stays distinct from the quotes around it, so that a value's end can still be found.
QUOTES = "\"'”‟‛"
_ESCAPED_QUOTES = {'\\"': "”", "\\'": "‛"}
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "/": "/"}

_ESCAPE = re.compile(
    r"""(?=[\\%&:\x1b\x80-\U0010ffff])(?:
    (?P<path>:(?<=\b[A-Za-z]:)(?:\\\\|\\(?![nrt]|u[0-9a-f]{4}))[\w$]++(?:\\{1,4}[\w.$-]++){0,40})
    |(?P<colour>(?:\x1b|\\{1,4}(?:u001[bB]|x1[bB]|033|e(?=\[\d)))(?:\[[\d;:?]{0,40}[A-Za-z]|\(B))
    |(?P<unicode>\\{1,8}u[0-9a-fA-F]{4})
    |(?P<bytes>(?:\\{1,4}x[0-9a-fA-F]{2}){1,4096}|(?:%[0-9a-fA-F]{2}){1,4096})
    |(?P<control>\\{1,8}[nrt/])
    |(?P<quote>(?:\\{7}|\\{3}|\\)["']|\\\\["'](?=\w))
    |(?P<path_separator>\\\\)
    |(?P<entity>&(?:\#\d{2,5}|\#x[0-9a-fA-F]{2,4}|[A-Za-z]{2,6});)
    |(?P<accented>[^\x00-\x7f](?<=[\u0300-\u036f]))
    |(?P<odd>[\xa0\xad\u2000-\u2015\u202a-\u202f\u2060\u2212\ud800-\udfff\ufeff\uff01-\uff5e]
        |\d(?<![0-9]))
    )""",
    re.VERBOSE,
)
_UNCHANGED = array("q", [0])
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|.", re.DOTALL)


class Decoded:
    __slots__ = ("_ends", "_original_ends", "text")

    def __init__(self, original: str) -> None:
        self.text = original
        self._ends = self._original_ends = _UNCHANGED
        if not original.isascii() or any(map(original.__contains__, "\\%&\x1b")):
            self._decode(original)

    def _decode(self, original: str) -> None:
        self._ends = array("q", [0])
        self._original_ends = array("q", [0])
        pieces = []
        for match in _ESCAPE.finditer(original):
            position = match.start()
            for width, character in _read(match):
                plain = original[self._original_ends[-1] : position] + character
                position += width
                pieces.append(plain)
                self._ends.append(self._ends[-1] + len(plain))
                self._original_ends.append(position)
        self.text = "".join(pieces) + original[self._original_ends[-1] :]

    def original_offset(self, offset: int) -> int:
        index = bisect_right(self._ends, offset) - 1
        return self._original_ends[index] + offset - self._ends[index]


def _read(match: re.Match[str]) -> list[tuple[int, str]]:
    """The width of each escape in `match`, and the one character, or none, that it stands for."""
    escape = match[0]
    match match.lastgroup:
        case "bytes":
            return _read_bytes(escape)
        case "unicode":
            character = _plain(chr(int(escape[-4:], 16)))
        case "control":
            character = _CONTROLS[escape[-1]]
        case "quote":
            character = _ESCAPED_QUOTES.get(escape, "‟")
        case "entity" if len(html.unescape(escape)) == 1:
            character = _plain(html.unescape(escape))
        case "colour" | "accented" | "odd":
            character = _plain(escape) if len(escape) == 1 else ""
        case _:
            return []
    return [(len(escape), character)]


def _read_bytes(escape: str) -> list[tuple[int, str]]:
    data = bytes.fromhex(re.sub(r"[\\x%]", "", escape))
    widths = map(len, re.findall(r"\\+x..|%..", escape))
    return [
        (
            sum(next(widths) for _ in unit),
            _plain(unit.decode(errors="replace") if len(unit) > 1 else chr(unit[0])),
        )
        for unit in _UTF8_CHARACTER.findall(data)
    ]


def _plain(character: str) -> str:
    """The ordinary form of a character that would hide a value from a pattern."""
    character = character[0]
    if character == '"':
        return "”"
    if character in "\u2010\u2011\u2012\u2013\u2212":
        return "-"
    if character.isdecimal():
        return str(int(character))
    if "\uff01" <= character <= "\uff5e":
        return unicodedata.normalize("NFKC", character)
    return {"Zs": " ", "Cf": "", "Mn": "", "Cs": "\ufffd"}.get(
        unicodedata.category(character), character
    )
