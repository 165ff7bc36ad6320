"""What a repeated call's result says: that work goes on, that there is news, or nothing new.

This is dearer than hashing, so it is asked only about a call that keeps coming back.
"""

import re
from typing import NamedTuple

from agentguard.engine.results import SHORT
from agentguard.engine.tool_names import Purpose

_FLAGS = re.VERBOSE | re.IGNORECASE
_VALUE = r"""["']?\ ?[:=]\ ?["']?[\w.:+-]+(?:\([^()]*+)?"""

# What changes from call to call by itself: times, durations, and the id of the request.
_INCIDENTAL = re.compile(
    rf"""\b(?:
        \d{{4}}-\d\d-\d\d(?:[T\ ]\d[\d:.,]*+(?:Z|[+-][\d:]{{4,5}})?)?
      | \d\d?:\d\d[\d:.,]*+(?:\ ?[ap]m)? | \d\d?/\d\d?/\d{{2,4}}
      | \d\d?\.\d\d?\.20\d\d(?:\ \d\d\.\d\d[\d.]*+)?
      | (?:datetime|timedelta|struct_time|date|time)\([^()]*+               # Python's own reprs.
      | 1[5-9]\d{{8}}(?:\d{{3}})*(?:\.\d+)?\b
      | (?:\d++(?:\.\d++)?\ ?(?:[nµm]?s|m|h|(?:milli)?sec(?:ond)?s?|min(?:ute)?s?|hours?)(?![a-z]))+
      | (?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b
      | (?:elapsed|duration|uptime|took|latency|age|eta|time|ts|now)(?:_\w+|stamp)?{_VALUE}
      | [a-z]++_(?:at|ms|s|secs|seconds|time){_VALUE}
      | (?-i:[a-z]++(?:At|Ms|Secs|Seconds|Time)){_VALUE}
      | (?:runtime|last_?(?:check|seen|update|poll|heartbeat)\w*){_VALUE}
      | (?:x-)?(?:req(?:uest)?|trace|correlation|span|chunk|event|poll)[_\ -]?id["':=\ ]+[\w-]+
    )""",
    _FLAGS,
)
_ID = re.compile(
    rf"""\#\d+ | \b(?:
        [\da-fA-F]{{8}}(?:-[\da-fA-F]{{4}}){{3}}-[\da-fA-F]{{12}}
      | (?=\d*+[a-f])(?=[a-f]*+\d)[\da-f]{{7,}}+\b
      | (?i:ref|reference|confirmation)(?i:[_\ ](?:code|number))?\W{{1,4}}[A-Z\d]{{5,}}\b
      | (?:[a-z]+_)*(?:id|uuid|token|cursor|etag|nonce){_VALUE} | [a-z]*I[dD]{_VALUE}
      | ID[:\ ]+[\w-]+
      | (?<!-)(?=\w[\w-]{{5}})(?![A-Za-z]+\d+\b|\d+[A-Za-z]+\b|[\d-]+(?![\w-]))
        (?=[\w-]{{0,64}}\d)[\w-]++                               # Letters and digits, mixed.
      | (?=\w{{0,32}}[a-z][A-Z]\w{{0,32}}[A-Z])\w++              # Upper and lower case, mixed.
    )""",
    re.VERBOSE | re.ASCII,
)
# Without a label, an id cannot be told from a count. `Processing order 12` is progress.
_LABELLED_NUMBER = re.compile(
    r"""(?<![A-Za-z])(?<!ing\ )(?:
        [A-Z]{1,5}- | ["']number["']:\ ?
      | (?i:order|refund|ticket|invoice|payment|transaction|transfer|booking|reservation|charge|case
          |confirmation|receipt|ref|reference|tracking|shipment)(?i:[_\ ]?(?:number|no|num))?
        \W{1,4}[A-Z]{0,3}
      | (?i:job|task|request)s?[\ /](?=\d{3})
    )\d++(?![.,]\d|\ ?[%/]|\ of\b)""",
    re.VERBOSE,
)
_MEASURE = re.compile(
    r"""(?:progress|percent|position|queue|step|attempt|count|total|done|processed|completed|left
        |remaining|rows|bytes|items)\w*+["']?[:=\ ]++[\d.,]++
      | \d[\d.,]*+\ ?(?:%|(?:/|of|out\ of)\ ?\d[\d,]*+|in\ (?:the\ )?queue|[kmg]b\b
        |(?!is|was|has|status)[a-z]+s\b)""",
    _FLAGS,
)
_WORD = re.compile(r"(?<![a-z0-9])[^\W\d_]++(?!\d(?<=[a-z]\d))")
_NUMBER = re.compile(r"\d++(?:\.\d++)?")
_NUMBERS_IN_A_PAGE = 20
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten"
_NUMBERS = frozenset(_NUMBER_WORDS.split())

