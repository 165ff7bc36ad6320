"""Keys and their values within text: JSON, YAML, code, headers, URLs, XML, forms and prose."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import accumulate

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.lexicon import Lexicon, Sort
from agentguard.privacy.masking import CJK
from agentguard.privacy.recognizers.base import QUOTED, Finding, Search, before
from agentguard.privacy.recognizers.keys import (
    LABEL_KEY,
    VALUE_KEY,
    Hint,
    hint_of,
    hint_of_labels,
    hint_within,
)
from agentguard.privacy.recognizers.values import keyed_value
from agentguard.privacy.spelling import words

_QUOTE = f"[{QUOTES}]"
_SEPARATOR = re.compile(
    r"(?:=>(?:\s{1,40}+string\(\d+\))?|:=|=={0,2}|:(?!//|:|(?<=\d\d:)\d\d[:Z.])(?<!::))"
    rf"(?:\*\*(?= )| &?[\w.<>?]{{1,20}}+ =(?= {_QUOTE}))?[ \t]{{0,40}}+"  # Bold, or a type.
)
# Matched against the reversed text, to read a key leftwards from its separator.
_KEY_REVERSED = re.compile(
    rf"[ \t*]{{0,24}}+(?:rts ?:)?\]?{_QUOTE}?([\w.-]{{1,64}}+(?: [A-Za-z']{{1,16}}+){{0,2}})(.?)"
)
_ELEMENT = re.compile(r"<([\w:.-]{1,64}+)( [^<>]{0,200}+)?>([^<>]{1,16000}+)</")
_NAMING_ATTRIBUTE = re.compile(rf" (?:name|key|id|itemprop|data-field)={_QUOTE}([\w.-]{{2,80}}+)")
_CAPTIONS = words("a button label legend option th h1 h2 h3 h4 string")
# What may stand in a record that names a field under one key and gives its value under another.
_IN_A_RECORD = re.compile(
    rf"(?<![\w/.-])(?=[\w-]{{2,40}}+{_QUOTE}? {{0,20}}+[:=>])"
    rf"(?:(?P<label_key>{LABEL_KEY})|(?P<value_key>{VALUE_KEY}|input(?=.: ?{_QUOTE})))"
    rf"(?:{_QUOTE}? {{0,20}}+(?:=>|[:=]) ?|(?<=[a-z])>)"
    rf"(?(label_key)(?:(?P<quote>{_QUOTE})(?P<quoted>(?:(?!(?P=quote)).){{0,120}}+)"
    r"|(?P<bare>[\w./#-]{1,80}+(?: [\w-]{1,20}+(?![:=])){0,4}+)))"
    r"|[{}]|\n[ \t]{0,80}+(?:- |\n)|<\w{1,20} "
)
_LABEL = rf"(?P<quote>{_QUOTE})(?P<label>(?:(?!(?P=quote)).){{2,120}}+)(?P=quote)"
_TYPES = r"(?:fill|type|send_?[kK]eys|set_?[vV]alue|press_?[sS]equentially|input_?[tT]ext|val)"
_TAKES = "(?:[sS]et|[wW]ith|check|verify|hash|make|change|update)"
_LABELS_BEFORE_VALUES = {
    # page.fill("#password", …)
    rf"{_TYPES}\(": rf"\b{_TYPES}\({_LABEL}, ?(?={_QUOTE})",
    "fill_in ": rf"fill_in {_LABEL}, with: ",
    # config.setPassword(…), check_password(…), builder.apiKey(…)
    rf"{_TAKES}\w+\(b?{_QUOTE}": rf"\b{_TAKES}(?=[A-Z_])(?P<label>\w{{2,64}}+)\((?=b?{_QUOTE})",
    r"\.(password|apiKey)\(": rf"\.(?P<label>password|apiKey)\((?={_QUOTE})",
    # env.PASSWORD || …
    rf"(\|\||\?\?) {_QUOTE}": r"\b(?P<label>\w{2,64}+)"
    rf"{_QUOTE}?[\])]? (?:\|\||\?\?) (?={_QUOTE})",
    # Key (passport)=(…) already exists
    r"\)=\(": r"\((?P<label>\w{2,64}+)\)=\(",
    # storePassword '…'
    rf"[a-z]Password {_QUOTE}": rf"\b(?P<label>[a-z]{{1,20}}+Password) (?={_QUOTE})",
    "#define ": rf"#define (?P<label>\w{{2,64}}+)[ \t]{{1,40}}+(?={_QUOTE})",
    "form-data; ": rf"form-data; name={_LABEL}\r?\n\r?\n",
    # A hash, as redis-cli prints it.
    rf"\d\) {_QUOTE}": rf"[13579]\) {_LABEL}\r?\n {{0,8}}\d{{1,6}}\) ",
    rf"variable {_QUOTE}": rf"variable {_LABEL} \{{[^{{}}]{{0,400}}?default {{1,20}}= ",
    # page.getByLabel("Password").fill(…), password_box.send_keys(…)
    rf"\)\s*\.({_TYPES}\(|value ?=)": rf"{_LABEL}(?:, [^()\n]{{1,40}}| ?\}})?\){{1,3}}\s{{0,40}}+"
    rf"\.(?:{_TYPES}\(|value ?= ?)(?={_QUOTE})",
    rf"\w\.{_TYPES}\(": rf"\b(?P<label>\w{{2,64}}+)\.{_TYPES}\((?={_QUOTE}[^,\n]{{0,200}}\))",
    # textbox "Password" [ref=e12]: …
    "(box|button) ": rf"\b(?:textbox|combobox|spinbutton) {_LABEL}(?: \[[^\]\n]{{1,80}}+\]){{0,6}}+"
    r"(?:: | value[=:] ?|:\n(?: {1,80}- /.{0,200}+\n){0,4} {1,80}- text: )",
    # <dt>Date of birth</dt><dd>…
    "</(dt|label|b|strong|span)>": r">(?P<label>[^<>\n]{2,48}+)"
    r"(?:</(?:dt|label)>|(?<=:)</(?:b|strong|span)>)\s{0,80}+"
    r"(?:<input [^<>]{0,200}?value=|(?:<\w[^<>]{0,200}+>\s{0,80}+){0,3}+)",
}
_TYPED_INTO = re.compile(
    rf"(?i:typed?|enter(?:ed)?|input|fill(?:ed)?):? {_QUOTE}([^\n{QUOTES}]{{1,200}}+){_QUOTE} "
    rf"(?:into|in|as) (?:the )?{_QUOTE}?([\w#-]{{1,40}}+(?: [\w-]{{1,20}}+){{0,3}}+)"
)
_TUPLE = re.compile(
    rf"(?:\( ?|\[\[|\], ?\[)b?{_QUOTE}([\w.-]{{2,64}}+){_QUOTE}, ?"
    rf"(?=b?{_QUOTE}[^\n{QUOTES}]{{1,4000}}+{_QUOTE} ?[)\]])"
)
# As in redis.conf and .netrc, where only a space parts a key from the value that ends its line.
_DIRECTIVE = re.compile(
    r"(?m)(?:^[ \t]{0,16}+|(?P<account>\b(?:login|user|username) \S{1,64}+\s{1,16}+))"
    r"(?P<key>[a-z][\w.-]{1,40}+)[ \t]{1,16}+(?P<value>[^\s=:]\S{2,200}+)\r?$"
)
_IN_A_LIST = re.compile(rf"\b(\w{{2,64}}+) (?:NOT )?(?i:in) \((?={_QUOTE})")
_SAID_KEY = (
    r"pass(?:word|code|phrase|wd)|pwd?|pin|otp|cv[vc]|(?:api|secret|access) key|token"
    r"|secret|(?:security|verification|recovery|one-time|door|access|zip|postal) code|postcode|zip"
    r"|user ?name|requirepass|masterauth|(?-i:AUTH)"
)
_SAID = re.compile(
    rf"(?ai)\b(?<!--)({_SAID_KEY}|[a-z]{{1,16}}+ key(?= is ))"
    r"(?P<verb>(?: (?:for|of|on)(?: [\w.@-]{1,40}){1,3}?)?"
    r" (?:(?:(?:is|was|has been) )?(?:reset|set|changed) to|is now|is still|is|was|to)\b:?\n?"
    r"|\?\s{1,2}\w{1,20}:(?: it's| it is)?)?"  # The next turn may answer a question.
    r"(?: {1,4}|(?<=\n))"
)

_QUOTED = re.compile(QUOTED)
_JSON_TOKEN = re.compile(rf"[{{}}]|(\d++)|{_QUOTED.pattern}")
_AFTER_A_STRING = re.compile(r"\s*(?:[,+%]\s|[)\]]{1,3}[:,]?\s*(?:\n|$)|\n)")
_BLOCK = re.compile(r"[|>][+-]?\r?\n( +)(\S[^\n]*+(?:\n\1[^\n]*+)*+)")
_CONSTRUCTED = re.compile(rf"[\w.]{{1,40}}+\({_QUOTE}?(\d[^()]{{0,60}}+)")
_LIST_START = re.compile(r"\[\s{0,80}+|\r?\n\s{0,80}+- ")
_LIST_NEXT = re.compile(r"\s{0,80}+(?:,|- )\s{0,80}+")
_LISTED = re.compile(r"[^\s,\[\]{}():\"'][^\n,\[\]{}():\"']{0,200}+(?=[\n,\]]|\Z)")
_USER = re.compile(r"\b(?:user(?:name)?|login|host)\W{0,2}[:=]")
_PARAMETER = re.compile(rf"[^\s&#<>){QUOTES}]++")
_BARE = re.compile(r"(?:(?!  # )[^\n\r\"”‟{}<|=]){1,400}+")
_ONE_WORD = re.compile(r"[\w.-]{1,64}+(?![@(])")
_BARE_SECRET = re.compile(
    rf"(?:(?i:bearer|basic|token|bot) )?((?:(?!;[\w ]{{1,40}}=|[&,][\w.]{{1,40}}=|</"
    rf"|(?<=[!-~])[{CJK}])"
    rf"[^\s{QUOTES}]"
    rf"|{_QUOTE}\w)++)"
)
_REST_OF_LINE = re.compile(rf"[^\r\n{QUOTES}]++")
# `read_key(path)` and `self.key` are code; `abc(123` and `Pa(ss)word` are passwords.
_EXPRESSION = re.compile(
    r"[A-Za-z_.]{0,60}+[(\[{](?!\w{1,40}+(?:[)\]}]\w|[!@#$%^&*]|(?<=\d)(?:[\s\"]|\Z)))"
    r"|[a-z]\w{1,30}+\.[a-z_]{3,40}+\([a-z_]{0,40}+\)(?!\w)"
    r"|(?:self|cls|this|os|env|args|settings|config|request|process)\."
    r"|/(?:home|Users|srv|var|opt|usr|etc|tmp|run|app|root|mnt)/"
)
_SEVERAL_WORDS = re.compile(rf"(?<=: )[^\r\n=:,#(){QUOTES}]{{1,80}}+(?=[\r\n\"]|\Z)")
_VARIABLE = re.compile(
    r"(?i)(?:[a-z_.]{0,40}[_.])?(?:password|passwd|secret|token|key|cookies?|credentials?)"
    r"(?:[_.][a-z_.]*)?"
)


class Fields:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def searches(self) -> list[Search]:
        return [
            Search("[:=]", self._pairs),
            Search(r"<[\w:.-]+( [^<>]*)?>[^<>]+</", self._elements),
            Search(rf"\b({VALUE_KEY}|input)({_QUOTE}? *[:=]|>)", self._records),
            Search(rf"[(\[] ?b?{_QUOTE}[\w.-]+{_QUOTE}, ?b?{_QUOTE}", self._tuples),
            Search(rf"{_QUOTE} (into|in|as) ", self._typed),
            Search(rf"(?i)\b({_SAID_KEY}|key is)[ \n?]", self._sentences),
            Search(r"(?m)(pass|passw(or)?d|pw|secret)[ \t]+\S+\r?$", self._directives),
            Search(rf" (?i:in) \({_QUOTE}", self._among),
            *(
                Search(needs, partial(self._labelled, re.compile(pattern)))
                for needs, pattern in _LABELS_BEFORE_VALUES.items()
            ),
        ]

    def _elements(self, text: str) -> Iterator[Finding]:
        for element in _ELEMENT.finditer(text):
            # A form's label or button is named for the field, and holds only its title.
            named = element[1] not in _CAPTIONS and _NAMING_ATTRIBUTE.search(element[2] or "")
            if hint := (named and hint_of(named[1])) or hint_of(element[1]):
                yield from self._within(hint, element, 3)

    def _tuples(self, text: str) -> Iterator[Finding]:
        for pair in _TUPLE.finditer(text):
            if (hint := hint_of(pair[1])) and hint.kind == "SECRET":
                yield from self._values_at(hint, text, pair.end(), pair[1])

    def _records(self, text: str) -> Iterator[Finding]:
        """`name: DB_PASSWORD` marks the `value` of its record, which may come before or after."""
        for labels, position in _labels_and_values(text):
            if hint := hint_of_labels(labels):
                yield from self._values_at(hint, text, position, "")

    def _labelled(self, pattern: re.Pattern[str], text: str) -> Iterator[Finding]:
        for match in pattern.finditer(text):
            if hint := hint_of_labels([match["label"]]):
                yield from self._value_at(hint, text, match.end(), "")

    def _typed(self, text: str) -> Iterator[Finding]:
        for typed in _TYPED_INTO.finditer(text):
            # The field's name may run on into the sentence.
            if hint := hint_of_labels(accumulate(typed[2].split(), "{} {}".format)):
                yield from self._within(hint, typed, 1)

    def _sentences(self, text: str) -> Iterator[Finding]:
        for said in _SAID.finditer(text):
            if hint := hint_of(said[1]):
                yield from self._said(hint, said)

    def _directives(self, text: str) -> Iterator[Finding]:
        for line in _DIRECTIVE.finditer(text):
            hint, value = hint_of(line["key"]), line["value"]
            if hint != Hint("SECRET", True) or not (value[-1].isalnum() or value[-1] in "!#$"):
                continue
            # "password reset" is a phrase.
            phrase = line["key"] in ("password", "secret") and not line["account"]
            if not (phrase and self._lexicon.is_ordinary(value)):
                yield from self._within(hint, line, 3)

    def _among(self, text: str) -> Iterator[Finding]:
        """SQL's `surname IN ('…', '…')`."""
        for column in _IN_A_LIST.finditer(text):
            if hint := hint_of(column[1]):
                yield from self._items(hint, text, column)

    def _within(
        self, hint: Hint, match: re.Match[str], group: int | None = None
    ) -> Iterator[Finding]:
        span = match.span(group or match.lastindex or 0)
        return keyed_value(self._lexicon, hint, match.string, *span)

    def _pairs(self, text: str) -> Iterator[Finding]:
        backwards, done = text[::-1], 0
        key_before, length = _KEY_REVERSED.match, len(text)
        for separator in _SEPARATOR.finditer(text):
            key = key_before(backwards, length - separator.start())
            if not (key and (hint := _hint_of_reversed(key[1]))) or separator.start() < done:
                continue
            if key[1] == "ssap" and _USER.search(before(separator, 100)):
                hint = Hint("SECRET", True)  # Beside a user, `pass` is no test's result.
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
        if text.startswith(("{", "[{"), position):
            return self._object_at(hint, text, position)
        if opening := _LIST_START.match(text, position):
            return self._items(hint, text, opening)
        return self._value_at(hint, text, position, key)

    def _items(self, hint: Hint, text: str, item: re.Match[str] | None) -> Iterator[Finding]:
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
                key = token[token.lastindex]
                hint = inherited if (inherited := hint_within(outer, key)) != hint_of(key) else None
            elif token.lastindex and hint:
                yield from self._within(hint, token)

    def _value_at(self, hint: Hint, text: str, position: int, key: str) -> Iterator[Finding]:
        if quoted := _QUOTED.match(text, position):
            # In `input("Password: ")` the quote closes a string.
            if not _AFTER_A_STRING.match(quoted[quoted.lastindex or 0][:20]):
                yield from self._within(hint, quoted)
        elif block := _BLOCK.match(text, position):
            yield from self._within(hint, block, 2)
        elif hint.kind == "BIRTH_DATE" and (date := _CONSTRUCTED.match(text, position)):
            yield from self._within(hint, date)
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
            sure = hint.sure and (plain or hint.kind == "BANK_ACCOUNT")
            yield from self._within(Hint(hint.kind, sure), bare)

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
            phrase = _SEVERAL_WORDS.match(text, start) if hint.sure else None
            yield Finding(start, start + len(phrase[0].rstrip()) if phrase else end, "SECRET")


@lru_cache(maxsize=4096)
def _hint_of_reversed(key: str) -> Hint | None:
    return hint_of(key[::-1])


def _labels_and_values(text: str) -> Iterator[tuple[list[str], int]]:
    """Each record's labels, and where its value starts. A key that comes again starts the next."""
    labels: dict[str, str] = {}
    position = None
    for part in _IN_A_RECORD.finditer(text):
        key = part["label_key"]
        if not (key or part["value_key"]) or key in labels or (position and not key):
            if position:
                yield list(labels.values()), position
            labels, position = {}, None
        if key:
            labels[key] = part["quoted"] or part["bare"] or ""
        elif part["value_key"]:
            position = part.end()
    if position:
        yield list(labels.values()), position


def _secret_span(text: str, position: int, limit: int) -> tuple[int, int]:
    bare = _BARE_SECRET.match(text, position, limit)
    if bare is None:
        return position, position
    value = bare[1].removesuffix("):")  # As a signature or a condition ends.
    return bare.start(1), bare.start(1) + len(value.rstrip(",;)}]"))
