"""The ways in which one value is written: `(415) 555-0132` is `+14155550132`.

Each value has its own form, which spacing, case and notation do not change. It may also have
shorter forms, which leave something out, so that another value could share them.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agentguard.privacy.spelling import without_accents

NUMBERS = frozenset({"PHONE", "CARD", "SSN", "IBAN", "BANK_ACCOUNT", "GOVERNMENT_ID"})

_FEWEST_PHONE_DIGITS = 7
_MOST_NAME_WORDS = 6

_WORD = re.compile(r"[^\W_]+")
_DIGIT_WORDS = {"oh": "0"} | {
    word: str(digit)
    for digit, word in enumerate("zero one two three four five six seven eight nine".split())  # noqa: SIM905
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(rf"(?<![a-z])(?:{'|'.join(_MONTHS)})")
_POSTCODE = re.compile(r"\b[A-Za-z]{0,2}\d\w*+(?:[ -]\d\w*+)?")
_COMPACT_DATE = re.compile(r"^((?:19|20)\d\d)(\d\d)(\d\d)$")


class Forms(NamedTuple):
    own: str
    shorter: tuple[str, ...] = ()


def forms_of(kind: str, value: str) -> Forms:
    if kind == "SECRET":
        return Forms(value)
    if kind == "PERSON":
        return _name(value)
    if kind == "PHONE":
        return _phone(value)
    if kind == "BIRTH_DATE" and (date := _date(value.lower())):
        return date
    if kind in NUMBERS or kind == "POSTCODE":
        return Forms(_squeezed(value))
    if kind == "ADDRESS":
        return Forms(" ".join(_words(value)))
    return Forms(" ".join(value.casefold().split()))


def parts_of_value(kind: str, value: str) -> Iterator[tuple[str, str]]:
    """The own form of each part that may also stand alone, with what that part is called."""
    if kind == "PERSON":
        for given, surname in halves(_name(value).own):
            yield from ((given, "FIRST"), (surname, "LAST"), (surname.split()[0], "MIDDLE"))
    elif kind == "ADDRESS":
        street, *rest = re.split(r"[,\n]", value)
        yield forms_of(kind, street).own, "STREET"
        if postcodes := _POSTCODE.findall(",".join(rest)):
            yield _squeezed(postcodes[-1]), "POSTCODE"


def halves(name: str) -> Iterator[tuple[str, str]]:
    """Each way to cut a name's own form into given names and a surname."""
    words = name.split()
    if len(words) <= _MOST_NAME_WORDS:
        for cut in range(1, len(words)):
            yield " ".join(words[:cut]), " ".join(words[cut:])


def _forms(own: str, *shorter: str) -> Forms:
    return Forms(own, tuple(form for form in shorter if form != own))


def _words(value: str) -> list[str]:
    return _WORD.findall(without_accents(value).casefold()) or [value]


def _squeezed(value: str) -> str:
    return "".join(_DIGIT_WORDS.get(word, word) for word in _words(value))


def _name(value: str) -> Forms:
    surname, _, given = value.partition(",")
    words = _words(f"{given} {surname}")
    if len(words) < 2:
        return Forms(words[0])
    first, last = words[0], words[-1]
    return _forms(" ".join(words), f"{first} {last}", f"{last} {first}", f"{first[0]} {last}")


def _phone(value: str) -> Forms:
    """The shorter forms lack a country's code or an area's, of up to three digits."""
    digits = _squeezed(value.replace("(0)", "")).lstrip("0")
    shorter = (digits[cut:].lstrip("0") for cut in (1, 2, 3))
    return Forms(digits, tuple(form for form in shorter if len(form) >= _FEWEST_PHONE_DIGITS))


def _date(value: str) -> Forms | None:
    """`1984-3-7` is one day, and its shorter form `3/7/1984` is either of two."""
    named = _MONTH.search(value)
    match re.findall(r"[0-9]{1,4}", _COMPACT_DATE.sub(r"\1-\2-\3", value)):
        case [first, second, *_] if named:
            year, day = (first, second) if len(first) == 4 else (second, first)
            month, day, in_order = _MONTHS.index(named[0]) + 1, int(day), True
        case [year, first, second, *_] if len(year) == 4:
            month, day, in_order = int(first), int(second), True
        case [first, second, year, *_]:
            month, day = sorted((int(first), int(second)))
            if not (in_order := day > 12 or day == month):
                month, day = int(first), int(second)
        case _:
            return None
    orders = [f"{month}/{day}", f"{day}/{month}"] if in_order else [f"{month}/{day}"]
    written = [f"{order}/{digits}" for digits in (year, year[-2:]) for order in orders]
    if in_order and len(year) == 4:
        return _forms(f"{year}-{month}-{day}", *written)
    return _forms(*written)
