"""What models are sent and what they answer, in one form for every framework."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from agentguard.engine.records import Usage

Role = Literal["system", "user", "assistant", "tool"]

UNKNOWN_TOOL = "(unknown tool)"


class ToolCall(Struct):
    id: str
    name: str
    args: object
    """Any value. Arguments that a model wrote badly stay a string."""
    known: bool = True
    """False for a name that the model invented, which is text and may hold anything."""

    @property
    def label(self) -> str:
        """The name as metadata and messages may show it."""
        return self.name if self.known else UNKNOWN_TOOL


class Attachment(NamedTuple):
    """An image, sound or file in a message. It is priced but never stored."""

    kind: Literal["image", "audio", "file"]
    data: str | bytes = ""
    """A URL, a data URL, base64 or raw bytes; empty where the provider holds it."""
    detail: str | None = None
    frames_per_second: float = 1
    """How closely the model is asked to watch a video."""


class Message(Struct, eq=False):
    role: Role
    text: str
    calls: Sequence[ToolCall] = ()
    call_id: str | None = None
    """For a tool's result: the call that it answers."""
    failed: bool = False
    """A tool's result is an error, or a model's reply was cut short."""
    attachments: Sequence[Attachment] = ()
    asks_cache: bool = False
    """It holds the breakpoint of a one-hour cache."""
    reasoning: str = ""
    """Thinking, and the work of tools that the provider ran: billed, but no part of the answer."""


class ModelReply(Struct):
    """What came of a request."""

    message: Message | None
    usage: Usage | None
    """The provider's. A count of 0 in it is filled in by ours."""
    model: str | None = None
    """The one that answered, if the reply names it."""
    free: bool = False
    """It came from a local cache."""
    counted: bool = False
    """`usage` is the adapter's own count."""
    units: Mapping[str, int] = {}
    """What else it counts, under genai-prices' names: `output_image_tokens`, `web_searches`."""
    side_calls: Sequence[tuple[str, Usage]] = ()
    """Calls that the provider made on the way and left out of `usage`, each with its model's name
    if that is another one."""
    cost: Decimal | None = None
    """Dollars, where the provider or a gateway states them."""
    signed_local: bool = False
    """Ollama or llama.cpp wrote it."""
    cut_by_limit: bool = False
    """It stopped at the request's output limit."""
    partial: bool = False
    """Its stream ended early, so `usage` may lack much of the output."""


class PromptChange(Struct):
    """A prompt as the first `kept` messages of the prompt of span `base_id`, then `added`."""

    base_id: int | None
    kept: int
    added: Sequence[Message]
    tools: Sequence[object] | None
    """Tool schemas as the provider gets them, or None where they are the base's."""
    moved: Sequence[Sequence[int]] = ()
    """Further messages of the base, as after trimming: `(at, start, count)` puts the `count` that
    begin at `start` before `added[at]`."""

    @property
    def earlier(self) -> int:
        """How many of its messages come from the base."""
        return self.kept + sum(count for _, _, count in self.moved)


def definition(schema: object) -> Any:
    """The mapping in a tool's schema that holds its name: OpenAI and Bedrock nest it."""
    if not isinstance(schema, Mapping):
        return {}
    inner = schema.get("function") or schema.get("toolSpec") or schema
    return inner if isinstance(inner, Mapping) else {}


def tool_name(schema: object) -> str | None:
    name = definition(schema).get("name")
    return name if isinstance(name, str) else None
