"""Phone numbers. Some layouts speak for themselves; the rest need words around them."""

import re
from collections.abc import Iterator

from agentguard.privacy.recognizers.base import Finding, Search, after, before, either, rule
from agentguard.privacy.recognizers.numbers import digits

_START = r"(?=[\d+(])(?<![A-Za-z\d])(?<![\d][.,:/-])"
_EXTENSION = r"(?: ?(?i:x|ext\.?) ?\d{1,6})?"
_END = rf"{_EXTENSION}(?![A-Za-z\d]|[.:-]\d)"
_GROUPS = (
    r"(?:\(\d{1,5}\)[ .-]?)?\d{1,15}+(?:(?:[ .-]| ?\(\d{1,4}\) ?| - )\d{1,12}+(?![:/]\d)){0,6}"
)
# A pattern that opens with a set of characters is much quicker to search for.
_OPENS_NATIONAL = re.compile(r"[0-9(](?<![A-Za-z0-9].)(?=[0-9 ().-]{5})")
_NATIONAL = re.compile(
    rf"{_START}(?!\d+\.\d++(?![ .-]\d))(?!20\d\d-[01]\d-[0-3]\d\b)"  # Prices and dates are many.
    rf"{_GROUPS}{_END}"
)
_NORTH_AMERICAN = (
    r"(?:(?:00)?1[ .-])?"
    r"(?:\(\d{3}\)[ -]{0,2}\d{3}[ .-]?|\d{3}(?:[-/ ] ?\d{3} ?-|\.\d{3}\.|[ -]\d{3} ))\d{4}"
)
_DEVICE = either(
    r"(?:tele|cell)?phones? tel ph mob mobile cell fax facsimile pager whatsapp sms hotline "
    r"landline tél téléphone telefon[eo]? teléfono voicemail"
)
_CJK_DEVICE = "(?:电话|電話|手机|手機|携帯|전화)"
_PLACE = either("office desk home work direct main voice")
_ACT = either(
    r"call(?:s|ed|ing)? dial(?:led|ed|ing)? ring rang te?xt(?:ed)? reach(?:ed|able)? "
    r"contact(?:ed)? answer(?:s|ed|ing)? messages?"
)
# The word may end the line before, unless it is a column's title there.
_DEVICE_BEFORE = re.compile(
    rf"\b{_DEVICE}\b[^\d\n]{{0,40}}\Z|\b(?:{_PLACE}|[TMPFC])\b[:.]\s*$"
    rf"|\b(?<![,;|\t])(?<![| ] ){_DEVICE}\b[^\d\n,;|\t]{{0,40}}\n\Z"
)
_ACT_BEFORE = re.compile(
    rf"\b{_ACT}(?: [\w'’]+){{0,5}}:? $|\b(?i:my|his|her|their|your|our) "
    rf"(?:\w+ )?number\b\D{{0,12}}$"
)
_LABEL_AFTER = re.compile(rf"[ (-]{{1,3}}(?:{_DEVICE}|{_PLACE})\b")
_OTHER_BEFORE = re.compile(
    r"(?i)(?:\b(?:id|order|invoice|ticket|isbn|sku|part|serial|line|ref)s?\W{0,4}|[$€£] ?)$"
)
_NOT_A_PHONE = re.compile(
    r"(?:1[5-9]|20)\d\d([-./ ])[01]?\d\1[0-3]?\d(?!\d).*|[0-3]?\d([-./])[0-3]?\d\2(?:19|20)?\d\d"
    r"(?: .*)?"
    r"|\d+\.\d+|(?:1[5-9]|20)\d\d ?- ?(?:1[5-9]|20)\d\d|\d{1,3}(?: 000)+|\d{1,3}(?:\.\d{1,3}){3}"
)


def _count(match: re.Match[str]) -> int:
    return len(digits(re.split("[xXeE]", match[0])[0]))


def _international(match: re.Match[str]) -> bool:
    return 8 <= _count(match) <= 16 and not re.fullmatch(
        r"\+\d{1,3}\.\d{1,8}|\+\d{3,}\.\d+", match[0]
    )


def _outside_array(match: re.Match[str]) -> bool:
    return not (re.fullmatch(r"[\d ]+", match[0]) and re.search(r"\[ *$|\d +$", before(match, 6)))


def _nationals(text: str) -> Iterator[Finding]:
    position = 0
    while opening := _OPENS_NATIONAL.search(text, position):
        number = _NATIONAL.match(text, opening.start())
        if number and _is_national(number):
            yield Finding(*number.span(), "PHONE")
        position = (number or opening).end()


def _is_national(match: re.Match[str]) -> bool:
    number, count = match[0], _count(match)
    if not 6 <= count <= 15 or _NOT_A_PHONE.fullmatch(number):
        return False
    preceding = before(match, 60)
    if _OTHER_BEFORE.search(preceding):
        return False
    if _DEVICE_BEFORE.search(preceding):
        return True
    if count < 7:
        return False
    if _ACT_BEFORE.search(preceding) or _LABEL_AFTER.match(after(match, 16)):
        return True
    return _looks_dialled(number, count, preceding, after(match, 1))


def _looks_dialled(number: str, count: int, preceding: str, following: str) -> bool:
    if re.fullmatch(r"\((?!19\d\d|20\d\d)\d{2,5}\)[ -]?\d{2,}[\d .-]+", number):
        return True
    if 9 <= count <= 13 and re.fullmatch(r"0\d{1,4}(?:[ .-]\d{2,8}){1,4}", number):
        return True
    if re.fullmatch(r"[2-9]\d\d[2-9]\d{6}|0[1-9]\d{8,9}", number):
        return preceding.endswith((" at ", " on ", " to ", " from "))
    # In a sentence or a signature, rather than in a table, several groups are seldom anything else.
    own_line = following in ("", "\r", "\n") and re.search(r"(?:\A|[A-Za-z]\r?\n)\Z", preceding)
    placed = re.search(r"[A-Za-z]{2}[:,]? $", preceding) or (own_line and count > 8)
    grouped = r"\d{2,4}(?:[ -]\d{2,4}){2,4}|[2-9]\d\d-\d\d(?!00)\d\d"
    return bool(placed and count <= 12 and re.fullmatch(grouped, number))


# Read with the Chinese, Japanese or Korean around it, which the other searches do not see.
AFTER_CJK = rule("PHONE", rf"{_CJK_DEVICE}\D{{0,4}}(\d[\d -]{{5,14}}\d)", needs=_CJK_DEVICE)
SEARCHES = (
    rule(
        "PHONE",
        rf"\+(?<![\w+]\+)(?: (?=\d{{1,3}} ))?(?=\(?[1-9]){_GROUPS}{_END}",
        _international,
        needs=r"\+([ ().-]*\d){8}",
    ),
    rule(
        "PHONE",
        _START + _NORTH_AMERICAN + _END,
        _outside_array,
        needs=r"\d{3}[ )./-]+\d{3}[ .-]*\d{4}",
    ),
    Search(r"(\d[ ().-]*){6}", _nationals),
    rule(
        "PHONE",
        r"\b(?:(?i:ext\.?|extension) ?|x(?=\d-|\d{5}\b))(\d-?\d{3,4})\b",
        needs=r"(?i)\b(ext\.?|extension|x) ?\d-?\d{3}",
    ),
)
