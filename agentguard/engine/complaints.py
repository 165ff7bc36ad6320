"""Whether a message is a program's complaint that it could not use the model's reply.

A person who is debugging pastes the same errors, so an error's wording is not enough.
"""

import re
from collections.abc import Callable

_READ = 200
_READ_OF_A_PROMPT = 4000
_FLAGS = re.VERBOSE | re.IGNORECASE

_ERROR = r"""
    (?:error|failed|unable|could\ not|couldn't|cannot)\ (?:while\ |to\ |be\ )?pars
  | (?:invalid|malformed|not\ (?:a\ )?valid)\ (?:json|format|response|reply|output|action)
  | (?:validation|pars(?:e|ing)|format(?:ting)?|JSONDecode)\ ?(?:error|feedback)
  | (?:not|\w+n't)\ (?:match|follow|conform\ to)\ the\ (?:\w+\ )?(?:schema|format)
  | (?:response|reply|answer|output)\ was(?:\ empty|(?:\ not|n't)\ (?:valid\ )?json)
  | you\ did(?:\ not|n't)\ (?:call|use)\ (?:a|any)\ (?:tool|function)
  | OutputParserException | expecting\ (?:value|property|'.') | unterminated\ string
  | unexpected\ token | extra\ data: | field\ required | is\ a\ required\ property"""
_LABEL = r"^\W*+(?:(?:error|observation|failure|reminder)\W++)?"
_NOT_FOUND = rf"""{_LABEL}(?:
    no\ (?:valid\ )?(?:action|tool\ call|function\ call|json|code\ block)s?
    \ (?:\w+\ )?(?:found|detected|provided)
  | missing\ ['"`]?action | empty\ (?:response|reply) )"""
_COMPLAINT = re.compile(rf"\b(?:{_ERROR}) | {_NOT_FOUND}", _FLAGS)
# Only as the whole message. After a question or a result, these words are a standing instruction.
_ORDER = re.compile(
    rf"""{_LABEL}(?:(?:please|you\ must|you\ need\ to|always|only|just|try\ again\W*)\ )*+(?:
        (?:respond|reply|answer|return|output|provide|give\ me|use)
        (?:\ (?:only|with|in|as|an?|the|your|valid|raw|answer|response))*+\ (?:json|yaml|xml)
      | (?:(?:respond|reply|answer)\ with|call|use|make)\ (?:an?|one\ of\ the|one\ of\ your)
        \ (?:\w+\ )?(?:tool|function)s?
      | (?:use|follow|(?:respond|reply|answer)\ in)\ the\ (?:\w+\ )?format(?::?\ .*)?
    )(?:\W++(?:only|object|format|call|now|please|try|again|and|nothing|else|no|prose|to|continue))*+
    \W*\Z""",
    _FLAGS,
)
_FROM_A_PERSON = re.compile(
    r"""\bI(?:'m|'ve|\ (?:am|get|got|see|have|ran|tried|still|now|keep|also))\b | \b(?:my|thanks)\b
      | \?\s*\Z | SyntaxError | \w\.(?:[jt]sx?|java|rb|go|rs|php|vue)\b""",
    _FLAGS,
)
_OF_THE_REPLY = re.compile(
    rf"""\b(?:your|previous|last)\ (?:\w+\ )?(?:reply|response|output|answer)
      | \b(?:try\ again|retry)
      | {_LABEL}(?:that|you|invalid|could\ not|failed\ to|error\ while|no|missing|empty)\b""",
    _FLAGS,
)
_ASKS_FOR_DATA = re.compile(
    r"\b(?:give|return|respond|reply|answer|output|produce|extract)\b.{0,80}?\b(?:json|yaml|xml)\b",
    re.IGNORECASE,
)
_DATA = ("{", "[", "```json")
_DIGITS = re.compile(r"\d+")


def complaint_in(message: str, reply: str) -> str:
    """The opening of `message`, if it could be a complaint of `reply`."""
    opening = message[:_READ]
    if _COMPLAINT.search(opening):
        return "" if _FROM_A_PERSON.search(opening) else opening
    return opening if _ORDER.match(opening) and not reply.startswith(_DATA) else ""


def is_from_a_program(complaint: str, earlier: str, reply: str, task: Callable[[], str]) -> bool:
    """Whether a complaint that follows an `earlier` one is about the reply, and no pasted error."""
    return bool(
        _DIGITS.sub("", complaint) == _DIGITS.sub("", earlier)
        or reply.startswith(_DATA)
        or _OF_THE_REPLY.search(complaint)
        or _ORDER.match(complaint)
        or _ASKS_FOR_DATA.search(task(), 0, _READ_OF_A_PROMPT)
    )
