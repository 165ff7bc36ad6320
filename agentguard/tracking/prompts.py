"""A prompt as a change to the one before it, so that a step costs the same however long the run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple

import orjson

from agentguard.cost import tokens
from agentguard.engine.messages import Message, PromptChange, tool_name
from agentguard.engine.spans import Usage

# What providers wrap around the text, in tokens.
_PER_MESSAGE = 4
_PER_PROMPT = 3
_TOOL_PREAMBLE = 600  # Anthropic adds a system prompt of up to this size when tools are offered.

_MAX_TAIL = 4


@dataclass(slots=True)
class ModelRequest:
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
    """False where only a message that says so can ask for a cache, whose writes cost more."""
    kind: Literal["model", "embedding"] = "model"
    structured: bool = False
    """It asks for structured output, so its reply is a step but not an action."""
    same_agent: bool = False
    """The framework vouches that this is its agent's next turn, whatever the prompt holds."""


class Tail(NamedTuple):
    """What a prompt holds after the model's last reply."""

    call_id: str | None
    """A call of that reply."""
    user_text: str | None


def tail_of(request: ModelRequest) -> Tail:
    user_text = None
    for source in islice(reversed(request.sources), _MAX_TAIL):
        message = request.convert(source)
        if message.call_id or message.role == "assistant":
            last_call = message.calls[-1].id if message.calls else None
            return Tail(message.call_id or last_call, user_text)
        if message.role == "user" and user_text is None:
            user_text = message.text
    return Tail(None, user_text)


def as_text(value: object) -> str:
    """A value roughly as a provider would be sent it."""
    if isinstance(value, str):
        return value
    try:
        return orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS).decode()
    except TypeError:  # Lone surrogates, huge integers, cycles.
        return ascii(value)


def billed_text(message: Message) -> str:
    parts = [message.text]
    for call_id, name, args, _ in message.calls:
        parts.append(f"{call_id} {name} {as_text(args)}")
    return "".join(parts)


class _Item:
    """A message, with the sizes that are worked out once for it."""

    __slots__ = ("_tokens", "extra", "message", "size", "tool")

    def __init__(self, message: Message, model: str) -> None:
        self.message = message
        text = billed_text(message)
        self.size = len(text) if text.isascii() else len(text.encode(errors="replace"))
        self.extra = _PER_MESSAGE
        for attachment in message.attachments:
            self.extra += tokens.attachment_tokens(attachment, model)
        self.tool: str | None = None
        self._tokens: int | None = None

    def tokens(self, model: str) -> int:
        if self._tokens is None:
            self._tokens = tokens.count(billed_text(self.message), model)
        return self._tokens


