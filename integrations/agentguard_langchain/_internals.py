"""All that we use of LangChain beyond its public API.

No event marks the items of `Runnable.batch`: they only queue for a pool's threads. So the stack
tells which item is running, or an item that waited for a thread would count as a later step.
"""

import inspect
import threading

from agentguard.adapter import (
    Span,
    start_span,
)

_ITEM = ("Runnable.batch.<locals>.invoke", "Runnable.batch_as_completed.<locals>.invoke")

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
