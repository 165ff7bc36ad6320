"""A request to a model, as every handler describes it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import orjson
from msgspec import Struct

from agentguard.engine.messages import Message

CACHE_KEYS = frozenset({"cache_control", "cachePoint"})

_MAX_TAIL = 4


class ModelRequest(Struct, eq=False):
    model: str
    sources: Sequence[Any]
    """The prompt as the framework holds it. Only new items are converted."""
    convert: Callable[[Any], Message]
    tools: Sequence[object] = ()
    """Tool schemas as the provider gets them."""
    provider: str | None = None
    base_url: str | None = None
    max_tokens: int | None = None
    choices: int = 1
    service_tier: str | None = None
    may_cache: bool = True
    """False where only a message or a tool's schema can ask for a cache, whose writes cost more."""
    structured: bool = False
    """It asks for structured output, so its reply is a step but not an action."""
    kind: Literal["model", "embedding"] = "model"
    same_agent: bool = False
    """The framework vouches that this is its agent's next turn, whatever the prompt holds."""


def tail_of(request: ModelRequest) -> tuple[str | None, str | None]:
    """The id of a call of the model's last reply, and a user's text that follows that reply."""
    user_text = None
    for source in request.sources[: -_MAX_TAIL - 1 : -1]:
        message = request.convert(source)
        if message.call_id:
            return message.call_id, user_text
        if message.role == "assistant":
            return message.calls[-1].id if message.calls else None, user_text
        if message.role == "user" and user_text is None:
            user_text = message.text
    return None, user_text


def as_text(value: object) -> str:
    """A value roughly as a provider would be sent it."""
    if isinstance(value, str):
        return value
    try:
        return orjson.dumps(value, str, orjson.OPT_NON_STR_KEYS).decode()
    except TypeError:  # Lone surrogates, huge integers, cycles.
        return ascii(value)


def billed_text(message: Message) -> str:
    parts = [message.text]
    for call in message.calls:
        parts.append(f"{call.id} {call.name} {as_text(call.args)}")
    return "".join(parts)


def asks_cache(parts: Iterable[object]) -> bool:
    """Whether any of these blocks, schemas or parameters holds a cache breakpoint."""
    for part in parts:
        if isinstance(part, dict):
            if not CACHE_KEYS.isdisjoint(part):
                return True
            nested = part.get("content") or part.get("extras")
            if nested and asks_cache(nested if isinstance(nested, list) else [nested]):
                return True
    return False
