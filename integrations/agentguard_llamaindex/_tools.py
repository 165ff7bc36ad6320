"""Calls of a tool, by an agent or by the user's own code."""

from collections.abc import Sequence
from contextvars import ContextVar
from inspect import BoundArguments
from typing import Any

from agentguard import CircuitBreakerException
from agentguard.adapter import (
    Outcome,
    ToolCall,
    ToolSpan,
    start_tool,
)
from agentguard_llamaindex import _internals, _translate
from agentguard_llamaindex._nodes import Node, here, locate

_expected: ContextVar[list[ToolCall] | None] = ContextVar("agentguard_calls", default=None)


class Tool(Node):
    span: ToolSpan | None
    may_exit = True
    refusal: CircuitBreakerException | None = None
    """Raised in place of the tool's body."""

    def __init__(self, span_id: str, above: Node | None, name: str) -> None:
        super().__init__(span_id, above)
        self.name = name
        self.methods: set[tuple[int, str]] = set()
        """Those that the call has passed through, as from `__call__` to `call`."""

    def exit(self, result: Any) -> None:
        error = getattr(result, "exception", None) if getattr(result, "is_error", False) else None
        if error is None and self.span is not None:
            failed = bool(getattr(result, "is_error", False))
            self.span.finish(_translate.tool_result(result), failed=failed)
        self.close(error)

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        waits = type(error).__name__ == "WaitingForEvent"
        super().close(error, "interrupted" if waits else outcome)


def expect(calls: Sequence[ToolCall]) -> None:
    """A tool is called without its call's id, perhaps in another task, which inherits this."""
    if calls or _expected.get():
        _expected.set(list(calls))


def _claim(name: str, args: object) -> str | None:
    calls = _expected.get() or []
    named = [call for call in calls if call.name == name]
    if not named:
        return None
    call = next((call for call in named if call.args == args), named[0])
    calls.remove(call)
    return call.id


def _arguments(tool: Any, args: BoundArguments) -> object:
    context = getattr(tool, "ctx_param_name", None)
    named = {name: value for name, value in args.kwargs.items() if name != context}
    return [*args.args, named] if args.args else named


def open_call(span_id: str, tool: Any, args: BoundArguments) -> Node | None:
    name, method = tool.metadata.name or type(tool).__name__, _internals.method_of(span_id)
    outer = here.get()
    if isinstance(outer, Tool) and outer.is_open:
        if outer.refusal is not None:
            raise outer.refusal
        if outer.name == name and (id(tool), method) not in outer.methods:
            outer.methods.add((id(tool), method))
            return None
    place = locate()
    parent, above = place.parent, place.node
    # A program's "tool" only builds the object; a LangChain tool may be this one, converted.
    converted = above is None and parent and (parent.kind, parent.name) == ("tool", name)
    if not place.guarded or converted or (above is not None and above.structured):
        return None
    node, given = Tool(span_id, above, name), _arguments(tool, args)
    node.methods.add((id(tool), method))
    node.span = start_tool(
        parent,
        place.guard,
        ToolCall(_claim(name, given) or "", name, given),
        entry=place.entry,
        may_exit=place.may_exit,
    )
    place.admit(node.span)
    return node