class Prompt:
    def __init__(
        self, request: ModelRequest, base: "Prompt | None", tool_of: Callable[[str], str | None]
    ) -> None:
        self.model = request.model
        self.tools = list(request.tools)
        self.span_id: int | None = None
        self.usage: Usage | None = None
        self._reported = False
        self._length = len(request.sources)
        if base is not None and base.span_id is None:
            base = None
        self._sources: list[Any]
        self._items: list[_Item]
        if base is not None and base._grow_into(request):
            kept, self._sources, self._items = base._length, base._sources, base._items
        else:
            self._sources = list(request.sources)
            kept = base._leading(request, self._sources) if base else 0
            self._items = base._items[:kept] if base else []
        self.extends = base is not None and kept == base._length
        """It is the base, whole, and then perhaps more."""
        self._fresh: list[_Item] = []
        moved = self._convert(request, None if self.extends else base, tool_of)
        same_tools = base is not None and base.tools == self.tools
        self._schemas: _Item | None = base._schemas if base and same_tools else None
        self.offered: frozenset[str] = base.offered if base and same_tools else frozenset()
        if self.tools and not same_tools:
            self._schemas = _Item(Message("system", as_text(self.tools)), self.model)
            self.offered = frozenset(tool_name(schema) or "" for schema in self.tools)
        self.change = PromptChange(
            base.span_id if base and (kept or moved or same_tools) else None,
            kept,
            [item.message for item in self._fresh],
            None if same_tools else self.tools,
            moved,
        )
        self._tally(base if self.extends else None, kept)
        # Only a prompt that grew from the base can build on the base's token count.
        grew = base is not None and self.extends and same_tools and base.model == self.model
        self._base_usage = base.usage if base and grew else None
        self._base_reported = base is not None and grew and base._reported

    def _grow_into(self, request: ModelRequest) -> bool:
        """Lend our lists to a prompt that only adds to them: a copy would touch every message."""
        ours, theirs, length = self._sources, request.sources, self._length
        if not 0 < length == len(ours) <= len(theirs) or ours[-1] is not theirs[length - 1]:
            return False
        ours += theirs[length:]
        if same(ours, theirs) and self._drop_edited(request, length) == length:
            return True
        del ours[length:]
        return False

    def _leading(self, request: ModelRequest, sources: list[Any]) -> int:
        """How many of our messages begin `sources`."""
        # What a later prompt added to the lists that we lent is not ours.
        self._sources, self._items = self._sources[: self._length], self._items[: self._length]
        kept = _common_prefix(self._sources, sources)
        return kept and self._drop_edited(request, kept)

    def _drop_edited(self, request: ModelRequest, kept: int) -> int:
        """Forget the messages that the program has written into, and say how many still lead.

        Reading all at each turn would grow with the run, so of a longer prompt we read the first.
        """
        for at in reversed(range(kept if kept == len(request.sources) else 1)):
            source, then = self._sources[at], self._items[at].message
            if getattr(source, "__dict__", {}).get("content") is then.text:
                continue
            now = request.convert(source)
            if now.text != then.text or now.attachments != then.attachments:
                self._sources[at], kept = object(), at
        return kept

    def _convert(
        self, request: ModelRequest, base: "Prompt | None", tool_of: Callable[[str], str | None]
    ) -> list[tuple[int, int, int]]:
        """Read what follows the common prefix, and return the stretches that `base` has already.

        Trimming, or a system prompt that changes, moves old messages without making them new.
        """
        sources, items = self._sources, self._items
        old, old_items = (base._sources, base._items) if base else ([], [])
        places = dict(zip(map(id, old), range(len(old)), strict=True)) if old else {}
        moved = []
        while (at := len(items)) < len(sources):
            unmoved = at < len(old) and same(old[at], sources[at])
            start = at if unmoved else places.get(id(sources[at]))
            if start is not None and (count := _common_prefix(old[start:], sources[at:])):
                moved.append((len(self._fresh), start, count))
                items += old_items[start : start + count]
                continue
            item = _Item(request.convert(sources[at]), self.model)
            if item.message.call_id:
                item.tool = tool_of(item.message.call_id)
            self._fresh.append(item)
            items.append(item)
        return moved

    def _tally(self, base: "Prompt | None", kept: int) -> None:
        self.size: int = base.size if base else 0
        self._extra: int = base._extra if base else _PER_PROMPT
        self._results: dict[str, int] = base._results.copy() if base else {}
        self.asks_cache: bool = base.asks_cache if base else False
        for item in self._items[kept if base else 0 :]:
            self.asks_cache |= item.message.asks_cache
            self.size += item.size
            self._extra += item.extra
            if item.tool is not None:
                self._results[item.tool] = self._results.get(item.tool, 0) + item.size

    def note_usage(self, usage: Usage, *, reported: bool) -> None:
        self.usage, self._reported = usage, reported

    def bound(self) -> int:
        """Input tokens at most, without a tokenizer: no token is shorter than a byte."""
        if self._base_usage is not None and self._base_reported:
            return self._carried_over() + sum(item.size + item.extra for item in self._fresh)
        schemas = self._schemas.size + _TOOL_PREAMBLE if self._schemas else 0
        return self.size + self._extra + schemas

    def estimate(self, *, high: bool) -> int:
        """Input tokens by count: the best guess, or one that errs `high`."""
        margin = tokens.margin(self.model) if high else 1.0
        if self._base_usage is not None:
            known, items = self._carried_over(), self._fresh
            if not self._base_reported:
                known = round(known * margin)
        else:
            known, items = _PER_PROMPT, self._items[: self._length]
            if self._schemas is not None:
                items = [*items, self._schemas]
                known += _TOOL_PREAMBLE if margin > 1 else 0
        counted = sum(item.tokens(self.model) for item in items)
        return known + round(counted * margin) + sum(item.extra for item in items)

    def _carried_over(self) -> int:
        assert self._base_usage is not None
        # Reasoning can come back in the next prompt, encrypted, where we cannot count it.
        return self._base_usage.input_tokens + self._base_usage.reasoning_tokens

    def carried(self, input_nanos: int) -> dict[str, int] | None:
        """Split the prompt's cost among the tools whose results fill it, by size."""
        if not self._results:
            return None
        whole = self.size + self._extra * 4 + (self._schemas.size if self._schemas else 0)
        return {tool: input_nanos * size // whole for tool, size in self._results.items()}


def same(one: object, other: object) -> bool:
    try:
        return one is other or bool(one == other)
    except Exception:  # A message may carry an array or a data frame, which will not say.
        return False


def _common_prefix(old: list[Any], new: list[Any]) -> int:
    if same(new[: len(old)], old):  # Identical objects compare by address, at C speed.
        return len(old)
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (a, b) in pairs if not same(a, b)), len(new))
