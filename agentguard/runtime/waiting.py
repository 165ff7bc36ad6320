"""Waiting, and doing slow things, without harming the host's event loop or its time-outs."""

import _thread
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

from agentguard.runtime.state import after_fork, on_event_loop

T = TypeVar("T")


def thread_or_task() -> object:
    """The current task or, outside one, the current thread."""
    return (on_event_loop() and sys.modules["asyncio"].current_task()) or threading.current_thread()


def sleep(seconds: float) -> None:
    """Whatever interrupts this is the host's."""
    time.sleep(seconds)


def is_from_host(error: BaseException) -> bool:
    """Whether the host raised `error` in the midst of our code, as a job's time limit does."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    functions = [each.func if isinstance(each, partial) else each for each in handlers]
    codes = {getattr(function, "__code__", None) for function in (*functions, sleep)}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


@cache
def _pool() -> ThreadPoolExecutor:
    # Not the loop's own executor, which the host's tools may have filled.
    return ThreadPoolExecutor(4, "agentguard-io")


after_fork(_pool.cache_clear)


def in_thread(work: Callable[[], T]) -> Future[T]:
    return _pool().submit(work)


def apart(work: Callable[[], object]) -> None:
    """Do brief work for a caller that may be a finalizer, which can interrupt a lock's holder.

    Another thread does it. If it needs such a lock, it is left to finish when that is free.
    """

    def work_and_say() -> None:
        try:
            work()
        finally:
            done.release()

    done = _thread.allocate_lock()  # `threading` takes locks of its own to start a thread.
    done.acquire()
    if not sys.is_finalizing():
        _thread.start_new_thread(work_and_say, ())
        done.acquire(timeout=1)


def off_loop(work: Callable[[], T]) -> T:
    """Do brief I/O for a caller that cannot await. Some servers forbid it on the loop's thread."""
    return in_thread(work).result() if on_event_loop() else work()
