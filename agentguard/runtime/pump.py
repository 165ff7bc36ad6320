"""Work that is done off the agent's path, in batches."""

import threading
from collections import deque
from collections.abc import Callable
from weakref import WeakSet

from agentguard.runtime import faults, shutdown
from agentguard.runtime.forks import after_fork

_IDLE_SECONDS = 30.0


class Pump:
    """Calls `drain` on a daemon thread, `delay` seconds after a `wake`, and when the process ends.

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
        _pumps.add(self)
        shutdown.before_exit(_hurry_all)

    def _start_afresh(self) -> None:
        self._due = False
        self._running = False
        # Reentrant, since a signal handler or a finalizer may interrupt the holder.
        self._changed = threading.Condition(threading.RLock())
        self._waiters: deque[threading.Event] = deque()

    def wake(self) -> None:
        """Say that something was queued. Costs one attribute read while a drain is due."""
        if self._due:
            return
        with self._changed:
            self._due = True
            if self._running:
                self._changed.notify()
                return
            shutdown.before_exit(_hurry_all)
            try:
                threading.Thread(target=self._run, name=self._name, daemon=True).start()
                self._running = True
            except RuntimeError:  # At interpreter exit, or at the host's limit on threads.
                self._due = False
                faults.lost("no_thread", f"could not start the thread {self._name}.")

    def hurry(self) -> threading.Event:
        """Drain now. The event is set once all that was queued before this call is drained."""
        drained = threading.Event()
        with self._changed:
            if self._running:
                self._waiters.append(drained)
                self._due = True
                self._changed.notify()
            else:
                drained.set()
        return drained

    def flush(self, timeout: float | None) -> bool:
        return self.hurry().wait(timeout)

    def _run(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._due, _IDLE_SECONDS):
                    self._running = False
                    return
                self._changed.wait_for(lambda: self._waiters, self._delay)
                self._due = False
                waiters, self._waiters = self._waiters, deque()
            try:
                self._drain()
            except Exception as error:
                faults.bug(self._name, error)
            for drained in waiters:
                drained.set()


_pumps: WeakSet[Pump] = WeakSet()


def _hurry_all() -> list[threading.Event]:
    return [pump.hurry() for pump in list(_pumps)]


def _reset_all() -> None:
    for pump in list(_pumps):
        pump._start_afresh()
        pump._reset()


after_fork(_reset_all)
