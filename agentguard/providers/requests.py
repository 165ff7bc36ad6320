"""A request to a model, as every handler describes it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import orjson
from msgspec import Struct
from msgspec.structs import replace

from agentguard.engine.messages import Message
from agentguard.providers.fields import one_or_more, pick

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
    asks_cache: bool = False
    """Its parameters ask for a one-hour cache, as a message or a tool's schema also can."""
    structured: bool = False
    """It asks for structured output, so its reply is a step but not an action."""
    kind: Literal["model", "embedding"] = "model"
    same_agent: bool = False
    """The framework vouches that this is its agent's next turn, whatever the prompt holds."""
    streams: bool = False
    """This and the next are known only of a request that was read from its HTTP body."""
    provider_tools: bool = False
    """The provider does more than reply, so it cannot be sent twice: it runs tools such as a web
    search, adds to a conversation that it holds, or works in the background."""

    @classmethod
    def unread(cls, prompt: object, tools: object = ()) -> "ModelRequest":
        """Stands for a request that an error of ours kept us from reading. It is still metered."""
        return cls("unknown", [repr(prompt), repr(tools)], _as_message)

    def as_bare_text(self) -> "ModelRequest":
        """The same, for one whose messages alone could not be read."""
        bare = self.unread(self.sources, self.tools)
        return replace(self, sources=bare.sources, convert=bare.convert, tools=())


def _as_message(text: str) -> Message:
    return Message("user", text)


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
        try:
            return ascii(value)
        except RecursionError:
            return "..."


def billed_text(message: Message) -> str:
    parts = [message.reasoning, message.text]
    for call in message.calls:
        parts.append(f"{call.id} {call.name} {as_text(call.args)}")
    return "".join(parts)


def asks_cache(parts: Iterable[object], depth: int = 2) -> bool:
    """Whether any of these blocks, schemas or parameters holds a one-hour cache's breakpoint.

    The usual five-minute cache needs no asking after: every prompt is reserved at its rate.
    """
    for part in parts:
        if isinstance(part, dict):
            if not CACHE_KEYS.isdisjoint(part) and any(
                pick(part, key, "ttl") == "1h" for key in CACHE_KEYS
            ):
                return True
            nested = depth and (part.get("content") or part.get("extras"))
            if (
                nested
                and not isinstance(nested, str)
                and asks_cache(one_or_more(nested), depth - 1)
            ):
                return True
    return False
