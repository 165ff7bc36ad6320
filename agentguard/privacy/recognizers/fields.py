"""Values that their key gives away, in data and in text: JSON, YAML, headers, URLs, XML, tables."""

import re
from collections.abc import Iterator

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.lexicon import Lexicon, Sort
from agentguard.privacy.recognizers.base import WORD, Finding, words
from agentguard.privacy.recognizers.keys import Hint, hint_of
from agentguard.privacy.recognizers.name_cues import PARTICLES, ROLES
from agentguard.privacy.recognizers.numbers import DATE, digits
from agentguard.privacy.recognizers.secrets import is_reference

_SEPARATOR = re.compile(r"(?:=>|:=|={1,3}|:(?!//|:)(?<!::))[ \t*]{0,40}+")
# Matched against the reversed text, to read a key leftwards from its separator.
_KEY_REVERSED = re.compile(
    rf"[ \t*]{{0,24}}+\]?[{QUOTES}]?([\w.-]{{1,64}}+(?: [A-Za-z']{{1,16}}+){{0,2}})(.?)"
)
_QUOTED = re.compile(
    "[bru]?(?:" + "|".join(f"{q}([^{q}]{{0,8192}}+)(?:{q}|\\Z)" for q in QUOTES) + ")"
)
_LIST_ITEM = re.compile(r"\s{0,80}+(?:[\[,]|- )\s{0,80}+")
_BARE_SECRET = re.compile(rf"(?:(?i:bearer|basic|token|bot) )?([^\s{QUOTES}]++)")
_BARE = re.compile(r"[^\n\r\"”‟{}<|=]{1,400}+")
_PARAMETER = re.compile(rf"[^\s&#<>){QUOTES}]++")
_ELEMENT = re.compile(r"<([\w:.-]{2,64}+)(?: [^<>]{0,200}+)?>([^<>]{1,4096}+)</")
_OPTION = re.compile(r"(?<!\S)--([a-z][a-z-]{1,40}+) (?!-)")
_SAID = re.compile(
    r"(?i)\b(pass(?:word|code|phrase)|pin|cv[vc]|(?:api|secret|access) (?:key|token)|token|secret"
    r"|(?:security|verification|zip|postal) code|postcode|zip|user ?name)"
    r"(?:(?: (?:for|of|on)(?: [\w.@-]{1,40}){1,3}?)? (?:is now|is|was|to)\b:?)? +"
)
_NAMED_VALUE = re.compile(
    rf"\b(?i:name|key)[{QUOTES}]?[:=] ?[{QUOTES}]?([\w.-]{{2,64}}+)[{QUOTES}]?,?\s{{1,40}}+[{QUOTES}]?(?i:value)[{QUOTES}]?[:=] ?"
)
_HEADER = re.compile(r"(?m)^(?:[\w \"().#/-]{0,48}+[,;|\t]){1,64}+[\w \"().#/-]{0,48}+\r?$")
_NOTHING = words(
    """none null nil true false undefined nan n/a na unknown str string int bytes bool any optional
    required text varchar char integer not yes no"""
)
_CODE = re.compile(
    r"[A-Za-z_][\w.]*[(\[].*|[(\[{].*|(?:self|cls|this|os|env|args|settings|config|request|process)\..*"
    r"|(?i:[a-z_.]*[_.])?(?i:password|passwd|secret|token|key|cookies?|credentials?)(?:[_.][a-z_.]*)?"
)
_SHAPES = {
    "PHONE": re.compile(r"[+(]{0,2}\d[\d ().-]{3,22}\d(?: ?x\d+)?"),
    "BIRTH_DATE": re.compile(rf"{DATE}(?:[T ]\d\d:[\d:.]+Z?)?|-?\d{{4,13}}"),
    "POSTCODE": re.compile(
        r"(?i)(?:\d{3,6}(?:[ -]\d{2,4})?(?: (?-i:[A-Z]{2}))?|[a-z]{1,2}\d[a-z\d]? ?\d[a-z][a-z\d])\b"
    ),
}
_NUMBER = re.compile(r"[A-Za-z]{0,5}[ -]?\d[A-Za-z\d]*(?:[ .-][A-Z]*\d[A-Z\d]*)*")
_WORD = re.compile(WORD)
_PERSON_ENTRY = re.compile(rf"(?<![\w@./-]){WORD}(?:\.? {WORD}){{0,5}}+(?![\w@(]|\.\w)")


