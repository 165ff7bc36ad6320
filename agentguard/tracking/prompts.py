"""A prompt as a change to the one before it, so that a step costs the same however long the run."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec import Struct

from agentguard.cost import tokens
from agentguard.engine.messages import Message, PromptChange, ToolCall, tool_name
from agentguard.providers.requests import ModelRequest, as_text, asks_cache, billed_text

# What providers wrap around the text, in tokens.
_PER_MESSAGE = 4
_PER_PROMPT = 3
_TOOL_PREAMBLE = 600  # Anthropic adds a system prompt of up to this size when tools are offered.

_BYTES_PER_EXTRA = 32

_TOOL_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}")


class _Asked(Protocol):
    tool: str


Asker = Callable[[str], _Asked | None]
"""Finds the proposed call that has an id."""

_NOBODY: Asker = dict[str, _Asked]().get


class Item(Struct, eq=False):
    """One message of a prompt, measured once."""

    message: Message
    size: int
    """Bytes of text."""
    extra: int = _PER_MESSAGE
    """Tokens besides the text."""
    tool: str | None = None
    """The tool whose result it is."""
    _counted: int | None = None

    def tokens(self, model: str) -> int:
        if self._counted is None:
            self._counted = tokens.count(billed_text(self.message), model)
        return self._counted


def measure(message: Message, model: str, asked: Asker) -> Item:
    text = billed_text(message) if message.calls or message.reasoning else message.text
    item = Item(message, len(text) if text.isascii() else len(text.encode(errors="replace")))
    for attachment in message.attachments:
        item.extra += tokens.attachment_tokens(attachment, model)
    if message.call_id and (call := asked(message.call_id)):
        item.tool = call.tool
    return item


class Total(Struct, eq=False):
    """The sum of some items."""

    size: int = 0
    extra: int = _PER_PROMPT
    asks_cache: bool = False
    results: dict[str, int] = {}
    """The size of each tool's results."""

    def plus(self, items: Sequence[Item]) -> "Total":
        size, extra, cached, results = self.size, self.extra, self.asks_cache, self.results.copy()
        for item in items:
            size += item.size
            extra += item.extra
            cached |= item.message.asks_cache
            if item.tool is not None:
                results[item.tool] = results.get(item.tool, 0) + item.size
        return Total(size, extra, cached, results)


class ToolSchemas:
    """The tools that a model is shown."""

    def __init__(self, schemas: list[object], model: str) -> None:
        self.schemas = schemas
        self.item = measure(Message("system", as_text(schemas) if schemas else ""), model, _NOBODY)
        self.asks_cache = asks_cache(schemas)
        names = list(map(tool_name, schemas))
        self._names = frozenset(filter(None, names))
        self._complete = bool(names) and all(names)

    def mark_known(self, calls: Sequence[ToolCall]) -> None:
        """Where some schemas name no tool, any plausible name could be a real tool's."""
        for call in calls:
            call.known = call.name in self._names or (
                not self._complete and _TOOL_NAME.fullmatch(call.name) is not None
            )


_NOTHING = Total()
_NO_CHANGE = PromptChange(None, 0, (), None)


