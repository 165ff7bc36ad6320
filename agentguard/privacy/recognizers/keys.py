"""What a key says about its value: `apiKey`, `DB_PASSWORD`, `Date of birth`, `billing.zip`."""

import re
from functools import lru_cache
from typing import NamedTuple

from agentguard.privacy.spelling import parts_of


class Hint(NamedTuple):
    kind: str
    sure: bool
    """Whether the key alone decides. If not, the value must look the part too."""


_NUMBER = "(numbers?|no|num)"
_WHICH = "( (hash|confirm|confirmation|old|new|value|string|plain|raw|prod|live|data|id|b))?"

# Each pattern is matched against the end of the key's words, and the first to match decides.
_KEYS: dict[Hint | None, tuple[str, ...]] = {
    None: (
        "(page|next|prev|continuation|sync|eos|bos|pad|unk|sep|stop|start|end|max|per) token",
        "(ip|ipv|mac|e ?mail|memory|base|server|host|bind|listen|remote|local|web) addr(ess)?",
    ),
    Hint("SECRET", True): (
        rf"(\w*pass(word|wd|phrase|code)s?|\w*secrets?|pwd|psw){_WHICH}",
        "(db|database|user|admin|root|smtp|mail|ftp|redis|mysql|pg|proxy|auth) pass",
        rf"(\w*api|access|secret|private|signing|encryption|licen[cs]e|account) ?keys?{_WHICH}",
        "(auth|master|app|subscription|routing|client|shared|ssh) ?keys?",
        f"(access|refresh|auth|api|bearer|session|id|bot|security|csrf|oauth) ?tokens?{_WHICH}",
        "authorization|cookies?|credentials?|cv[vc]|otp|seed phrase|mnemonic|security answer",
        "(security|verification|recovery|pin) codes?",
    ),
    Hint("SECRET", False): (
        r"\w*token|key|auth|pass|pw|pin|sig|signature|hmac|jwt|bearer|\w*sess(ion)?id",
    ),
    Hint("SSN", True): (f"(ssn|social security)( {_NUMBER})?",),
    Hint("GOVERNMENT_ID", True): (
        f"(passport|(drivers?|driver s|driving) licen[cs]e|national insurance)( ({_NUMBER}|id))?",
        "(tax|taxpayer|national|government) (id|number)|licen[cs]e (number|no|plate)",
        "tin|ein|nino|mrn",
    ),
    Hint("BANK_ACCOUNT", True): (f"iban|(account|acct|routing) ?{_NUMBER}|bank account|sort code",),
    Hint("CARD", True): (f"(card|cc) ?{_NUMBER}|credit card|pan",),
    Hint("BIRTH_DATE", True): ("dob|birth ?(date|day|year)|(date|year) of birth|born( on)?",),
    Hint("PHONE", True): (
        f"((tele|cell|mobile)?phones?|tel|mobile|cell|fax|msisdn|whatsapp) ?({_NUMBER}|home|work)?",
        f"contact {_NUMBER}",
    ),
    Hint("POSTCODE", True): ("zip( ?code)?|post(al)? ?code",),
    Hint("ADDRESS", True): (f"street( (address|name))?|address ?line|(house|apartment) {_NUMBER}",),
    Hint("ADDRESS", False): ("address(es)?|addr|(ship|deliver|bill) to|residence",),
    Hint("USERNAME", True): ("user ?name|login|screen name",),
    Hint("PERSON", True): (
        "(first|last|middle|given|family|maiden|sur|fore|nick) ?names?|lname",
        "(patient|passenger|guest|employee|person|holder|legal) name|(card|account) ?holder",
    ),
    Hint("PERSON", False): (
        r"\w*names?|manager|person|people|spouse|from|to|b?cc|by|attn|who",
        "(author|sender|recipient|assignee|owner|customer|user|contact|patient|passenger)s?",
        "(guest|attendee|participant|employee|reviewer|member|signer)s?",
    ),
}
_COMPILED = {hint: re.compile(f"(?:^| )(?:{'|'.join(keys)})$") for hint, keys in _KEYS.items()}
_FLAG = re.compile(r"(?:is|has|use|show|require|requires|num|n) ")
_LONGEST = 64
_SELF_DESCRIBING = frozenset({"type", "kind", "format", "description", "title", "id", "provider"})
_NAME_PARTS = frozenset({"first", "last", "middle", "given", "family"})


def are_titles(hints: list[Hint | None]) -> bool:
    """Whether a first row with these hints names columns. A key and its value does not."""
    return any(hints[1:] if len(hints) <= 2 else hints)


def hint_within(outer: Hint | None, key: str) -> Hint | None:
    """The hint of `key` in an object that is itself under a key, such as `credentials`."""
    own = hint_of(key)
    if outer is None or (own and own.sure) or key in _SELF_DESCRIBING:
        return own
    if outer.kind == "PERSON" and key in _NAME_PARTS:
        return Hint("PERSON", True)
    if outer.kind == "ADDRESS" and key.startswith("line"):
        return Hint("ADDRESS", True)
    return outer if outer.sure and outer.kind in ("SECRET", "BIRTH_DATE", "PHONE") else own


def hint_of(key: str) -> Hint | None:
    return _hint_of(key[-_LONGEST:])


@lru_cache(maxsize=4096)
def _hint_of(key: str) -> Hint | None:
    phrase = " ".join(parts_of(key))
    if _FLAG.match(phrase) and " " not in key:
        return None
    return next((hint for hint, pattern in _COMPILED.items() if pattern.search(phrase)), None)
