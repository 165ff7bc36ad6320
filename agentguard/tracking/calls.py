"""What model calls and tool calls share: they are admitted, and money is held, before they run."""

from collections.abc import Callable

from agentguard.cost.reservations import Hold
from agentguard.engine.spans import Span
from agentguard.engine.trips import CircuitBreakerException
from agentguard.runtime import faults
from agentguard.tracking.continuation import Clue
from agentguard.tracking.frames import TRIPS, Frame
from agentguard.tracking.lanes import Ruling
from agentguard.tracking.run import Run


class Call(Frame):
    __slots__ = ("_hold", "_may_exit", "_step")

    def _start(self, clue: Callable[[], Clue], *, may_exit: bool) -> None:
        self._hold: Hold | None = None
        self._step: int | None = None
        self._may_exit = may_exit
        run = self.attach(None if self.tree.run else clue())
        with run.lock:
            self._enter(run)
        self.run = run
        try:
            self._begin(run)
        except TRIPS as trip:
            self.close(trip)  # No framework reports the end of a call that never began.
            raise
        except Exception as error:
            faults.bug(type(self).__name__, error)
            self._release()
            super()._end(None, "abandoned")

    def _begin(self, run: Run) -> None:
        raise NotImplementedError

    def _reserve(self, run: Run) -> None:
        raise NotImplementedError

    def _readmit(self) -> None:
        run = self.run
        assert run is not None
        try:
            self._release()
            run.admit(self._step, may_exit=False)
            self._reserve(run)
        except CircuitBreakerException as trip:
            self.close(trip)
            raise

    def _next_step(self) -> int:
        """Calls that overlap share a step."""
        return max(self.path.finished, self.tree.steps_found) + 1

    def _release(self) -> None:
        if self._hold is not None:
            self._hold.settle(0)  # Nothing, if it is settled already.
            self._hold = None

    def _open_span(self, run: Run) -> Span:
        assert self.kind is not None
        span = self.span = run.open_span(self.span, self.kind, self.name, self.started_ns)
        if self._step is not None:
            span.step = self._step
            run.record.steps = max(run.record.steps, self._step)
        return span


def enforce(run: Run, rulings: list[Ruling]) -> None:
    for policy, verdict in rulings:
        run.judge(policy, verdict)
