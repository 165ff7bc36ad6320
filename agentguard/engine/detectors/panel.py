"""All the rules on turns, for one agent. Live runs and replays of stored ones both come here."""

from agentguard.engine.detectors.cycle import Cycle
from agentguard.engine.detectors.error_streak import ErrorStreak
from agentguard.engine.detectors.history import History
from agentguard.engine.detectors.no_progress import NoProgress
from agentguard.engine.detectors.repeat import Repeat
from agentguard.engine.detectors.same_reply import SameReply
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
        if self._open is None:
            return self._replies.review()
        return None if self._open.worked() else self._errors.review(self._open)

    def propose(self, turn: Turn) -> Verdict | None:
        """Whether the calls of `turn` must not run."""
        if turn.fresh:
            self._clear()
        last = self._open
        if last is not None:
            failed = not last.worked()
            self._errors.settle(last, failed)
            self._progress.settle(last, failed)
            if self._limits.tools and self._history.settle(last):
                self._repeat.poll_moved()
        if last is None or not turn.actions:
            self._replies.add(turn)
        if not turn.actions:  # A reply without calls neither breaks nor extends a loop of calls.
            self._open = None
            return None
        self._open = turn
        echoed = self._history.add(turn)
        return (
            self._repeat.propose(turn)
            or (self._cycle.propose(turn) if echoed else None)
            or (self._progress.propose(turn) if turn.rehash else None)
        )
