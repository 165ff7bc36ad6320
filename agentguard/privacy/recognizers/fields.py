"""Keys and their values within text: JSON, YAML, code, headers, URLs, XML, tables and prose."""

import re
from collections.abc import Iterator

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.lexicon import Lexicon, Sort
from agentguard.privacy.recognizers.base import Finding
from agentguard.privacy.recognizers.keys import Hint, are_titles, hint_of, hint_within
from agentguard.privacy.recognizers.values import keyed_value

_QUOTE = f"[{QUOTES}]"
_SEPARATOR = re.compile(r"(?:=>|:=|={1,3}|:(?!//|:)(?<!::))(?:\*\*(?= ))?[ \t]{0,40}+")
# Matched against the reversed text, to read a key leftwards from its separator.
_KEY_REVERSED = re.compile(
    rf"[ \t*]{{0,24}}+(?:rts ?:)?\]?{_QUOTE}?([\w.-]{{1,64}}+(?: [A-Za-z']{{1,16}}+){{0,2}})(.?)"
)
_ELEMENT = re.compile(r"<([\w:.-]{2,64}+)(?: [^<>]{0,200}+)?>([^<>]{1,16000}+)</")
_OPTION = re.compile(r"--(?<!\S--)([a-z][a-z-]{1,40}+) (?!-)")
_NAMED_VALUE = re.compile(
    rf"\b(?i:name|key){_QUOTE}?[:=] ?{_QUOTE}?([\w.-]{{2,64}}+){_QUOTE}?,?\s{{1,40}}+"
    rf"{_QUOTE}?(?i:value){_QUOTE}?[:=] ?"
)
_TUPLE = re.compile(
    rf"(?:\(|\[\[|\], ?\[)b?{_QUOTE}([\w-]{{2,64}}+){_QUOTE}, ?"
    rf"(?=b?{_QUOTE}[^\n{QUOTES}]{{1,4000}}+{_QUOTE}[)\]])"
)
_SAID = re.compile(
    r"(?i)\b(pass(?:word|code|phrase)|pin|cv[vc]|(?:api|secret|access) (?:key|token)|token|secret"
    r"|(?:security|verification|zip|postal) code|postcode|zip|user ?name)"
    r"(?P<verb>(?: (?:for|of|on)(?: [\w.@-]{1,40}){1,3}?)? (?:is now|is|was|to)\b:?\n?)?(?: {1,4}"
    r"|(?<=\n))"
)

_QUOTED = re.compile(
    "[bru]?(?:" + "|".join(f"{q}([^{q}]{{0,16000}}+)(?:{q}|\\Z)" for q in QUOTES) + ")"
)
_JSON_TOKEN = re.compile(rf"[{{}}]|(\d++)|{_QUOTED.pattern}")
_AFTER_A_STRING = re.compile(r"\s*(?:[,+%]\s|\)\s*(?:\n|$)|\n)")
_BLOCK = re.compile(r"[|>][+-]?\r?\n( +)(\S[^\n]*+(?:\n\1[^\n]*+)*+)")
_LIST_START = re.compile(r"\[\s{0,80}+|\r?\n\s{0,80}+- ")
_LIST_NEXT = re.compile(r"\s{0,80}+(?:,|- )\s{0,80}+")
_LISTED = re.compile(r"[^\s,\[\]{}():\"'][^\n,\[\]{}():\"']{0,200}+(?=[\n,\]]|\Z)")
_PARAMETER = re.compile(rf"[^\s&#<>){QUOTES}]++")
_BARE = re.compile(r"[^\n\r\"”‟{}<|=]{1,400}+")
_ONE_WORD = re.compile(r"[\w.-]{1,64}+(?![@(])")
_BARE_SECRET = re.compile(
    rf"(?:(?i:bearer|basic|token|bot) )?((?:(?!;[\w ]{{1,40}}=|&\w{{1,40}}=|</)[^\s{QUOTES}]"
    rf"|{_QUOTE}\w)++)"
)
_REST_OF_LINE = re.compile(rf"[^\r\n{QUOTES}]++")
# `read_key(path)` and `self.key` are code; `abc(123` and `Pa(ss)word` are passwords.
_EXPRESSION = re.compile(
    r"[A-Za-z_.]{0,60}+[(\[{](?!\w{1,40}+(?:[)\]}]\w|[!@#$%^&*]|(?<=\d)(?:[\s\"]|\Z)))"
    r"|(?:self|cls|this|os|env|args|settings|config|request|process)\.|/home/|/Users/"
)
_SEVERAL_WORDS = re.compile(rf"(?<=: )[^\r\n=:,#(){QUOTES}]{{1,80}}+(?=[\r\n\"]|\Z)")
_VARIABLE = re.compile(
    r"(?i)(?:[a-z_.]{0,40}[_.])?(?:password|passwd|secret|token|key|cookies?|credentials?)"
    r"(?:[_.][a-z_.]*)?"
)

