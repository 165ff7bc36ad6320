"""Keys and their values within text: JSON, YAML, code, headers, URLs, XML, tables and prose."""

import re
from collections.abc import Iterator

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.lexicon import Lexicon, Sort
from agentguard.privacy.recognizers.base import Finding
from agentguard.privacy.recognizers.keys import Hint, hint_of, hint_within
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
    rf"\(b?{_QUOTE}([\w-]{{2,64}}+){_QUOTE}, (?=b?{_QUOTE}[^\n{QUOTES}]{{1,4000}}+{_QUOTE}\))"
)
_SAID = re.compile(
    r"(?i)\b(pass(?:word|code|phrase)|pin|cv[vc]|(?:api|secret|access) (?:key|token)|token|secret"
    r"|(?:security|verification|zip|postal) code|postcode|zip|user ?name)"
    r"(?P<verb>(?: (?:for|of|on)(?: [\w.@-]{1,40}){1,3}?)? (?:is now|is|was|to)\b:?)?\s{1,4}"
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
_BARE_SECRET = re.compile(
    rf"(?:(?i:bearer|basic|token|bot) )?((?:(?!;[\w ]{{1,40}}=|&\w{{1,40}}=|</)[^\s{QUOTES}]|{_QUOTE}\w)++)"
)
_REST_OF_LINE = re.compile(rf"[^\r\n{QUOTES}]++")
_EXPRESSION = re.compile(
    r"[A-Za-z_.]{0,60}+[(\[{]|(?:self|cls|this|os|env|args|settings|config|request|process)\.|/home/|/Users/"
)
_VARIABLE = re.compile(
    r"(?i)(?:[a-z_.]{0,40}[_.])?(?:password|passwd|secret|token|key|cookies?|credentials?)(?:[_.][a-z_.]*)?"
)

_HEADER = re.compile(
    r"(?m)(?:^|(?<=[\[ :][\"']))(?![ \t\d])(?:[\w \"”().#/-]{0,48}+[,;|\t]){1,64}+[\w \"”().#/-]{0,48}+\r?(?=\n)"
)
_ROW = re.compile(r"\n([^\n]++)")


class Fields:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def __call__(self, text: str) -> Iterator[Finding]:
        yield from self._pairs(text)
        yield from self._tables(text)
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
            elif bare := _BARE.match(text, position):
                # With no quotes to end it, the value may be a variable, or run on into the next.
                plain = bool(re.fullmatch(r"[^\W_a-z][^_(,):;]*", bare[0]))
                end = (
                    bare.end()
                    if hint.kind != "USERNAME"
                    else position + len(re.split(r"[\s,;&]", bare[0])[0])
                )
                if hint.kind != "USERNAME" or text[position:end].lower() not in key.lower():
                    yield from keyed_value(
                        self._lexicon, Hint(hint.kind, hint.sure and plain), text, position, end
                    )

    def _bare_secret(self, hint: Hint, text: str, position: int, key: str) -> Iterator[Finding]:
        if (
            not hint.sure
        ):  # It may be turned down, so do not read a long run once for each key in it.
            bare = _BARE_SECRET.match(text, position, position + 64)
            if not (
                bare
                and any(
                    keyed_value(
                        self._lexicon,
                        hint,
                        text,
                        bare.start(1),
                        bare.start(1) + len(bare[1].rstrip(",;)}]")),
                    )
                )
            ):
                return
        bare = _BARE_SECRET.match(text, position)
        if bare is None:
            return
        start, value = bare.start(1), bare[1].rstrip(",;)}]")
        assigned = "=" in text[max(0, position - 3) : position] and not key.isupper()
        if _VARIABLE.fullmatch(value) and (assigned or not value.isalpha()):
            return
        spaced = key.lower().endswith(("cookie", "phrase", "mnemonic"))
        if spaced and (line := _REST_OF_LINE.match(text, start)):
            yield from self._within(hint, line)
        elif self._lexicon.look_up(value.lower()[:40]).sort != Sort.GRAMMAR:
            yield from keyed_value(
                self._lexicon, hint._replace(sure=True), text, start, start + len(value)
            )

    def _tables(self, text: str) -> Iterator[Finding]:
        """The columns of CSV or Markdown under a telling header."""
        done = 0
        for header in _HEADER.finditer(text):
            if header.start() < done:
                continue
            delimiter = max(",;|\t", key=header[0].count)
            titles = header[0].split(delimiter)
            hints = [hint_of(title) if len(title.split()) < 4 else None for title in titles]
            if not any(hints) or (delimiter != "|" and not titles[-1].strip()):
                continue
            cell = re.compile(
                rf'(?m)(?:^|(?<=[{delimiter}])) *+(?:["”]((?:[^"”]|""|””)*+)["”]|([^{delimiter}\r"]*+))'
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
