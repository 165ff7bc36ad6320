"""Near-identical calls that bring nothing new."""

from collections import deque
from operator import attrgetter

from agentguard.engine.detectors.base import Detector, RecentTurns
from agentguard.engine.detectors.polling import excused
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import RECENT_CALLS, Action, Turn

_result = attrgetter("tool", "result")


class NoProgress(Detector):
    """A wasted turn earns strikes, and any turn that gets somewhere clears them.

    Strikes alone stop nothing. An agent in trouble may still answer, or try something new, and
    many do; only a second rehash in a row is refused.
    """

    def __init__(self, recent: RecentTurns) -> None:
        super().__init__(recent)
        self._earlier: deque[Action] = deque(maxlen=RECENT_CALLS)
        self._strikes = self._turns = 0

    def on_results(self, turn: Turn) -> None:
        failed = not turn.worked()
        strikes = self._strikes_for(turn, failed) if failed or turn.rehash else 0
        if strikes:
            self._strikes += strikes
            self._turns += 1
        else:
            self._strikes = self._turns = 0
        self._earlier += turn.actions

    def _strikes_for(self, turn: Turn, failed: bool) -> int:
        results, seen = list(map(_result, turn.actions)), list(map(_result, self._earlier))
        wasted = failed or all(each[1] and each in seen for each in results)
        if not wasted or any(rule.polls for rule in self.recent.rules([turn])):
            return 0
        if excused(turn.actions, self.recent.limits):
            return 0
        unchanged = bool(seen) and all(each == seen[-1] for each in results)
        return 2 * failed + unchanged + turn.rehash

    def on_turn(self, turn: Turn) -> Verdict | None:
        if not (turn.rehash and self._strikes):
            return None
        recent = self.recent
        if not recent.last(2)[0].rehash:
            return None  # After new attempts that failed, going back once is how agents recover.
        limit = strike_limit(turn, recent)
        if not limit or self._strikes < limit:
            return None
        if recent.periodic(self._turns + 1):
            return None  # An exact repeat or cycle has a limit of its own.
        tool = turn.actions[0].tool
        return Verdict(
            "no_progress",
            f"{tool} was called with much the same arguments again, after {self._turns} turns "
            "that brought only errors or results already seen",
            "To allow more attempts, raise max_no_progress.",
            limit,
            tool,
            recent.span_ids(self._turns + 1),
        )


def strike_limit(turn: Turn, recent: RecentTurns) -> int | None:
    rules = recent.rules([turn])
    if any(rule.polls for rule in rules):
        return None
    own = [rule.max_no_progress for rule in rules if rule.max_no_progress]
    return min(own, default=recent.limits.max_no_progress)


def calls_allowed(strikes: int) -> int:
    """The same limit, for the rules that count calls, each of which is worth two strikes."""
    return (strikes + 1) // 2
