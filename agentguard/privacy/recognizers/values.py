"""Whether a value is what its key suggests, and how much of it is."""

import re
from collections.abc import Iterator
from itertools import pairwise

from agentguard.privacy.lexicon import Entry, Lexicon, Sort, is_product
from agentguard.privacy.masking import is_id
from agentguard.privacy.recognizers.base import UK_OR_CANADIAN_POSTCODE, WORD, Finding
from agentguard.privacy.recognizers.keys import THING, Hint
from agentguard.privacy.recognizers.name_cues import PARTICLES, ROLES
from agentguard.privacy.recognizers.numbers import DATE, digits
from agentguard.privacy.recognizers.secrets import is_reference
from agentguard.privacy.spelling import words

_NOTHING = words(
    """none null nil true false undefined nan nat n/a na unknown str string int bytes bool any
    optional required text varchar char integer not yes no 0 1 object"""
)
_NUMBER = re.compile(r"(?:[A-Za-z]{1,5}[ -]?)?\d[A-Za-z\d]*+(?:[ .-][A-Z]*+\d[A-Z\d]*+)*+")
_SHAPES = {
    "PHONE": re.compile(r"[+(]{0,2}\d[\d ().-]{3,22}\d(?: ?x\d+)?"),
    "BIRTH_DATE": re.compile(rf"{DATE}(?:[T ]\d\d:[\d:.]+Z?)?|\d{{4}}, \d\d?, \d\d?|-?\d{{1,13}}"),
    "POSTCODE": re.compile(
        rf"(?:\d{{2,6}}(?:[ -]\d{{2,4}})?(?: ?[A-Z]{{2}})?|{UK_OR_CANADIAN_POSTCODE})\b"
    ),
}
_FEWEST_DIGITS = {"PHONE": 6, "CARD": 8, "POSTCODE": 2, "BIRTH_DATE": 1}
_TITLE = re.compile(r"[A-Z][A-Za-z]*+(?: [A-Z][A-Za-z]*+){0,4}")
_LOGIN = re.compile(
    r"((?:[a-z]{3,20}+|[a-z](?=\.))(?:[._][a-z]{3,20}+|(?! \w)))(?:_?\d{1,6})?(?![\w@./(-])"
)
_PERSON_ENTRY = re.compile(rf"(?<![\w@./-]){WORD}(?:\.? {WORD}){{0,5}}+(?![\w@(]|\.\w)")


def keyed_value(lexicon: Lexicon, hint: Hint, text: str, start: int, end: int) -> Iterator[Finding]:
    """What to remove from `text[start:end]`, a value under a key that gives `hint`."""
    raw = text[start:end]
    value = raw.strip()
    start += len(raw) - len(raw.lstrip())
    if not value.strip("-:") or value.lower() in _NOTHING or is_reference(value):
        return
    if hint.kind != "SECRET" and is_id(value):
        return
    if hint.kind == "PERSON" and not (hint.sure and len(value) < 80):
        yield from _people(lexicon, value[:2000], start)
    elif length := _private_length(lexicon, hint, value):
        yield Finding(start, start + length, hint.kind)


def _private_length(lexicon: Lexicon, hint: Hint, value: str) -> int:
    match hint.kind:
        case "SECRET":
            private = hint.sure or _looks_secret(lexicon, value)
        case "PERSON":
            private = any(map(str.isalpha, value)) and "@" not in value
        case "USERNAME":
            private = bool(re.fullmatch(r"[\w.-]{3,40}", value)) and not lexicon.is_ordinary(value)
        case "ADDRESS":
            private = len(value) < 300 and (hint.sure or _looks_postal(value))
        case "BANK_ACCOUNT" if not hint.sure:
            number = re.match(r"\d{8,11}(?![\w.-])", value)  # A cloud account has 12.
            return number.end() if number else 0
        case kind if kind == THING:
            private = _is_title(lexicon, value)
        case kind:
            shape = _SHAPES.get(kind, _NUMBER).match(value)
            return (
                shape.end() if shape and len(digits(shape[0])) >= _FEWEST_DIGITS.get(kind, 4) else 0
            )
    return len(value) if private else 0


def _looks_secret(lexicon: Lexicon, value: str) -> bool:
    """Under `key` or `token`, which as often hold a word, a path or a ticket's number."""
    if not re.fullmatch(r"[\w+/=.~%!@#$^&*:|-]+", value) or re.search(r"^/|\.[a-z]{2,4}$", value):
        return False
    if value.removesuffix(".").isdigit():
        return 4 <= len(value) <= 8
    if len(value) > 9 and value.isalpha() and value.islower() and lexicon.look_up(value).unheard_of:
        return True
    sample = value[:200]
    mixed = len(value) >= 6 and re.search(r"[A-Za-z]\d|\d[A-Za-z]", sample)
    return bool(mixed) or len(re.findall(r"[a-z][A-Z]", sample)) > 4


