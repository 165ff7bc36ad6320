"""What belongs to one process, and must begin afresh in a child that is forked from it.

A forked child inherits locks and queues, but not the threads that hold and serve them.
"""

import os
import sys
import threading
from collections.abc import Callable
from operator import attrgetter
from typing import Any

generation = 0
"""Goes up in each forked child, so an object that noted it can tell that it was inherited."""

_resets: list[Callable[[], object]] = []


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in every forked child. It is held for good, so register it once."""
    _resets.append(reset)


class ProcessLock:
    """A reentrant lock for a module's state, which a forked child always finds free."""

    def __init__(self) -> None:
        self._renew()
        after_fork(self._renew)

    def _renew(self) -> None:
        self._lock = threading.RLock()

    # The lock's own methods: Ctrl-C could interrupt one of ours, and leave the lock taken.
    __enter__: Any = property(attrgetter("_lock.__enter__"))
    __exit__: Any = property(attrgetter("_lock.__exit__"))


def on_event_loop() -> bool:
    """Whether this thread runs an event loop, which must never be kept waiting."""
    asyncio = sys.modules.get("asyncio")  # If it was never imported, no loop is running.
    return asyncio is not None and asyncio._get_running_loop() is not None


def _begin_child() -> None:
    global generation
    generation += 1
    for reset in _resets:
        reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_begin_child)
