"""The sizes of a prompt's parts, each worked out once."""

import re
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from agentguard.cost import tokens
from agentguard.engine.messages import Message, tool_name
from agentguard.providers.requests import as_text, asks_cache, billed_text

# What providers wrap around the text, in tokens.
_PER_MESSAGE = 4
PER_PROMPT = 3
TOOL_PREAMBLE = 600  # Anthropic adds a system prompt of up to this size when tools are offered.

_TOOL_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}")


class _Asked(Protocol):
    tool: str


Asker = Callable[[str], _Asked | None]
"""Finds the proposed call that has an id."""

NOBODY: Asker = dict[str, _Asked]().get


class Item(Struct, eq=False):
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
    text = billed_text(message) if message.calls else message.text
    item = Item(message, len(text) if text.isascii() else len(text.encode(errors="replace")))
    for attachment in message.attachments:
        item.extra += tokens.attachment_tokens(attachment, model)
    if message.call_id and (call := asked(message.call_id)):
        item.tool = call.tool
    return item


class Total(Struct, eq=False, gc=False):
    """The sum of some items."""

    size: int = 0
    extra: int = PER_PROMPT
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


class Offer:
    """The tools that a model is shown."""

    __slots__ = ("_complete", "asks_cache", "item", "names", "schemas")

    def __init__(self, schemas: list[object], model: str) -> None:
        self.schemas = schemas
        self.item = measure(Message("system", as_text(schemas) if schemas else ""), model, NOBODY)
        self.asks_cache = asks_cache(schemas)
        names = list(map(tool_name, schemas))
        self.names = frozenset(filter(None, names))
        self._complete = bool(names) and all(names)

    def may_hide(self, name: str) -> bool:
        """Whether `name`, which is not among `names`, could still be a real tool's."""
        return not self._complete and _TOOL_NAME.fullmatch(name) is not None