def _is_title(lexicon: Lexicon, value: str) -> bool:
    """Whether it is all the name of a thing, unlike "Mug for Priya" or "Priya Raman"."""
    if not _TITLE.fullmatch(value):
        return False
    entries = [lexicon.look_up(word) for word in value.split()]
    return (
        entries[0].sort > Sort.GRAMMAR
        and not any(
            first.given and first.sort >= Sort.LIKELY and second.sort >= Sort.UNKNOWN
            for first, second in pairwise(entries)
        )
        and (is_product(entries) or min(entries).sort > Sort.GRAMMAR)
    )


def kind_of_name(lexicon: Lexicon, name: str) -> str | None:
    """Whether capitalised words clearly name a person or a thing, with no key to go by."""
    entries = [lexicon.look_up(word) for word in re.findall(WORD, name)]
    if min(entries).sort >= Sort.UNKNOWN:
        return "PERSON" if len(entries) > 1 and max(entries).sort == Sort.NAME else None
    last = entries[-1]
    plain = last.sort in (Sort.WORD, Sort.RARE) and not (last.personal or last.family)
    return THING if is_product(entries) or (plain and not entries[0].given) else None


def _looks_postal(value: str) -> bool:
    worded = " " in value and re.search(r"\d", value) and re.search(r"[^\W\d_]{3}", value)
    return bool(worded) and not re.search(r"[@=_]|://|0x|\d\.\d+\.\d", value)


def _people(lexicon: Lexicon, value: str, offset: int) -> Iterator[Finding]:
    """Under `name` or `To`, which may as well hold a product or a city."""
    if (login := _LOGIN.match(value)) and _is_login(lexicon, login[1]):
        yield Finding(offset, offset + login.end(1), "PERSON")
        return
    entries = [(entry, _likeness(lexicon, entry[0])) for entry in _PERSON_ENTRY.finditer(value)]
    # One clear name vouches for the rest of the list, as in `Hall, Rusty; Day, Jo`.
    if any(likeness == Sort.NAME for _, likeness in entries):
        for entry, likeness in entries:
            if likeness >= Sort.POSSIBLE:
                yield Finding(offset + entry.start(), offset + entry.end(), "PERSON")


def _is_login(lexicon: Lexicon, login: str) -> bool:
    """As `hkessler` and `bao_lindgren`. The key has spoken, so a name's spelling is enough."""
    entries = [lexicon.look_up(part) for part in re.split("[._]", login)]
    if login[1] == ".":
        return entries[1].weight > 1
    if len(entries) > 1:
        return _weigh_as_name(entries) and not any(map(_is_no_name, entries))
    surname = lexicon.look_up(login[1:])
    if not (entries[0].unheard_of and (surname.weight > 1 or (surname.family and len(login) > 4))):
        return False
    halves = ((login[:cut], login[cut:]) for cut in range(2, len(login) - 3))
    return surname.family or not any(all(map(lexicon.is_ordinary, each)) for each in halves)


def _weigh_as_name(entries: list[Entry]) -> bool:
    return sum(entry.weight for entry in entries) > 2


def _is_no_name(entry: Entry) -> bool:
    return entry.sort < Sort.PLACE or entry.certain


def _likeness(lexicon: Lexicon, phrase: str) -> Sort:
    if phrase.lower() == phrase.upper():  # A script without capitals, and perhaps without spaces.
        openings = (phrase.split()[0], phrase[:1], phrase[:2])
        listed = any(entry.family or entry.given for entry in map(lexicon.look_up, openings))
        return Sort.NAME if listed and (" " in phrase or len(phrase) < 6) else Sort.WORD
    parts = [p for p in re.findall(WORD, phrase) if len(p) > 1 and p.lower() not in PARTICLES]
    found = [lexicon.look_up(part) for part in parts]
    if (
        not found
        or is_product(found)
        or any(map(_is_no_name, found))
        or ROLES.intersection(map(str.lower, parts))
    ):
        return Sort.WORD
    several = len(found) > 1
    if min(found).sort == Sort.PLACE and max(found).sort < Sort.NAME:
        return Sort.WORD
    if not all(part[0].isupper() and not part.isupper() for part in parts):
        clear = any(e.sort == Sort.NAME and (e.personal or several) for e in found)
        clear |= several and _weigh_as_name(found)
        return Sort.NAME if clear else Sort.WORD
    if several:
        clear = found[0].given or min(found).sort == Sort.UNKNOWN or _weigh_as_name(found)
    else:
        clear = found[0].unheard_of and phrase.istitle()
    return Sort.NAME if clear or max(found).sort >= Sort.LIKELY else Sort.POSSIBLE
