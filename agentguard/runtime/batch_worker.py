"""Work that is done off the agent's path, in batches."""

import math
import threading
import time
from collections.abc import Callable
from weakref import WeakSet

from agentguard.runtime import faults, shutdown
from agentguard.runtime.state import after_fork, on_event_loop

_IDLE_SECONDS = 30.0
_PROMPT_SECONDS = 0.5  # Workers with a longer delay poll or tidy, and hold nothing of a run.


class BatchWorker:
    """Calls `drain` on a daemon thread, within `delay` seconds of a `wake`, and at exit.

    The owner keeps its own queue. In a forked child, `reset` must empty it: the parent sends
    what was queued. The thread starts on first need and leaves when idle.
    """

    def __init__(
        self, name: str, drain: Callable[[], None], *, delay: float, reset: Callable[[], None]
    ) -> None:
        self._name = name
        self._drain = drain
        self._delay = delay
        self._reset = reset
        self._start_afresh()
        _workers.add(self)
        shutdown.before_exit(_hurry_all)

    def _start_afresh(self) -> None:
        self._due = False
        self._running = self._has_thread = self._draining = False
        # Reentrant, since a signal handler or a finalizer may interrupt the holder. A `SimpleQueue`
        # is cheaper, but would block every greenlet of a process that gevent patches later.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)  # Ctrl-C can interrupt its own `with`.
        self._waiters: list[threading.Event] = []
        self._awaited: threading.Event | None = None

    def wake(self) -> None:
        """Say that something was queued."""
        if self._due:
            return
        stopped = False
        try:
            with self._lock:
                self._due = True
                stopped, self._running = not self._running, True
                if not self._delay:  # Otherwise its next look finds it, at no cost to this thread.
                    self._changed.notify()
            if stopped:  # Outside the lock, which under gevent the new thread would also own.
                self._start()
        except BaseException:
            if stopped:  # Ctrl-C may have come before the thread began. A second one just leaves.
                self._start()
            raise

    def _start(self) -> None:
        shutdown.before_exit(_hurry_all)
        try:
            threading.Thread(target=self._run, name=self._name, daemon=True).start()
        except RuntimeError:  # At interpreter exit, or at the host's limit on threads.
            with self._lock:
                self._due = self._running = False
                while self._waiters:
                    self._waiters.pop().set()
            faults.lost("no_thread", f"could not start the thread {self._name}.")

    def hurry(self) -> threading.Event:
        """Drain now. The event is set once all that was queued before this call is drained."""
        drained = threading.Event()
        with self._lock:
            if self._running:
                self._waiters.append(drained)
                self._changed.notify()
            else:
                drained.set()
        return drained

    def flush(self, timeout: float | None) -> bool:
        """Wait for the drain that is due or under way, if there is one."""
        return not (self._due or self._draining) or self.hurry().wait(timeout)

    def _run(self) -> None:
        with self._lock:
            if self._has_thread:
                return
            self._has_thread = True
        while True:
            with self._lock:
                if not self._wait_for_work():
                    self._running = self._has_thread = False
                    return
                self._draining = True
                self._due = False
                waiters, self._waiters = self._waiters, []
            try:
                self._drain()
            except Exception as error:
                faults.bug(self._name, error)
            self._draining = False
            for drained in waiters:
                drained.set()

    def _wait_for_work(self) -> bool:
        """Look every `delay` seconds, and say whether any came before `_IDLE_SECONDS` passed."""
        pause = self._delay or _IDLE_SECONDS
        for _ in range(math.ceil(_IDLE_SECONDS / pause)):
            self._changed.wait_for(lambda: self._waiters or (self._due and not self._delay), pause)
            if self._waiters or self._due:
                return True
        return False


_workers: WeakSet[BatchWorker] = WeakSet()


def _hurry_all() -> list[threading.Event]:
    return [worker.hurry() for worker in list(_workers)]


def drain_if_expendable() -> None:
    """Call it as a run ends. A pool's worker may be killed as soon as it returns its result.

    A drain that is still not over since the last time is not waited for again.
    """
    if not shutdown.in_pool_worker() or on_event_loop():
        return
    deadline, drains = time.monotonic() + shutdown.GRACE_SECONDS, []
    for worker in list(_workers):
        is_stuck = worker._awaited is not None and not worker._awaited.is_set()
        if worker._delay <= _PROMPT_SECONDS and not is_stuck:
            worker._awaited = worker.hurry()
            drains.append(worker._awaited)
    for drained in drains:
        drained.wait(max(0.0, deadline - time.monotonic()))


def _reset_all() -> None:
    for worker in list(_workers):
        worker._start_afresh()
        worker._reset()


after_fork(_reset_all)