class Fields:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def __call__(self, text: str) -> Iterator[Finding]:
        yield from self._pairs(text)
        yield from self._tables(text)
        for element in _ELEMENT.finditer(text):
            if hint := hint_of(element[1]):
                yield from self.value(hint, text, *element.span(2))
        for pattern in (_OPTION, _NAMED_VALUE):
            for match in pattern.finditer(text):
                if hint := hint_of(match[1]):
                    yield from self._values_at(hint, text, match.end(), match[1])
        for said in _SAID.finditer(text):
            if hint := hint_of(said[1]):
                yield from self._said(hint, said)

    def _said(self, hint: Hint, said: re.Match[str]) -> Iterator[Finding]:
        """After "the password is", an ordinary word is more likely "wrong" than the password."""
        text = said.string
        stated = len(said[0].split()) > len(said[1].split())
        for finding in self._values_at(hint, text, said.end(), said[1]):
            value = text[finding.start : finding.end].rstrip(".!?")
            quoted = text[finding.start - 1] in QUOTES and " " not in value[:1]
            plain = not re.search(r"\d", value) and (
                not stated or self._lexicon.look_up(value.lower()[:40]).sort <= Sort.WORD
            )
            if len(value) > 2 and ((quoted and stated) or not plain):
                yield finding._replace(end=finding.end if quoted else finding.start + len(value))

    def _pairs(self, text: str) -> Iterator[Finding]:
        backwards, done = text[::-1], 0
        for separator in _SEPARATOR.finditer(text):
            key = _KEY_REVERSED.match(backwards, len(text) - separator.start())
            if key is None or separator.start() < done or not (hint := hint_of(key[1][::-1])):
                continue
            if key[2] in ("?", "&") and separator[0] == "=":
                value = _PARAMETER.match(text, separator.end())
                found = list(self.value(hint, text, *value.span())) if value else []
            else:
                found = list(self._values_at(hint, text, separator.end(), key[1][::-1]))
            yield from found
            # A long run such as `key=key=key=…` would otherwise be read once for each key.
            if found and hint.kind == "SECRET":
                done = found[-1].end

    def _values_at(self, hint: Hint, text: str, position: int, key: str) -> Iterator[Finding]:
        """The value at `position`, or each value of a list that starts there."""
        item = _LIST_ITEM.match(text, position)
        if item is None or "," in item[0]:
            yield from self._value_at(hint, text, position, key)
            return
        for _ in range(1000):
            value = _QUOTED.match(text, item.end()) or _LISTED.match(text, item.end())
            if value is None:
                return
            yield from self.value(hint, text, *value.span(value.lastindex or 0))
            if (item := _LIST_ITEM.match(text, value.end())) is None:
                return

    def _value_at(self, hint: Hint, text: str, position: int, key: str) -> Iterator[Finding]:
        if quoted := _QUOTED.match(text, position):
            start, end = quoted.span(quoted.lastindex or 0)
            if not re.match(
                r"\s*[,)+]\s|\s*\)|\s*\n", text[start : start + 8]
            ):  # Else it closes a string.
                yield from self.value(hint, text, start, end)
        elif hint.kind == "SECRET":
            yield from self._bare_secret(hint, text, position, key)
        elif (bare := _BARE.match(text, position)) and not _CODE.fullmatch(bare[0].lstrip("(")):
            if hint.kind in ("PERSON", "ADDRESS", "USERNAME"):
                hint = hint._replace(
                    sure=hint.sure
                    and bool(re.fullmatch(r"[^\W_][^_(,)]*", bare[0]))
                    and (hint.kind != "PERSON" or bare[0][0].isupper())
                )
            yield from self.value(hint, text, *bare.span())

    def _bare_secret(self, hint: Hint, text: str, position: int, key: str) -> Iterator[Finding]:
        if (
            _CODE.fullmatch(text[position : position + 60].partition(" ")[0])
            and re.match(r"[\w.]*[(\[{]", text[position : position + 60])
            and not re.match(r"\w*\d", text[position : position + 60])
        ):
            return
        bare = _BARE_SECRET.match(text, position)
        if bare is None:
            return
        start, end = (
            bare.start(1),
            bare.start(1) + len(re.split(r";(?=[\w ]+=)|&(?=\w+=)|</", bare[1])[0].rstrip(",;)}]")),
        )
        value = text[start:end]
        if (
            _CODE.fullmatch(value)
            and not re.search(r"\d", value)
            and ("=" in text[position - 3 : position] or not value.isalpha())
        ):
            return
        line = _BARE_LINE.match(text, start)
        if line and key.lower().endswith(("cookie", "phrase", "mnemonic")):
            end = line.end()
        elif value.isalpha() and self._lexicon.look_up(value.lower()[:40]).sort == Sort.GRAMMAR:
            return
        yield from self.value(hint, text, start, end)

    def _tables(self, text: str) -> Iterator[Finding]:
        """The columns of CSV or Markdown under a telling header."""
        done = 0
        for header in _HEADER.finditer(text):
            if header.start() < done:
                continue
            delimiter = max(",;|\t", key=header[0].count)
            hints = [
                hint_of(cell) if len(cell.split()) < 4 else None
                for cell in header[0].split(delimiter)
            ]
            if not any(hints) or (
                delimiter in ",;" and (header[0][0] in " \t" or header[0].rstrip()[-1] in ",;")
            ):
                continue
            cell = re.compile(
                rf'(?:^|(?<=[{delimiter}])) *+(?:"((?:[^"]|"")*+)"|([^{delimiter}\r]*+))',
                re.MULTILINE,
            )
            done = header.end()
            while (row := _ROW.match(text, done)) and len(
                cells := list(cell.finditer(text, *row.span(1)))
            ) == len(hints):
                done = row.end()
                for hint, value in zip(hints, cells, strict=True):
                    if hint:
                        yield from self.value(hint, text, *value.span(value.lastindex or 0))

    def value(self, hint: Hint, text: str, start: int, end: int) -> Iterator[Finding]:
        """What to remove from a value, under a key that gives `hint`."""
        raw = text[start:end]
        value = raw.strip()
        start += len(raw) - len(raw.lstrip())
        if not value.strip("-:") or value.lower() in _NOTHING or is_reference(value):
            return
        if hint.kind == "PERSON" and not (hint.sure and len(value) < 80):
            yield from self._people(value[:2000], start)
        elif length := self._private_length(hint, value):
            yield Finding(start, start + length, hint.kind)

    def _private_length(self, hint: Hint, value: str) -> int:
        match hint.kind:
            case "SECRET":
                private = (
                    hint.sure and not value.startswith(("/home/", "/Users/"))
                ) or _looks_secret(value)
            case "PERSON":
                private = any(map(str.isalpha, value)) and "@" not in value
            case "USERNAME":
                private = (
                    hint.sure
                    and bool(re.fullmatch(r"[\w.-]{3,40}", value))
                    and self._lexicon.look_up(value.lower()).sort > Sort.WORD
                )
            case "ADDRESS":
                private = len(value) < 300 and (
                    hint.sure
                    or bool(
                        re.search(r"\d", value)
                        and re.search(r"[^\W\d_]{3}", value)
                        and " " in value
                        and not re.search(r"[@=_]|://|0x", value)
                    )
                )
            case kind:
                shape = _SHAPES.get(kind, _NUMBER).match(value)
                return (
                    shape.end()
                    if shape and len(digits(shape[0])) >= _FEWEST_DIGITS.get(kind, 4)
                    else 0
                )
        return len(value) if private else 0

    def _people(self, value: str, offset: int) -> Iterator[Finding]:
        """Under `name` or `To`, which may as well hold a product or a city."""
        for entry in _PERSON_ENTRY.finditer(value):
            parts = [
                p for p in _WORD.findall(entry[0]) if len(p) > 1 and p.lower() not in PARTICLES
            ]
            found = [self._lexicon.look_up(part.lower()[:40]) for part in parts]
            if (
                not found
                or any(e.sort < Sort.PLACE for e in found)
                or ROLES.intersection(map(str.lower, parts))
            ):
                continue
            if all(part[0].isupper() and not part.isupper() for part in parts):
                named = (
                    any(e.sort >= Sort.LIKELY for e in found)
                    or (
                        len(found) > 1
                        and (found[0].given or all(e.sort == Sort.UNKNOWN for e in found))
                    )
                    or (found[0].unheard_of and parts[0].istitle())
                )
            else:
                named = any(e.sort == Sort.NAME and (e.personal or len(found) > 1) for e in found)
            if named:
                yield Finding(offset + entry.start(), offset + entry.end(), "PERSON")


_LISTED = re.compile(r"[^\s,\[\]{}():\"'][^\n,\[\]{}():\"']{0,200}+(?=[\n,\]]|\Z)")
_BARE_LINE = re.compile(rf"[^\r\n{QUOTES}]++")
_ROW = re.compile(r"\n([^\n]++)")
_FEWEST_DIGITS = {"PHONE": 6, "CARD": 8, "POSTCODE": 2, "BIRTH_DATE": 1}


def _looks_secret(value: str) -> bool:
    """Under `key` or `token`, which as often hold a word, a path or a ticket's number."""
    if not re.fullmatch(r"[\w+/=.~%!@#$^&*-]+", value) or re.search(r"^/|\.[a-z]{2,4}$", value):
        return False
    if value.isdigit():
        return 4 <= len(value) <= 8
    mixed = len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]", value[:200]))
    return (len(value) >= 6 and mixed >= 1) or len(re.findall(r"[a-z][A-Z]", value[:200])) > 4
