"""The dispatcher's spans that matter to us, and where a new one belongs.

No table holds them: a node lives in the context of the code that runs inside it, so a run that is
dropped takes its nodes with it.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from itertools import count
from typing import NamedTuple
from weakref import WeakValueDictionary

from agentguard import Guard
from agentguard.adapter import (
    Kind,
    Outcome,
    Span,
    add_guard,
    current,
    global_guard,
    start_span,
)
from agentguard_llamaindex import _internals
from agentguard_llamaindex._handler import guards_of

here: ContextVar["Node | None"] = ContextVar("agentguard_llamaindex", default=None)

_order = count()


class Node:
    """One without a span is dormant: no Guard covers it, until a guarded LLM is called inside."""

    span: Span | None = None
    is_open = True
    structured = False
    """What happens inside asks for structured output."""
    may_exit = False
    """A `BaseException` raised inside cannot hang anything."""

    def __init__(self, span_id: str, above: "Node | None") -> None:
        self.span_id = span_id
        self.above = above
        self.outer = here.get()
        """What `here` goes back to."""
        self.order = next(_order)

    def wake(self, guard: Guard) -> Span | None:
        return self.span

    def parent_of_child(self, span: Span) -> Span:
        """Where work that starts directly inside belongs. `span` is this node's."""
        return span

    def exit(self, result: object) -> None:
        """The span has returned."""
        self.close()

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        self.is_open = False
        try:
            if self.span is not None:
                self.span.close(error, outcome)
        finally:
            if self.above is not None:
                self.above.child_closed()

    def child_closed(self) -> None:
        pass


class Group(Node):
    """Work that holds calls: a workflow or an engine. It may be dormant."""

    def __init__(self, span_id: str, place: "Place", name: str, kind: Kind | None) -> None:
        super().__init__(span_id, place.node)
        self._name, self._kind = name, kind
        # A workflow and a streaming chat engine work in a task or thread that catches `Exception`.
        self.may_exit = place.may_exit and kind != "agent" and "stream_chat-" not in span_id
        if place.guarded:
            self._open(place.parent, place.guard)
            place.admit(self.span)

    def _open(self, parent: Span | None, guard: Guard | None) -> None:
        entry = self._kind is not None
        self.span = start_span(parent, guard, self._name, self._kind, entry=entry)

    def wake(self, guard: Guard) -> Span | None:
        if self.span is None:
            self._open(self.above.wake(guard) if self.above else None, guard)
        return self.span


class Ticket(str):
    """The event id of a stream, which ties the call's life to its generator's.

    If the collector takes the generator, it first clears the weak references to this. So nothing
    of ours runs in a finalizer, where it could interrupt the holder of a lock.
    """

    node: Node | None = None


streams: WeakValueDictionary[str, Ticket] = WeakValueDictionary()
"""The open streams, by span id."""


def innermost() -> Node | None:
    node = here.get()
    while node is not None and not node.is_open:
        node = node.outer
    if streams:
        ticket = _internals.stream_being_pulled()
        pulled = ticket.node if isinstance(ticket, Ticket) else None
        if pulled is not None and not _began_inside(node, pulled):
            return pulled
    return node


def _began_inside(node: Node | None, outer: Node) -> bool:
    while node is not None and node is not outer:
        node = node.above
    return node is outer


def current_span() -> Span | None:
    node = innermost()
    return node.span if node else None


class Place(NamedTuple):
    parent: Span | None
    node: Node | None
    """None where the parent is not ours: a scope, a LangChain tool, or nothing."""
    guards: Sequence[Guard]

    @property
    def guarded(self) -> bool:
        return self.parent is not None or bool(self.guards)

    @property
    def guard(self) -> Guard | None:
        return self.guards[0] if self.guards else None

    @property
    def may_exit(self) -> bool:
        return self.node is None or self.node.may_exit

    @property
    def entry(self) -> bool:
        """A tool's body is the user's code, which may call from many threads or tasks at once."""
        return self.node is None or (self.parent is not None and self.parent.kind == "tool")

    def admit(self, span: Span | None) -> None:
        """Put a span that was started with the first Guard under the others."""
        if span is not None:
            for guard in self.guards[1:]:
                add_guard(span, guard)


def locate(*components: object) -> Place:
    """Where a span that starts now belongs, and the Guards that `components` bring to it."""
    node, parent, guards = innermost(), current(), guards_of(*components)
    if parent is not None:
        node = node if node and node.span is parent else None
    else:
        guards = guards or list(filter(None, [global_guard()]))
        parent = node.wake(guards[0]) if node and guards else None
    return Place(node.parent_of_child(parent) if node and parent else parent, node, guards)
