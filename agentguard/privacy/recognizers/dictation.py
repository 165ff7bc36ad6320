"""Numbers that are read out a digit at a time, as in a call's transcript."""

import re
from collections.abc import Iterator

from agentguard.privacy.recognizers.base import NUMBER_WORD, Finding, Search, before

_SPOKEN = rf"(?:{NUMBER_WORD}|(?i:double|triple|hundred|o)|\d)\b"
_PAUSE = r"[ ,.…-]+(?:(?i:uh|um|er|dash|and then|then)[ ,.…]+)?"
_DICTATED = re.compile(rf"\b(?<!\d\.){_SPOKEN}(?:(?!(?<=\d)[.,]\d){_PAUSE}{_SPOKEN}){{2,40}}+")
_DIGIT = re.compile(_SPOKEN)
# What a number may be called, and how many words or digits it takes at least.
_KINDS = {
    "SECRET": (r"pin|passcode|password|cv[vc]|otp|(?:security|verification|access) code", 3),
    "SSN": (r"ssn|social", 4),
    "CARD": (r"card|visa|mastercard|amex", 8),
    "BANK_ACCOUNT": (r"account|routing|sort code|iban", 6),
    "GOVERNMENT_ID": (r"passport|licen[cs]e|tax id|insurance|medicare", 6),
    "BIRTH_DATE": (r"born|birth(?:day)?|dob", 4),
    "POSTCODE": (r"zip|postcode|postal code", 5),
    "PHONE": (r"(?:tele|cell)?phone|mobile|cell|call(?:back)?|reach|ring|text|fax|dial|number", 7),
}
_CUES = {kind: re.compile(rf"(?i)\b(?:{cue})\b") for kind, (cue, _) in _KINDS.items()}
_REACH = 120  # Far enough back for the question that the number answers.


def _dictated(text: str) -> Iterator[Finding]:
    for number in _DICTATED.finditer(text):
        length = len(_DIGIT.findall(number[0]))
        preceding = before(number, _REACH)
        called = [
            (cue[0].lower() != "number", cue.end(), kind)
            for kind, pattern in _CUES.items()
            if length >= _KINDS[kind][1]
            for cue in pattern.finditer(preceding)
        ]
        if called:  # The nearest word decides, but "number" also follows "card" and "account".
            yield Finding(*number.span(), max(called)[-1])


SEARCHES = (Search(rf"\b{_SPOKEN}({_PAUSE}{_SPOKEN}){{2}}", _dictated),)