_HEADER = re.compile(
    r"(?m)(?:^|(?<=[\[ :][\"']))(?![ \t\d])"
    r"(?:[\w \"”().#/-]{0,48}+[,;|\t]){1,64}+[\w \"”().#/-]{0,48}+\r?(?=\n)"
)
# Blank lines are passed over, and a quoted cell may hold line breaks.
_ROW = re.compile(r'(?:\n[ \r]*+(?=\n))*+\n((?:(?<=[,;\t\n])["”][^"”]{0,4000}+["”]|[^\n])++)')

# Columns that are named before their rows: SQL's INSERT, a query's result or a sheet as JSON.
_COLUMNS = re.compile(
    r"(?P<sheet>\[\s{0,80}+)?"
    rf"[(\[](?P<titles>(?:[\w\s`{QUOTES}]{{1,80}}+,){{0,64}}+[\w\s`{QUOTES}]{{1,80}}+)[)\]]"
    rf"(?:\s{{0,80}}+(?i:values)|,\s{{0,80}}+{_QUOTE}(?:rows|data){_QUOTE}: ?\["
    r"|(?(sheet)(?P<first_row>,)|(?!)))\s{0,80}+[(\[]"
)
# A string, a number, or what is no value: NULL, a parameter, NOW().
_CELL = re.compile(
    rf"\s{{0,80}}+(?:{_QUOTED.pattern}|(-?\d[\d.]{{0,40}}+)|[\w$?:%]{{1,40}}+(?:\(\))?)"
    r"\s{0,80}+(?=[,)\]])"
)
_NEXT_ROW = re.compile(r"[)\]],\s{0,80}+[(\[]")


