"""Whatever the agent does, one document comes back, as from a page that ignores its clicks."""

from collections import deque

from agentguard.engine.detectors.base import KEPT_TURNS, Detector, RecentTurns, listed, tool_names
from agentguard.engine.detectors.no_progress import calls_allowed, strike_limit
from agentguard.engine.detectors.polling import excused
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn


class UnchangedView(Detector):
    """Work through a list may get one answer too, but it never comes back to a call."""

    def __init__(self, recent: RecentTurns) -> None:
        super().__init__(recent)
        self._result: bytes | None = None
        self._calls: deque[bytes] = deque(maxlen=KEPT_TURNS)
        self._turns = 0

    def on_results(self, turn: Turn) -> None:
        last = turn.actions[-1]
        if last.result != self._result or not last.long:
            self._result, self._turns = last.result, 0
            self._calls.clear()
        self._turns += 1
        self._calls.append(last.key)

    def on_turn(self, turn: Turn) -> Verdict | None:
        if self._turns < 2 or not turn.actions:
            return None
        recent, calls = self.recent, [*self._calls, turn.actions[-1].key]
        limit = strike_limit(turn, recent)
        if not limit or self._turns < calls_allowed(limit) or len(set(calls)) == len(calls):
            return None
        turns = recent.last(self._turns + 1)
        if recent.periodic(len(turns)) or any(
            excused(each.actions, recent.limits) for each in turns[1:]
        ):
            return None
        return Verdict(
            "no_progress",
            f"{self._turns} turns in a row ({listed(tool_names(turns))}) all got the same result",
            "To allow more attempts, raise max_no_progress.",
            limit,
            turn.actions[0].tool,
            recent.span_ids(self._turns + 1),
        )
