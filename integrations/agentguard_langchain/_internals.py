"""All that we use of LangChain beyond its public API.

No event marks the items of `Runnable.batch`: they only queue for a pool's threads. So the stack
tells which item is running, or an item that waited for a thread would count as a later step. It
also holds what an event leaves out: the graph that is starting, and the events still to be sent.
"""

import inspect
import threading
from collections.abc import Container
from types import FrameType

from agentguard import Guard
from agentguard.adapter import (
    Span,
    start_span,
)

_ITEM = ("Runnable.batch.<locals>.invoke", "Runnable.batch_as_completed.<locals>.invoke")

_GRAPH_START = ("Pregel.stream", "Pregel.astream")
_ASYNC_START = ("AsyncCallbackManager.on_chat_model_start", "AsyncCallbackManager.on_llm_start")
_SENDING = ("agentguard", "langchain_core.callbacks")

_latest = threading.local()
"""A batch has a pool of its own, so this ends with it."""


def parent_in_batch(parent: Span) -> Span:
    """`parent` or, in an item of a batch that it began, a stand-in on that item's own path."""
    item = inspect.currentframe()
    while item is not None and item.f_code.co_qualname not in _ITEM:
        item = item.f_back
    if item is None:
        return parent
    if getattr(_latest, "key", None) != (item, parent):
        pool = threading.current_thread().name.rpartition("_")[0]
        start = parent.start_of(pool)
        _latest.key, _latest.span = (item, parent), start_span(parent, None, "item", None)
        _latest.span.fan_out(start)
        _latest.span.close()
    stand_in: Span = _latest.span
    return stand_in


def _sender(functions: Container[str]) -> FrameType | None:
    """The frame that is sending the present event, if it is of one of these functions."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_qualname not in functions:
        is_passing_on = frame.f_globals.get("__name__", "").startswith(_SENDING)
        frame = frame.f_back if is_passing_on else None
    return frame


def guard_of_starting_graph() -> Guard | None:
    """A middleware hears nothing until its first hook, and by then other middleware may spend."""
    frame = _sender(_GRAPH_START)
    channel = frame and frame.f_locals["self"].channels.get("agentguard")
    return getattr(channel, "agentguard", None)


def close_unsent_events() -> None:
    """An async start makes a coroutine for each handler, and drops the rest if one raises."""
    if frame := _sender(_ASYNC_START):
        seen = frame.f_locals
        for event in (*seen.get("inline_tasks", ()), *seen.get("non_inline_tasks", ())):
            if inspect.getcoroutinestate(event) == inspect.CORO_CREATED:
                event.close()
