"""All the rules on turns, for one agent. Live runs and replays of stored ones both come here."""

from agentguard.engine.breakers.cycle import Cycle
from agentguard.engine.breakers.error_streak import ErrorStreak
from agentguard.engine.breakers.history import History
from agentguard.engine.breakers.no_progress import NoProgress
from agentguard.engine.breakers.repeat import Repeat
from agentguard.engine.breakers.same_reply import SameReply
from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn


class Panel:
    """A turn stays open until the next one begins, since its results may come late or twice."""

    def __init__(self, limits: LoopLimits) -> None:
        self._limits = limits
        self._clear()

    def _clear(self) -> None:
        self._open: Turn | None = None
        self._history = history = History(self._limits)
        self._repeat = Repeat(history)
        self._cycle = Cycle(history)
        self._errors = ErrorStreak(history)
        self._progress = NoProgress(history)
        self._replies = SameReply(self._limits)

    def review(self) -> Verdict | None:
        """Whether what has happened so far forbids another step."""
        return self._errors.review(self._open) if self._open else self._replies.review()

    def propose(self, turn: Turn) -> Verdict | None:
        """Whether the calls of `turn` must not run."""
        if turn.fresh:
            self._clear()
        if self._open:
            self._settle(self._open)
        self._replies.add(turn)
        # A reply without calls neither breaks nor extends a loop of calls.
        self._open = turn if turn.actions else None
        if not turn.actions:
            return None
        self._history.add(turn)
        return (
            self._repeat.propose(turn) or self._cycle.propose(turn) or self._progress.propose(turn)
        )

    def _settle(self, turn: Turn) -> None:
        self._errors.settle(turn)
        self._progress.settle(turn)
        if self._history.settle(turn):
            self._repeat.poll_moved()
