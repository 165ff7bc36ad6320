"""What a key says about its value: `apiKey`, `DB_PASSWORD`, `Date of birth`, `billing.zip`."""

import re
from functools import lru_cache
from typing import NamedTuple


class Hint(NamedTuple):
    kind: str
    sure: bool
    """Whether the key alone decides. If not, the value must look the part too."""


# Each pattern is matched against the end of the key's words, in order. No kind: it says nothing.
_KEYS = (
    (
        "",
        False,
        r"(page|next|prev|continuation|sync|eos|bos|pad|unk|sep|stop|start|end|max|per|first|last) token",
    ),
    (
        "",
        False,
        r"(ip|ipv|mac|e ?mail|memory|base|server|host|bind|listen|remote|local|web|contract) addr(ess)?",
    ),
    (
        "SECRET",
        True,
        r"\w*pass(word|wd|phrase|code)s?( (hash|confirm|confirmation|b))?|\w*secrets?|[a-z]+ pass|pwd|psw",
    ),
    (
        "SECRET",
        True,
        r"(\w*api|access|secret|private|signing|encryption|licen[cs]e|account|auth|master|app|subscription|routing|client|shared|ssh) ?keys?( (id|data))?",
    ),
    (
        "SECRET",
        True,
        r"(access|refresh|auth|api|bearer|session|id|bot|security|csrf|oauth) ?tokens?",
    ),
    (
        "SECRET",
        True,
        r"authorization|cookies?|credentials?|cv[vc]|otp|(security|verification|recovery|pin) codes?|seed phrase|mnemonic|security answer",
    ),
    (
        "SECRET",
        False,
        r"\w*token|key|auth|pass|pw|pin|sig|signature|hmac|jwt|bearer|\w*sess(ion)?id",
    ),
    ("SSN", True, r"ssn|social security( (number|no))?"),
    (
        "GOVERNMENT_ID",
        True,
        r"(passport|(driver|drivers|driver s|driving) licen[cs]e|national insurance|tin|ein|nino|mrn)( (number|no|num|id))?|(tax|taxpayer|national|government) (id|number)|licen[cs]e (number|no|plate)",
    ),
    ("BANK_ACCOUNT", True, r"iban|(account|acct|routing) ?(number|no|num)|bank account|sort code"),
    ("CARD", True, r"(card|cc) ?(number|no|num)|credit card|pan"),
    ("BIRTH_DATE", True, r"dob|birth ?(date|day|year)|(date|year) of birth|born( on)?"),
    (
        "PHONE",
        True,
        r"((tele|cell|mobile)?phones?|tel|mobile|cell|fax|msisdn|whatsapp) ?(numbers?|no|num|home|work)?|contact (number|no)",
    ),
    ("POSTCODE", True, r"zip( ?code)?|post(al)? ?code"),
    ("ADDRESS", True, r"street( (address|name))?|address ?line|(house|apartment) (number|no)"),
    ("ADDRESS", False, r"address(es)?|addr|(ship|deliver|bill) to|residence"),
    ("USERNAME", True, r"user ?name|login|screen name"),
    (
        "PERSON",
        True,
        r"(first|last|middle|given|family|maiden|sur|fore|nick) ?names?|lname|card ?holder( name)?|account holder|(patient|passenger|guest|employee|person|holder|legal) name",
    ),
    (
        "PERSON",
        False,
        r"\w*names?|(author|sender|recipient|assignee|owner|customer|user|contact|patient|passenger|guest|attendee|participant|employee|reviewer|member|signer)s?|manager|person|people|spouse|from|to|b?cc|by|attn|who",
    ),
)
_COMPILED = [
    (Hint(kind, sure) if kind else None, re.compile(rf"(?:^| )(?:{key})$"))
    for kind, sure, key in _KEYS
]
_FLAG = re.compile(r"(?:is|has|use|show|require|requires|num|n) ")
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LONGEST = 64


_SELF_DESCRIBING = frozenset({"type", "kind", "format", "description", "title", "id", "provider"})
_NAME_PARTS = frozenset({"first", "last", "middle", "given", "family"})


def hint_within(outer: Hint | None, key: str) -> Hint | None:
    """The hint of `key` in an object that is itself under a key, such as `credentials`."""
    own = hint_of(key)
    if outer is None or (own and own.sure) or key in _SELF_DESCRIBING:
        return own
    if outer.kind == "PERSON" and key in _NAME_PARTS:
        return Hint("PERSON", True)
    return outer if outer.sure and outer.kind in ("SECRET", "BIRTH_DATE", "PHONE") else own


def hint_of(key: str) -> Hint | None:
    return _hint_of(key[-_LONGEST:])


@lru_cache(maxsize=4096)
def _hint_of(key: str) -> Hint | None:
    phrase = " ".join(_WORDS.findall(key)).lower()
    if _FLAG.match(phrase) and " " not in key:
        return None
    return next((hint for hint, pattern in _COMPILED if pattern.search(phrase)), None)