class Fields:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def __call__(self, text: str) -> Iterator[Finding]:
        yield from self._pairs(text)
        yield from self._tables(text)
        yield from self._listed_rows(text)
        for element in _ELEMENT.finditer(text):
            if hint := hint_of(element[1]):
                yield from self._within(hint, element, 2)
        for pattern in (_OPTION, _NAMED_VALUE, _TUPLE):
            for match in pattern.finditer(text):
                if (hint := hint_of(match[1])) and (pattern is not _TUPLE or hint.kind == "SECRET"):
                    yield from self._values_at(hint, text, match.end(), match[1])
        for said in _SAID.finditer(text):
            if hint := hint_of(said[1]):
                yield from self._said(hint, said)

    def _within(
        self, hint: Hint, match: re.Match[str], group: int | None = None
    ) -> Iterator[Finding]:
        span = match.span(group or match.lastindex or 0)
        return keyed_value(self._lexicon, hint, match.string, *span)

    def _pairs(self, text: str) -> Iterator[Finding]:
        backwards, done = text[::-1], 0
        for separator in _SEPARATOR.finditer(text):
            key = _KEY_REVERSED.match(backwards, len(text) - separator.start())
            if key is None or separator.start() < done or not (hint := hint_of(key[1][::-1])):
                continue
            if key[2] in ("?", "&") and separator[0] == "=":
                value = _PARAMETER.match(text, separator.end())
                found = list(self._within(hint, value)) if value else []
            else:
                found = list(self._values_at(hint, text, separator.end(), key[1][::-1]))
            yield from found
            if found and hint.kind == "SECRET":
                done = found[-1].end

    def _said(self, hint: Hint, said: re.Match[str]) -> Iterator[Finding]:
        """After "the password is", an ordinary word is more likely "wrong" than the password."""
        text = said.string
        for finding in self._value_at(hint, text, said.end(), said[1]):
            value = text[finding.start : finding.end].rstrip(".!?:")
            if text[finding.start - 1] in QUOTES and (said["verb"] or " " not in value):
                yield finding
            elif len(value) > 2 and (
                re.search(r"\d", value) or (said["verb"] and not self._lexicon.is_ordinary(value))
            ):
                yield finding._replace(end=finding.end - text.endswith(".", 0, finding.end))

    def _values_at(self, hint: Hint, text: str, position: int, key: str) -> Iterator[Finding]:
        """The value at `position`, or each value of a list that starts there."""
        item = _LIST_START.match(text, position)
        if text.startswith("{", position):
            yield from self._object_at(hint, text, position)
        elif item is None:
            yield from self._value_at(hint, text, position, key)
        while item and (
            value := _QUOTED.match(text, item.end()) or _LISTED.match(text, item.end())
        ):
            yield from self._within(hint, value)
            item = _LIST_NEXT.match(text, value.end())

    def _object_at(self, outer: Hint, text: str, position: int) -> Iterator[Finding]:
        """The values of an object that tell nothing by their own keys, as under `credentials`."""
        hint, depth = None, 0
        for token in _JSON_TOKEN.finditer(text, position, position + 2000):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth in (0, 4):
                return
            if token.lastindex and text.startswith(":", token.end()):
                hint = hint_within(outer, token[token.lastindex])
            elif token.lastindex and hint:
                yield from self._within(hint, token)

    def _value_at(self, hint: Hint, text: str, position: int, key: str) -> Iterator[Finding]:
        if quoted := _QUOTED.match(text, position):
            # In `input("Password: ")` the quote closes a string.
            if not _AFTER_A_STRING.match(quoted[quoted.lastindex or 0][:20]):
                yield from self._within(hint, quoted)
        elif block := _BLOCK.match(text, position):
            yield from self._within(hint, block, 2)
        elif hint.kind == "PHONE" or not _EXPRESSION.match(text, position):
            if hint.kind == "SECRET":
                yield from self._bare_secret(hint, text, position, key)
            else:
                yield from self._bare_value(hint, text, position, key)

    def _bare_value(self, hint: Hint, text: str, position: int, key: str) -> Iterator[Finding]:
        """With no quotes to end it, the value may be a variable, or run on into the next."""
        bare = (_ONE_WORD if hint.kind == "USERNAME" else _BARE).match(text, position)
        if bare and bare[0].lower() not in key.lower():
            plain = bool(re.fullmatch(r"[^\W_a-z][^_(,):;]*", bare[0]))
            yield from self._within(Hint(hint.kind, hint.sure and plain), bare)

    def _bare_secret(self, hint: Hint, text: str, position: int, key: str) -> Iterator[Finding]:
        # Judge by its opening, or a long run with many keys in it would be read once for each.
        start, end = _secret_span(text, position, position + 64)
        opening = text[start:end]
        assigned = "=" in text[max(0, position - 3) : position] and not key.isupper()
        if _VARIABLE.fullmatch(opening) and (assigned or not opening.isalpha()):
            return
        spaced = key.lower().endswith(("cookie", "phrase", "mnemonic"))
        if spaced and (line := _REST_OF_LINE.match(text, start)):
            yield from self._within(hint, line)
        elif self._lexicon.look_up(opening).sort != Sort.GRAMMAR and any(
            keyed_value(self._lexicon, hint, text, start, end)
        ):
            start, end = _secret_span(text, position, len(text))
            words = _SEVERAL_WORDS.match(text, start) if hint.sure else None
            yield Finding(start, start + len(words[0].rstrip()) if words else end, "SECRET")

    def _tables(self, text: str) -> Iterator[Finding]:
        """The columns of CSV or Markdown under a telling header."""
        done = 0
        for header in _HEADER.finditer(text):
            if header.start() < done:
                continue
            delimiter = max(",;|\t", key=header[0].count)
            titles = header[0].split(delimiter)
            hints = [hint_of(title) if len(title.split()) < 4 else None for title in titles]
            arguments = ", " in header[0] and not titles[-1].strip()
            if not any(hints) or arguments or sum(bool(title.strip()) for title in titles) < 2:
                continue
            cell = re.compile(
                rf"(?<=[\n{delimiter}]) *+"
                rf'(?:["”]((?:[^"”]|""|””)*+)["”]|([^{delimiter}\r"]*+))'
            )
            done = header.end()
            while row := _ROW.match(text, done):
                cells = list(cell.finditer(text, *row.span(1)))
                if len(cells) != len(hints) and (len(cells) < 2 or done == header.end()):
                    break
                done = row.end()
                for hint, value in zip(hints, cells, strict=False):
                    if hint:
                        yield from self._within(hint, value)

    def _listed_rows(self, text: str) -> Iterator[Finding]:
        position = 0
        while columns := _COLUMNS.search(text, position):
            hints = [hint_of(title) for title in columns["titles"].split(",")]
            if columns["first_row"] and not are_titles(hints):
                hints = []
            position, index = columns.end(), 0
            while index < len(hints) and (cell := _CELL.match(text, position)):
                if cell.lastindex and (hint := hints[index]):
                    yield from self._within(hint, cell)
                position, index = cell.end() + 1, index + 1
                if row := _NEXT_ROW.match(text, cell.end()):
                    position, index = row.end(), 0


def _secret_span(text: str, position: int, limit: int) -> tuple[int, int]:
    bare = _BARE_SECRET.match(text, position, limit)
    if bare is None:
        return position, position
    return bare.start(1), bare.start(1) + len(bare[1].rstrip(",;)}]"))
