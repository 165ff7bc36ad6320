"""What the frames of one root invocation share, and how it joins and leaves its run."""

from collections.abc import Mapping

from msgspec import Struct

from agentguard.engine.records import SpanRecord
from agentguard.runtime.state import after_fork
from agentguard.tracking.agents import Seat
from agentguard.tracking.continuation import Clue, callers, continuations
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run
from agentguard.tracking.steps import Path


class _Process:
    __slots__ = ("is_parent",)

    def __init__(self) -> None:
        self.is_parent = False
        """We are in a child that was forked from it."""


_process = _Process()


def _disown_inherited_trees() -> None:
    global _process
    _process.is_parent = True
    _process = _Process()


after_fork(_disown_inherited_trees)


class Nest(Struct, eq=False):
    """Where the frames directly inside one belong."""

    run: Run
    span: SpanRecord | None
    """The parent of their spans."""
    seat: Seat
    """Where they take their turns, unless they have a seat of their own."""


class Tree:
    """Set `run` early to resume that run."""

    __slots__ = (
        "_clue",
        "_nest",
        "_spans_found",
        "_workers",
        "clock",
        "path",
        "policies",
        "process",
        "replies",
        "run",
        "steps_found",
    )

    def __init__(self, policies: tuple[Policy, ...]) -> None:
        self.policies = policies
        self.clock = policies[0].clock
        self.process = _process
        self.path = Path()
        self.replies = 0
        self.steps_found = 0
        self.run: Run | None = None
        self._nest: Nest | None = None
        self._workers = callers()
        self._spans_found: int | None = None
        self._clue: Clue | None = None
        """Set if a later call with no parent may continue the run."""

    def join(self, policy: Policy | None) -> bool:
        """Say whether `policy` is new here."""
        if policy is None or policy in self.policies:
            return False
        self.policies += (policy,)
        if self.run is not None:
            self.run.join(policy)
        return True

    def enter(self, clue: Clue | None, name: str, labels: Mapping[str, str], now_ns: int) -> Nest:
        """Join the run that this invocation continues, or else a new one."""
        with continuations.lock:  # Parallel branches may race to be the first call.
            run = self.run = self.run or self._find_run(clue, name, labels, now_ns)
        with run.lock:
            if self._nest is None:
                for policy in self.policies:
                    run.join(policy)
                run.enter()
                self.path.outer, self.steps_found = run.path, run.path.finished
                self._nest = Nest(run, None, run.lanes.main)
            return self._nest

    def _find_run(
        self, clue: Clue | None, name: str, labels: Mapping[str, str], now_ns: int
    ) -> Run:
        policy = self.policies[0]
        found = continuations.find(clue, self._workers, policy, now_ns) if clue else None
        if found is None or found.latch is None:
            self._clue, self._spans_found = clue, len(found.record.spans) if found else None
        return found or Run(policy, name, labels, now_ns)

    def part_from(self, run: Run, *, for_good: bool) -> None:
        """The root has ended. `for_good` marks an agent that cannot be resumed."""
        # A refusal does not extend the time in which the run can be continued.
        if self._clue is not None and len(run.record.spans) != self._spans_found:
            # One that held a whole conversation is an agent: running it again is a new run.
            clue = self._clue if self.replies < 2 else self._clue._replace(identity=object())
            continuations.park(run, clue, self._workers[0])
        elif for_good:
            with run.lock:
                run.lanes.release()
        self._clue, self._workers = None, ()