_BUSY = r"""(?:running|pending|queued|in[\ _-]?progress|processing|waiting|working|starting|building
    |deploying|provisioning|creating|initiali[sz]ing|(?:up|down)?loading|executing|busy
    |validating|finali[sz]ing|rendering|indexing|generating|transcoding|syncing)"""
_PERCENT = r"(?<![\d.])\d\d?(?:\.\d+)?\ ?%"
_STATUS = re.compile(
    rf"""(?:status|state|phase)\W{{1,5}}(?:[a-z]++_)?(?:{_BUSY}|started|training)\b
      | \b(?:process|command|job|task)\ (?:is\ )?(?:still\ )?running\b""",
    _FLAGS,
)
_UNDER_WAY = re.compile(
    rf"""\b(?:is|are|still|currently|remains)\ {_BUSY}\b
      | (?:^\W*|:\ ?["']?|[(\[,-]\ ?|\b(?:job|task|build|export|order)\ (?:\S+\ )?){_BUSY}
        (?!\w|["']?:\ ?(?:0\b|false|null|none|\[\])|\ (?!for\b|since\b|\d|\W))
      | (?<!["'])\bin\ progress | \bnot\ (?:yet\ )?(?:ready|finished|done|complete)
      | \b(?:number|position)\W+\d+\ in\ (?:the\ )?queue
      | \bplease\ wait | \bwait\w*\ timed\ out
      | \b(?:progress|percent)\w*\W{{1,4}}(?:0?\.\d|\d\d?\b(?!\.0\b|\ ?(?:/|of)))
      | (?:^\W*|ing\b[^\n%]{{0,30}}?|\b(?:at|done|complete)\W+){_PERCENT}(?!\ off)
      | {_PERCENT}\ ?(?:\||complete|done|(?!appli)[a-z]+ed\b)""",
    _FLAGS,
)
_PART = re.compile(r"(?<![\d/.,])(\d[\d,]{0,14})(?: of | out of | ?/ ?)(\d[\d,]{0,14})(?![\d/])")
_COUNTS = re.compile(
    r"""(?:processed|completed|done)["']: ?(\d{1,15}), ?["']total["']: ?(\d{1,15})"""
)
_OVER = re.compile(
    rf"""\b(?:no\ longer|not|nothing(?:\ is)?|none\ (?:is|are)|no\ \w+(?:\ is|\ are)?|0(?:\ \w+)?)
         \ (?:currently\ )?{_BUSY}
      | \b(?:status|state)\W{{1,5}}(?:complete|done|succe|finished|failed|cancel) | \bexited\b""",
    _FLAGS,
)
# A JSON object's own status outranks those of the steps inside it.
_OWN_STATUS = re.compile(
    rf"""\{{[^{{\[]*?["'](?:
        (?:status|state)["']:\ ?["']{_BUSY}["'] | (?:is_?)?(?:done|ready|finished)["']:\ ?false
    )""",
    _FLAGS,
)
# A read that answers like this is waiting. A write that does has just been done again.
_ACCEPTED = re.compile(
    r"""(?:^|status|state|phase)\W{0,5}(?:submitted|scheduled|accepted|enqueued|not[_\ ]started
        |dispatched|preparing|in[_\ ]queue)\b
      | (?:status|state|phase)\W{1,5}(?!miss|fail|pass|warn|noth|exist)[a-z]{3,}ing
      | ^\W*(?:awaiting\ |eta\b|[a-z]{3,}ing\.\.\.) | \bis_?(?:running|busy|pending)\W{1,4}true
      | n't\ (?:ready|finished|done|complete) | \b[1-9]\d*\ (?:files|rows|tasks)\ remaining
      | status(?:_?code)?\W{1,4}202\b | ^202(?:\ accepted|\Z)
      | ^HTTP\S*\ 202\b | \b(?:job|task|build|export|report)\ (?:\S+\ )?(?:is\ )?scheduled
      | \b(?:is|are|still)\ being\ [a-z]+(?:ed|ilt)\b | \bunder\ ?way\b
      | ^\{[^{\[]*?["'](?:is_?)?completed?["']:\ ?false
      | \b(?:not|n't|no)\b[\w\ ]{1,30}\ yet\b | \bnot\ yet\b | \bcheck\ (?:back|again)\b
      | ^(?!.*(?:error|wrong|fail|limit|unavailable|too\ many))
        .*\b(?:try\ again|retry)\ (?:shortly|soon|in\ )""",
    _FLAGS,
)
_LISTING = re.compile(r"\b(?:showing|page \d|results?|matches|stars?|rat(?:ed|ing)|score)", re.I)