class Prompt(Struct, eq=False):
    model: str
    change: PromptChange
    tools: ToolSchemas
    total: Total
    extends: bool
    """It is the base, whole, and then perhaps more."""
    bound: int
    """Input tokens at most, without a tokenizer: no token is shorter than a byte."""
    _sources: list[Any]
    _items: list[Item]
    billed_before: int = 0
    """The base's tokens, if it builds on them and the provider reported them."""
    _guessed_before: int = 0
    """The same, if we counted them."""
    span_id: int | None = None
    """Set once it is sent."""
    billed: int = 0
    """Its tokens, once the provider has reported them."""
    guessed: int = 0
    """The same, if we counted them."""

    def message(self, at: int) -> Message:
        return self._items[at].message

    def estimate(self, *, high: bool) -> int:
        """Input tokens by count: the best guess, or one that errs `high`."""
        margin = tokens.margin(self.model) if high else 1.0
        if known := self.billed_before + round(self._guessed_before * margin):
            items = self._items[self.change.kept :]
        else:
            known, items = _PER_PROMPT, self._items.copy()
            if self.tools.schemas:
                items.append(self.tools.item)
                known += _TOOL_PREAMBLE if margin > 1 else 0
        if sum(item.size for item in items) > tokens.MOST_COUNTED:  # As one text, it is sampled.
            counted = tokens.count("".join(billed_text(item.message) for item in items), self.model)
        else:
            counted = sum(item.tokens(self.model) for item in items)
        return known + round(counted * margin) + sum(item.extra for item in items)

    def accounts_for(self, body_bytes: int) -> bool:
        """Whether it could fill a request's body of this size, once it is written as JSON."""
        size = self.total.size + self.tools.item.size + _BYTES_PER_EXTRA * self.total.extra
        return body_bytes <= size + size // 2 + 1024

    def carried(self, input_nanos: int) -> dict[str, int] | None:
        """Split the prompt's cost among the tools whose results fill it, by size."""
        total, shares = self.total, {}
        whole = total.size + total.extra * 4 + self.tools.item.size
        for tool, size in total.results.items():
            shares[tool] = input_nanos * size // whole
        return shares or None

    def _drop_edited(self, request: ModelRequest, kept: int) -> int:
        """Forget the messages that the program has written into, and say how many still lead.

        Reading all at each turn would grow with the run, so of a longer prompt we read the first.
        """
        for at in reversed(range(kept)) if kept == len(request.sources) else (0,):
            source, then = self._sources[at], self._items[at].message
            if getattr(source, "__dict__", {}).get("content") is then.text:
                continue
            now = request.convert(source)
            if now.text != then.text or now.attachments != then.attachments:
                self._sources[at], kept = object(), at
        return kept

    def _rearrange(
        self, request: ModelRequest, sources: list[Any], items: list[Item], asked: Asker
    ) -> tuple[list[Message], list[tuple[int, int, int]]]:
        """Complete `items`, and return the new messages and the stretches that we have already.

        Trimming, or a system prompt that changes, moves old messages without making them new.
        """
        old = self._sources
        places = dict(zip(map(id, old), range(len(old)), strict=True))
        added: list[Message] = []
        moved = []
        while (at := len(items)) < len(sources):
            unmoved = at < len(old) and same(old[at], sources[at])
            start = at if unmoved else places.get(id(sources[at]))
            if start is not None and (count := _common_prefix(old[start:], sources[at:])):
                moved.append((len(added), start, count))
                items += self._items[start : start + count]
            else:
                added.append(request.convert(sources[at]))
                items.append(measure(added[-1], request.model, asked))
        return added, moved


def read_prompt(request: ModelRequest, base: Prompt | None, asked: Asker = _NOBODY) -> Prompt:
    """Read what `request` adds to `base`, which counts only if it was sent."""
    model, schemas = request.model, list(request.tools)
    if base is None or base.span_id is None:
        base = Prompt(model, _NO_CHANGE, ToolSchemas(schemas, model), _NOTHING, False, 0, [], [])
    sources = list(request.sources)
    kept = _common_prefix(base._sources, sources)
    kept = kept and base._drop_edited(request, kept)
    items = base._items[:kept]

    extends = kept == len(base._sources)
    if extends:
        change = PromptChange(base.span_id, kept, added := [], None)
        for source in sources[kept:]:
            added.append(message := request.convert(source))
            items.append(measure(message, model, asked))
        total = base.total.plus(items[kept:])
    else:
        added, moved = base._rearrange(request, sources, items, asked)
        change, total = PromptChange(base.span_id, kept, added, None, moved), _NOTHING.plus(items)

    tools = base.tools if base.tools.schemas == schemas else ToolSchemas(schemas, model)
    if tools is not base.tools or base.span_id is None:
        change.tools, extends = schemas, extends and base.span_id is not None
        change.base_id = base.span_id if change.earlier else None

    bound = total.size + total.extra
    billed = guessed = 0
    if extends and tools is base.tools and model == base.model:
        billed, guessed = base.billed, base.guessed
    if billed:
        bound += billed - base.total.size - base.total.extra
    elif schemas:
        bound += tools.item.size + _TOOL_PREAMBLE
    return Prompt(model, change, tools, total, extends, bound, sources, items, billed, guessed)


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
