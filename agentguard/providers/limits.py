"""How long a reply may be: each family's maximum, and a provider's answer to a limit."""

import re
from functools import lru_cache
from typing import NamedTuple

# The first match counts. One that is too high costs a rejected request, which is not billed and
# names the true one. One that is too low would let a reply pass a cap, so each family errs high.
_MAXIMA = (
    (r"gpt-4o-2024-05-13|gpt-4-(turbo|\d{4}-preview|vision)|gpt-3\.?5", 4_096),
    (r"gpt-4(-0\d{3})?$", 8_192),
    (r"gpt-4o|gpt-4\.5|gpt-audio|gpt-[\d.]*-?chat", 16_384),
    (r"gpt-4\.1|gpt-4-32k", 32_768),
    (r"gpt-5-pro", 272_000),
    (r"gpt-[5-9]", 128_000),
    (r"(^|/)o[134]\b", 100_000),
    (r"claude-3-(haiku|sonnet|opus)", 4_096),
    (r"claude-3[-.]5", 8_192),
    (r"claude-opus-4([-.][01]\b|-2025|@|$)", 32_000),
    (r"claude-(sonnet|haiku|opus)-4([-.][05]\b|-2025|@|$)", 64_000),
    (r"claude", 128_000),
    (r"gemini-(1\.|2\.0)", 8_192),
    (r"gemini.*-image", 32_768),
    (r"gemini", 65_536),
    (r"grok-([4-9]|\d\d)", 524_288),
    (r"kimi-k[3-9]", 1_048_576),
    (r"m[ai]\w*stral|qwen3", 262_144),
    (r"nova-(micro|lite|pro)", 10_000),
)
_UNKNOWN_MAXIMUM = 131_072

_LIMIT = re.compile(
    r"max_?(completion_?|output_?|new_?)?tokens|max_gen_len|maxtokencount|maximum tokens"
    r"|in the (completion|output)|for the completion"
)
_WRONG_NAME = re.compile(
    r"unsupported.parameter|not supported|unrecognized|unknown (parameter|field|name)"
    r"|extra.(inputs|forbidden)|extraneous|unexpected|not permitted"
)
# A context window, and what the prompt takes of it.
_CONTEXT = (
    re.compile(r"(?P<input>\d{1,9}) \+ \d{1,9} > (?P<window>\d{1,9})"),
    re.compile(
        r"context length (is|of) (?P<window>\d{1,9}).{0,200}?\b(?P<input>\d{1,9}) "
        r"(in the messages|in your prompt|input tokens|of text input|tokens from the input)"
    ),
)
_MAXIMUM = re.compile(
    r"(?:at most|less (?:than )?or equal to|<=|\d >|limit of|limited to"
    r"|maximum value(?: for \S+)?(?: is| of)?|\[1,"
    r"|\(inclusive\) to|between \d{1,9} and)[\s`:]{1,3}(\d{1,9})( \(exclusive\))?"
)
# An account's quota or credit, which a request's limit counts against before it is answered.
_OVER_QUOTA = re.compile(r"request too large.{0,300}?limit (\d{1,9}), requested (\d{1,9})")
_OVER_CREDIT = re.compile(r"fewer max_tokens.{0,100}?can only afford (\d{1,9})")
_READ_BYTES = 4_096


class Rejection(NamedTuple):
    """Why a provider refused a request's output limit."""

    wrong_name: bool = False
    """It does not know the parameter, but may know its other name."""
    maximum: int | None = None
    """The highest limit that it would accept, where it says."""
    of_prompt: bool = False
    """`maximum` is what this prompt leaves of a window or a quota, and says nothing of the next."""


@lru_cache(1024)
def max_output(model: str) -> int:
    """The most tokens that one reply of this model can have."""
    name = model.lower()
    return next((most for family, most in _MAXIMA if re.search(family, name)), _UNKNOWN_MAXIMUM)


def rejected_limit(status: int, error_body: bytes, limit: int = 0) -> Rejection | None:
    """None unless this error response is about the request's output `limit`."""
    text = error_body[:_READ_BYTES].decode(errors="replace").lower()
    text = text.replace("\\u003e", ">").replace("\\u003c", "<")  # As Go writes JSON.
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    if found := _OVER_QUOTA.search(text):
        return _leaving(limit + int(found[1]) - int(found[2]))
    if found := _OVER_CREDIT.search(text):
        return _leaving(int(found[1]))
    if status not in (400, 413, 416, 422) or not _LIMIT.search(text):
        return None
    for pattern in _CONTEXT:
        if found := pattern.search(text):
            return _leaving(int(found["window"]) - int(found["input"]))
    if found := _MAXIMUM.search(text):
        return Rejection(maximum=max(1, int(found[1]) - bool(found[2])))
    return Rejection(wrong_name=_WRONG_NAME.search(text) is not None)


def _leaving(tokens: int) -> Rejection | None:
    return Rejection(maximum=tokens, of_prompt=True) if tokens > 0 else None
