"""What model calls and tool calls share: they are admitted, and money is held, before they run."""

from agentguard.engine.records import Kind
from agentguard.engine.trips import TRIPS, CircuitBreakerException
from agentguard.runtime import faults
from agentguard.tracking.agents import Seat
from agentguard.tracking.invocation import Nest
from agentguard.tracking.run import Run
from agentguard.tracking.span import Frame


class Call(Frame, kw_only=True):
    may_exit: bool = True
    """Pass False where a `BaseException` could hang the framework."""
    _step: int | None = None

    def _fail_to_start(self, error: BaseException) -> None:
        """No framework reports the end of a call that never began."""
        if isinstance(error, TRIPS):
            self.close(error)
            raise error
        if not isinstance(error, Exception):
            raise error
        faults.bug(type(self).__name__, error)
        self._release()
        self.entry = False  # Our own fault must not raise.
        self.close(outcome="abandoned")

    def _build_nest(self, outer: Nest, kind: Kind) -> Nest:
        return Nest(outer.run, self.span or outer.span, Seat() if kind == "tool" else self.seat)

    def _reserve(self, run: Run) -> None:
        raise NotImplementedError

    def _release(self) -> None:
        """Give back what `_reserve` holds."""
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