class Content(NamedTuple):
    """A result, less its times and durations."""

    rest: str
    """Its ids are gone too."""
    ids: list[str]
    words: set[str]


def read_content(text: str) -> Content:
    timeless = _INCIDENTAL.sub(" ", text)
    rest = _ID.sub(" ", timeless)
    return Content(rest, _ID.findall(timeless), words_of(rest))


def words_of(text: str) -> set[str]:
    """No numbers, however they are spelt, and no plurals, which come with another number."""
    return {word.removesuffix("s") for word in set(_WORD.findall(text.lower()))} - _NUMBERS


def holds_new_rows(now: Content, then: Content) -> bool:
    """Whether a table has moved on to its next page, which may bring numbers and no word."""
    numbers = set(_NUMBER.findall(now.rest))
    new = len(numbers.difference(_NUMBER.findall(then.rest)))
    return new >= _NUMBERS_IN_A_PAGE and 2 * new > len(numbers)


def has_new_id(now: Content, then: Content, purpose: Purpose) -> bool:
    """The more that a tool's name says it writes, the more readily a number is taken for an id."""
    if _replaced(now.ids, then.ids):
        return True
    if purpose in ("polls", "reads") or now.rest == then.rest:
        return False
    if _replaced(_LABELLED_NUMBER.findall(now.rest), _LABELLED_NUMBER.findall(then.rest)):
        return True
    new, old = (each.ids + _NUMBER.findall(_MEASURE.sub("", each.rest)) for each in (now, then))
    return purpose == "writes" and _replaced(new, old)


def _replaced(new: list[str], old: list[str]) -> bool:
    return new != old and len(new) == len(old)


def says_in_progress(text: str, purpose: Purpose) -> bool:
    """A long result may mention anything, so only a status at one of its ends counts."""
    if _OWN_STATUS.match(text, 0, SHORT):
        return True
    if len(text) > SHORT:
        ends = f"{text[: SHORT // 2]}\n{text[-SHORT // 2 :]}"
        return bool(_STATUS.search(ends) and not _OVER.search(ends))
    if _OVER.search(text):
        return False
    if _STATUS.search(text) or _UNDER_WAY.search(text) or _is_part_way(text):
        return True
    return purpose != "writes" and _ACCEPTED.search(text) is not None


def _is_part_way(text: str) -> bool:
    found = _PART.search(text) or _COUNTS.search(text)
    if found is None or _LISTING.search(text):
        return False
    done, total = (int(number.replace(",", "")) for number in found.groups())
    return done < total
