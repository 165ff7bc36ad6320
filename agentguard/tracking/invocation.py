"""One call into a run from outside it, such as `agent.invoke`: what its spans share.

Most runs have one invocation. A hand-written loop or a resumed graph has several.
"""

from collections.abc import Mapping

from msgspec import Struct, field

from agentguard.runtime import state
from agentguard.tracking.continuation import Clue, continuations
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Path, Run


class Invocation(Struct, eq=False):
    """It is tied to a run when its first call starts. Set `run` before that to resume one."""

    callers: tuple[object, ...]
    """The threads or tasks whose last run it may continue."""
    policies: tuple[Policy, ...] = ()
    run: Run | None = None
    path: Path = field(default_factory=Path)
    watches_http: bool = False
    replies: int = 0
    steps_found: int = 0
    """The steps that the run had taken before."""
    _generation: int = field(default_factory=lambda: state.generation)
    _entered: bool = False
    _spans_found: int | None = None
    _clue: Clue | None = None
    """Set if a later call with no parent may continue the run."""

    @property
    def is_inherited(self) -> bool:
        """It belongs to the process that this one was forked from."""
        return self._generation != state.generation

    def add_policy(self, policy: Policy | None) -> bool:
        """Say whether `policy` is new here."""
        if policy is None or policy in self.policies:
            return False
        self.policies += (policy,)
        self.watches_http |= policy.settings.watch_http
        if self.run is not None:
            self.run.add_policy(policy)
        return True

    def enter(self, clue: Clue | None, name: str, labels: Mapping[str, str], now_ns: int) -> Run:
        """Join the run that this invocation continues, or else a new one."""
        with continuations.lock:  # Parallel branches may race to be the first call.
            run = self.run = self.run or self._find_run(clue, name, labels, now_ns)
        with run.lock:
            if not self._entered:
                self._entered = True
                for policy in self.policies:
                    run.add_policy(policy)
                run.enter()
                self.path.outer, self.steps_found = run.path, run.path.finished
        return run

    def _find_run(
        self, clue: Clue | None, name: str, labels: Mapping[str, str], now_ns: int
    ) -> Run:
        policy = self.policies[0]
        found = continuations.find(clue, self.callers, policy, now_ns) if clue else None
        if found is None or found.trip is None:
            self._clue, self._spans_found = clue, len(found.record.spans) if found else None
        return found or Run(name, labels, now_ns, policy.clock)

    def leave(self, run: Run, *, for_good: bool) -> None:
        """The root span has ended. `for_good` marks an agent that cannot be resumed."""
        # A refusal does not extend the time in which the run can be continued.
        if self._clue is not None and len(run.record.spans) != self._spans_found:
            # One that held a whole conversation is an agent: running it again is a new run.
            clue = self._clue if self.replies < 2 else self._clue._replace(identity=object())
            continuations.keep(run, clue, self.callers[0])
        elif for_good:
            with run.lock:
                run.agents.release()
        self._clue, self.callers = None, ()
