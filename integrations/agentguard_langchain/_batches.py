"""The items of `Runnable.batch`, which no event marks: they only queue for a pool's threads."""

import inspect
import threading

from agentguard.tracking.span import Frame

_ITEM = ("Runnable.batch.<locals>.invoke", "Runnable.batch_as_completed.<locals>.invoke")

_latest = threading.local()
"""A batch has a pool of its own, so this ends with it."""


def parent_in_batch(parent: Frame) -> Frame:
    """`parent` or, in an item of a batch that it began, a stand-in on that item's own path."""
    item = inspect.currentframe()
    while item is not None and item.f_code.co_qualname not in _ITEM:
        item = item.f_back
    if item is None:
        return parent
    if getattr(_latest, "key", None) != (item, parent):
        pool = threading.current_thread().name.rpartition("_")[0]
        start = parent.start_of(pool)
        _latest.key, _latest.frame = (item, parent), Frame(parent, None, "item")
        _latest.frame.fan_out(start)
        _latest.frame.close()
    stand_in: Frame = _latest.frame
    return stand_in
