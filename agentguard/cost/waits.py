"""How long a call that was refused goes on asking for money that others may give back."""

import time
from collections import Counter
from collections.abc import Hashable
from typing import Protocol

from agentguard.cost.refusals import Refusal
from agentguard.runtime.state import ProcessLock, after_fork

WAIT_SECONDS = 30.0
"""How long a call waits for reservations, unless it can see that they are about to be settled."""
_BUDGET_PATIENCE = 10
"""A request waits this many times longer for a budget, which other runs' long calls may hold."""

_lock = ProcessLock()
_waiting: Counter[Hashable] = Counter()
"""How many calls of this process wait for each cap or budget."""

after_fork(_waiting.clear)


class Holdings(Protocol):
    spent: int

    def held_by(self, holder: object) -> int: ...
    def has_call_in_flight(self) -> bool: ...


class Wait:
    """One call's wait. Its caller does the sleeping, and must `end` it."""

    def __init__(self, run: Holdings, holder: object, *, is_request: bool = False) -> None:
        """`holder` is the call's thread or task. `is_request` marks one at the HTTP client."""
        self._run, self._holder, self._is_request = run, holder, is_request
        self._since: float | None = None
        self._spent = run.spent
        self._pause = 0.002
        self._queue: Hashable = None

    def is_useful(self, refusal: Refusal) -> bool:
        """What the caller itself holds cannot be given back while it waits."""
        return refusal.stalled or self._run.held_by(self._holder) <= refusal.room

    def others(self, refusal: Refusal) -> int:
        """How many other calls wait for the same money."""
        queue = self._queue_of(refusal)
        return _waiting[queue] - (queue == self._queue)

    def pause(self, refusal: Refusal) -> float | None:
        """The seconds until the next try, or None to give up."""
        now = time.monotonic()
        run = self._run
        if self._since is None or run.spent != self._spent or run.has_call_in_flight():
            self._since, self._spent = now, run.spent
        patient = self._is_request and refusal.verdict.reason == "budget"
        longest = WAIT_SECONDS * (_BUDGET_PATIENCE if patient else 1)
        if not self.is_useful(refusal) or now - self._since > longest:
            return None
        self._move_to(self._queue_of(refusal))
        self._pause = min(self._pause * 1.5, 0.1)
        return self._pause

    def end(self) -> None:
        self._move_to(None)

    def _queue_of(self, refusal: Refusal) -> Hashable:
        return refusal.verdict.incident or id(self._run)

    def _move_to(self, queue: Hashable) -> None:
        if queue != self._queue:
            with _lock:
                if self._queue is not None:
                    _waiting[self._queue] -= 1
                    if _waiting[self._queue] <= 0:
                        del _waiting[self._queue]
                if queue is not None:
                    _waiting[queue] += 1
                self._queue = queue
