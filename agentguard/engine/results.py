"""What the loop rules need from every result: a hash of all of it, and whether it is an error."""

import re
from typing import NamedTuple

import orjson

from agentguard.engine.hashing import digest

SHORT = 400
"""The characters in a message, as against a document."""

_ENDING = 60
_KEPT_HEAD, _KEPT_TAIL = 24_000, 8_000

_EXIT_CODE = r"""(?:[Pp]rocess\ |[Cc]ommand\ )?
    (?:[Ee]xit(?:ed\ with)?|[Rr]eturn|failed\ with\ exit)
    [\ _]?(?:[Cc]ode|[Ss]tatus)[:=>\ ]+-?[1-9]"""

# However long it is, a result that opens like this is an error.
_OPENING = re.compile(
    rf"""\s*+(?:
        Traceback\ \(most\ recent | \(?[\w.]{{0,60}}(?:Error|Exception)[:()]
      | \{{ (?:[^{{\["']*+["'])+? (?:                         # A key of the outermost object.
            errors?["']:\s*+(?!null|None|[Ff]alse|0|""|''|\[\]|\{{\}})
          | (?:ok|success)["']:\s*[Ff]alse | is_?[eE]rror["']:\s*[Tt]rue
          | status["']:\s*["']error["'] | status(?:_?[cC]ode)?["']:\s*[45]\d\d\b
          | (?:exit|return)_?[cC]ode["']:\s*-?[1-9]
        )
        # An exit code, perhaps after a shell's other headers.
      | (?:[A-Z][\w\ ]{{1,20}}:\ [^\n]{{0,80}}\n){{0,3}} [\[<]?{_EXIT_CODE}
      | \(\w+\.(?:errors|exc\w*)\.\w+\) | (?:ERROR\ )?\d{{4}}\ \(\w{{5}}\)[:\ ]
      | \([12]\d{{3}},\ ["'][A-Z]
      | ORA-\d{{5}}: | SQLSTATE\[ | SQLITE_[A-Z]+: | Msg\ \d+,\ Level\ 1[1-9]
      | HTTPS?ConnectionPool\( | \[(?:Errno|WinError)\ -?\d+\] | \[SSL: | <urlopen\ error
      | (?:Client|Server)\ error\ '[45]\d\d | curl:\ \(\d+\)
      | MCP\ error\ -?\d+ | <tool_use_error> | Error\ (?:executing|calling|running)\b
      | \d+\ validation\ errors?\ for\ | npm\ (?:ERR!|error)
    )""",
    re.VERBOSE,
)
# So is one that ends like this: a shell's last line, or the flag of an MCP result.
_CLOSING = re.compile(
    rf"""\n[\[(<]?{_EXIT_CODE}\d*(?:</\w+>)?\W*\Z
      | [\ ,]["']?is_?[eE]rror["']?[:=]\ ?[Tt]rue[\s)}}]*\Z""",
    re.VERBOSE,
)
# Articles and logs open with these words too, so they count only in a short message.
_MESSAGE = re.compile(
    r"""[^\w"'{]*+ (?:[\d/ TZ-]{0,12}\d:\d\d[\d:.,+TZ-]*+\W*+)?    # A symbol, a timestamp.
    (?:
        (?:an?\ |input\ )?(?:\w+\ )?(?:error|exception)(?:\s*[:\]]|\ occurred|\ while)(?!\s*0\b)
      | (?:error|fatal|invalid|cannot|could\ not|couldn't|unable\ to)\b(?!\ handling|:\s*0\b)
      | (?:[a-z_]+\ ){0,2}failed(?::(?!\s*\d+\b)|\ to\b|\ with\b)
      | HTTP\S*\ (?:error\ )?[45]\d\d\b
      | [45]\d\d(?:[:,]?\ (?:bad\ |unauthorized|forbidden|not\ found|too\ many|internal|service\ un
                          |gateway|(?:client|server)\ error|message=))
        # A program's complaint. A line that grep found has no space after its first colon.
      | [\w./-]+(?:\[\d+\])?:\ (?:\*\*\*|error:|(?:[^\n]*:\ )?(?:
            command\ not\ found | no\ such\ file | permission\ denied | (?:is|not)\ a\ directory
          | operation\ not\ permitted | syntax\ error | (?:cannot|can't)\ \w+\ ['"‘/]
          | (?:invalid|unrecognized|illegal|unknown)\ option | missing\ (?:file\ )?operand
          | no\ module\ named | connection\ refused | no\ matches\ found: )
        | \d+:\ \S+:\ not\ found)
      | '[^'\n]+'\ is\ not\ recognized\ as | no\ such\ file\ or | segmentation\ fault
      | command\ not\ found | tool\ \S+\ not\ found
        # A database's.
      | no\ such\ (?:table|column|function): | near\ "[^\n]*":\ syntax\ error | syntax\ error\ at
      | (?:relation|column|table|function|database)\ \S+\ does(?:n't|\ not)\ exist
      | unknown\ (?:column\ '|tool\b) | ambiguous\ column\ name | [a-z\ ]{5,12}constraint\ failed
      | duplicate\ (?:key\ value|entry\ ') | database\ is\ locked | you\ have\ an\ error\ in\ your
        # A network client's.
      | (?:connect\ |getaddrinfo\ |read\ )?(?-i:E(?:CONN[A-Z]+|NOTFOUND|TIMEDOUT|NOENT|ACCES))\b
      | '?connection\ (?:refused|reset|aborted) | all\ connection\ attempts\ failed
      | (?:(?:the\ )?(?:read\ )?(?:request|connection|operation|command|read|tool\ call)\ )?
        timed\ out\b
      | timeout\ of\ \d+ms | (?:rate\ limit|max\ retries)\ exceeded | fetch\ failed
      | (?:permission|access)\ denied(?:\W*\Z|:|\ for\b) | server\ disconnected
    )""",
    re.VERBOSE | re.IGNORECASE,
)


