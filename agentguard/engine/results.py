"""What the loop rules need from a result: a hash of all of it, and whether it is an error."""

import re

import orjson

from agentguard.engine.hashing import digest

_SHORT = 400

# However long it is, a result that opens like this is an error.
_OPENING = re.compile(
    r"""\s*(?:
        Traceback\ \(most\ recent | [\w.]{0,60}(?:Error|Exception)[:(]
      | \{ (?:[^{\["']*+["'])+? (?:                           # A key of the outermost object.
            errors?["']:\s*+(?!null|None|[Ff]alse|0|""|''|\[\]|\{\})
          | (?:ok|success)["']:\s*[Ff]alse | is_?[eE]rror["']:\s*[Tt]rue
          | status["']:\s*["']error["'] | status(?:_?[cC]ode)?["']:\s*[45]\d\d\b
        )
    )""",
    re.VERBOSE,
)
# Articles and logs open with these words too, so they count only in a short message.
_MESSAGE = re.compile(
    r"""[^\w"'{]*+ (?:[\d/ TZ-]{0,12}\d:\d\d[\d:.,+TZ-]*+\W*+)?    # A symbol, a timestamp.
    (?:
        (?:an?\ )?(?:\w+\ )?(?:error|exception)(?:\s*[:\]]|\ occurred|\ while)(?!\s*0\b)
      | (?:error|fatal|invalid|cannot|could\ not|couldn't|unable\ to)\b(?!\ handling|:\s*0\b)
      | (?:[a-z]+\ )?failed(?::(?!\s*\d+\b)|\ to\b|\ with\b)
      | HTTP\S*\ [45]\d\d\b
      | [45]\d\d:?\ (?:bad\ |unauthorized|forbidden|not\ found|too\ many|internal|service\ un
                     |gateway|(?:client|server)\ error)
    )""",
    re.VERBOSE | re.IGNORECASE,
)


def read_result(result: object) -> tuple[bytes, bool]:
    """Its hash, and whether it plainly is an error. In doubt, it is not.

    Results are compared only within a run, so Python's own 64-bit hash will do. OpenSSL's would
    give up the GIL, which costs a tool's thread far more than the hashing.
    """
    if isinstance(result, str):
        key, text = str.__hash__(result), result
    else:
        try:
            # Faster than `digest`, and here the least change in a number is news.
            data = orjson.dumps(result)
        except TypeError:
            return digest(result), isinstance(result, BaseException)
        key, text = hash(data), _opening_text(result, data)
    failed = _OPENING.match(text, 0, _SHORT) is not None or (
        len(text) <= _SHORT and text.count("\n") <= 2 and _MESSAGE.match(text) is not None
    )
    return key.to_bytes(8, signed=True), failed


def _opening_text(result: object, json: bytes) -> str:
    match result:
        case [{"type": "text", "text": str(text)}]:  # A content block, as MCP tools return.
            return text
        case dict():
            return json[: _SHORT + 1].decode(errors="replace")
    return ""
