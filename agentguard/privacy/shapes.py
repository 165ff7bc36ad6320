"""Tells ids and identifiers from personal data and free text, by shape alone.

This runs in the agent's process, so it uses no model. In doubt it says yes: a pseudonym still
groups and filters.
"""

import re
from functools import lru_cache

from agentguard.privacy import vocabulary
from agentguard.privacy.recognizers.keys import hint_of
from agentguard.privacy.spelling import parts_of, without_accents

PSEUDONYM_PREFIX = "anon-"

_MAX_LENGTH = 160
_MAX_WORDS = 4

_PSEUDONYM = re.compile(PSEUDONYM_PREFIX + "[0-9a-f]{16}")

# Digits inside these are no phone or card number.
_HARMLESS = re.compile(
    r"""(?<![0-9a-z])(?:
        [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}
      | (?:19|20)\d\d-[01]\d-[0-3]\d(?:[T\ ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?)?
      | 20\d\d[01]\d[0-3]\d(?:[-T_]\d{4}(?:\d\d)?)?
      | (?=\d*[a-f])(?-i:(?:[0-9a-f]{8}){3,8})
      | arn:aws[\w-]*:[\w-]+:[\w-]*:\d{12}
    )(?![0-9a-z])""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_PERSONAL = re.compile(
    r"""[\w.+-](?:@|%40)[a-z0-9-]*[a-z]                             # e-mail, or a URL's password
      | (?<![\d.])(?:\d{1,3}\.){3}\d{1,3}(?!\d)                     # IPv4
      | (?<![a-z0-9])(?:[0-9a-f]{1,4}:){4}[0-9a-f]                  # IPv6, MAC
      | (?<![a-z0-9:])[0-9a-f]{1,4}(?::[0-9a-f]{1,4})*::(?:[0-9a-f]{1,4}(?::|\b)|$)
      | ^::[0-9a-f]
      | (?<![a-z0-9])[a-z]{2}\d\d(?:\ ?[a-z0-9]{4})(?:\ ?\d{4}){2}  # IBAN
      | (?<![a-z0-9])[a-z]{2}(?:\ ?\d\d){3}\ ?[a-d](?![a-z0-9])     # UK National Insurance
      | \+\d{7}|(?<![\w.-])\d{3}[-.\ ]\d{4}$|^\(?\d+\)?\ [\d\ -]{6}   # short phone numbers
      | (?<![\d.])-?\d{1,3}\.\d{3,},\ ?-?\d{1,3}\.\d{3}             # coordinates
      | (?<!\d)\d\d?[/.]\d\d?[/.](?:19|20)\d\d(?!\d)                # a date as a person writes it
      | \d.*\ (?:st|street|ave|avenue|rd|road|blvd|lane|ln|drive|way|court|square)\b
      | ^(?:mr|mrs|ms|miss|dr|prof)[.\ ]
      | /(?:home|users)/[a-z]|\\users\\""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_SECRET = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        (?:sk|pk|rk|gsk|hf|gh[pousr]|github_pat|glpat|xox[a-z]|xai|npm|pypi|whsec|lsv2)
            [-_][\w-]*?(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{10}
      | A[KS]IA[A-Z0-9]{12} | AIza[\w-]{20} | eyJ[\w-]{10} | (?i:bearer|basic)\ \S{12}
      | (?i:password|passwd|pwd|secret|token|api[-_]?key)\ ?[=:]
      | (?=[A-Za-z0-9+]*[a-z])(?=[A-Za-z0-9+]*[A-Z])(?=(?:[A-Za-z+]*\d){3})[A-Za-z0-9+]{30}
    )""",
    re.ASCII | re.VERBOSE,
)
_PROSE = re.compile(
    r"""[?!;"'`]|[,.]\ |\w\.$
      | ^(?:select\ .*\bfrom|select\ \d|insert\ into|update\ \S+\ set|delete\ from)\b
      | ^select\ \*""",
    re.IGNORECASE | re.VERBOSE,
)
_CAPITALISED = re.compile(r"[A-Z][A-Za-z-]*")
_COMPANY = re.compile(r",? (?:inc|corp|corporation|co|ltd|limited|llc|plc|gmbh)\.?$", re.IGNORECASE)
_NUMBER = re.compile(
    r"(?<![A-Za-z0-9])[A-Z]?(\d(?:[-./ ()]{0,2}\d){8,})(?:x\d+)?(?![A-Za-z0-9]{2}|\d)", re.ASCII
)


def is_pseudonym(text: str) -> bool:
    return bool(_PSEUDONYM.fullmatch(text))


def is_safe_unchosen(key: str, value: str) -> bool:
    """Whether a label that nobody chose may be shown. A chat's id is often a phone number."""
    return _is_safe_key(key) and not _NUMBER.search(_HARMLESS.sub("_", value))


@lru_cache(maxsize=1024)
def _is_safe_key(key: str) -> bool:
    """Whether programs use `key` for a deployment, an account or a request, and for nothing else.

    The whole key must match: `plan` is safe, and `treatment_plan` is not.
    """
    plain = re.sub(r"[-_. ]", "", key).lower()
    return plain in vocabulary.SAFE_KEYS or plain.removesuffix("id") in vocabulary.SAFE_KEYS


def is_sensitive(text: str, key: str | None = None) -> bool:
    """Whether a name, or the value of the label `key`, may be personal, secret or free text."""
    if not text or is_pseudonym(text):
        return False
    if len(text) > _MAX_LENGTH or not text.isprintable():
        return True
    if not text.isascii():
        text = without_accents(text)
        # The rules below know nothing of other scripts.
        if any(letter.isalnum() and not letter.isascii() for letter in text):
            return True
    key_words = parts_of(key[:_MAX_LENGTH]) if key else []
    rest = _HARMLESS.sub("_", text)
    return bool(
        _told_by_key(key_words, text)
        or _PERSONAL.search(rest)
        or _SECRET.search(text)
        or _has_long_number(rest, key_words)
        or _is_prose(text)
        or _is_person(text)
    )


def _told_by_key(key_words: list[str], value: str) -> bool:
    if not key_words or key_words[-1] in vocabulary.CATEGORY_KEYS:
        return False
    if _marks_text(key_words):
        return True
    if vocabulary.TELLING_KEYS.intersection([*key_words, "".join(key_words[-2:])]):
        return True
    if key_words[-1] == "name":
        return len(key_words) == 1 or key_words[-2] in vocabulary.NAME_OWNERS
    if key_words[-1].endswith("name"):
        return key_words[-1].removesuffix("name") in vocabulary.NAME_OWNERS
    if key_words[-1] in vocabulary.TEXT_KEYS:
        return " " in value
    if key_words[-1] in ("customer", "client") and " " in value:
        is_company = _COMPANY.search(value) or any(
            map(vocabulary.is_business_word, parts_of(value))
        )
        return not is_company and len(parts_of(value)) > 1
    # `user=u_1842` is an id, and `user=jdoe` is somebody.
    return key_words[-1] in vocabulary.PERSON_KEYS and not any(map(str.isdigit, value))


def _marks_text(key_words: list[str]) -> bool:
    """Whether the scrubber would remove a value under this key, or under the start of it."""
    hints = [hint_of("_".join(key_words[: n + 1])) for n in range(len(key_words))]
    # Under `customer` or `model_name`, the value decides whether it is a person.
    if hints[-1] and hints[-1].kind in ("SECRET", "ADDRESS"):
        return True
    return any(hint and hint.sure and hint.kind != "THING" for hint in hints)


def _has_long_number(text: str, key_words: list[str]) -> bool:
    for match in _NUMBER.finditer(text):
        before = parts_of(text[: match.start()]) or key_words
        is_id = match[1].isdigit() and before and before[-1] in vocabulary.ID_WORDS
        if not is_id or _is_card(match[1]):
            return True
    return False


def _is_card(digits: str) -> bool:
    doubled = (int(digit) << (place % 2) for place, digit in enumerate(reversed(digits)))
    luhn = sum(value // 10 + value % 10 for value in doubled) % 10 == 0
    return 13 <= len(digits) <= 19 and digits[0] in "23456" and luhn


def _is_prose(text: str) -> bool:
    words = text.lower().split()
    return (
        len(words) > _MAX_WORDS
        or (len(words) > 1 and not vocabulary.SENTENCE_WORDS.isdisjoint(words))
        or bool(_PROSE.search(_COMPANY.sub("", text)))
    )


def _is_person(text: str) -> bool:
    # Random ids spell short names by chance, so digits may only follow a word.
    parts = [part.rstrip("0123456789") for part in re.split(r"[^A-Za-z0-9]+", text)]
    if any(vocabulary.NAMES.intersection(parts_of(part)) for part in parts if part.isalpha()):
        return True
    # Two capitalised words that do not say what the thing is may say who.
    capitalised = (word.lower() for word in text.split() if _CAPITALISED.fullmatch(word))
    unknown = [word for word in capitalised if not vocabulary.is_business_word(word)]
    return len(unknown) >= 2 and not _COMPANY.search(text)