class Result(NamedTuple):
    key: bytes
    failed: bool
    """It plainly is an error. In doubt, it is not."""
    text: str
    """Both ends of it, for the rules that read on if its call is repeated."""


def read_result(result: object) -> Result:
    """Results are compared only within a run, so Python's own 64-bit hash will do.

    OpenSSL's would give up the GIL, which costs a tool's thread far more than the hashing.
    """
    if isinstance(result, str):
        key, text = str.__hash__(result), result
        if len(text) > _KEPT_HEAD + _KEPT_TAIL:
            text = text[:_KEPT_HEAD] + text[-_KEPT_TAIL:]
        return Result(key.to_bytes(8, signed=True), _reads_as_error(text), text)
    try:
        # Faster than `digest`, and here the least change in a number is news.
        data = orjson.dumps(result, _fields)
    except TypeError:
        return Result(digest(result), isinstance(result, BaseException) or _flagged(result), "")
    key = hash(data)
    if len(data) > _KEPT_HEAD + _KEPT_TAIL:
        data = data[:_KEPT_HEAD] + data[-_KEPT_TAIL:]
    text = data.decode(errors="replace")
    failed = _flagged(result) or _reads_as_error(_message_in(result, text))
    return Result(key.to_bytes(8, signed=True), failed, text)


def _fields(value: object) -> object:
    if not hasattr(type(value), "__pydantic_fields__"):
        raise TypeError
    return vars(value)


def _flagged(result: object) -> bool:
    """MCP's own flag, on its result object or on that object's JSON."""
    fields = result if isinstance(result, dict) else getattr(result, "__dict__", {})
    return fields.get("isError") is True or fields.get("is_error") is True


def _message_in(result: object, json: str) -> str:
    match result:
        case [{"type": "text", "text": str(text)}]:  # A content block, as MCP tools return.
            return text
        case dict():
            return json
    return ""


def _reads_as_error(text: str) -> bool:
    if _OPENING.match(text, 0, SHORT) or _CLOSING.search(text, max(len(text) - _ENDING, 0)):
        return True
    return len(text) <= SHORT and text.count("\n") <= 2 and _MESSAGE.match(text) is not None
