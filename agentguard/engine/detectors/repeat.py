"""The same call, or the same set of parallel calls, again and again."""

from agentguard.engine.detectors.base import Detector, RecentTurns, listed, tool_names
from agentguard.engine.detectors.polling import advice, excused
from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Action, Turn


class Repeat(Detector):
    def __init__(self, recent: RecentTurns) -> None:
        super().__init__(recent)
        self._key = b""
        self._calls = self._turns = 0

    def on_turn(self, turn: Turn) -> Verdict | None:
        if not turn.actions:
            return None
        if self.recent.poll_moved:
            self._calls = self._turns = 1
        self._turns += 1
        for action in turn.actions:
            if action.key != self._key:
                self._key, self._calls, self._turns = action.key, 1, 1
                continue
            self._calls += 1
            what = f"{action.tool} was called {self._calls} times in a row"
            if verdict := self._judge([action], self._calls, self._turns, what):
                return verdict
        if not (echo := self.recent.laps.echoes[1]):
            return None
        names = listed(tool_names([turn]))
        what = f"{len(turn.actions)} calls ({names}) were made {echo + 1} turns in a row"
        return self._judge(turn.actions, echo + 1, echo + 1, what)

    def _judge(self, calls: list[Action], count: int, turns: int, what: str) -> Verdict | None:
        limits = self.recent.limits
        limit = repeat_limit(calls, limits)
        if not limit or count < limit:
            return None
        what += " with the same arguments"
        if any(limits.rule(action.tool).polls for action in calls):
            what += " and no change in the result"
        span_ids = self.recent.span_ids(turns)
        remedy = advice(calls, limits, "max_repeats")
        return Verdict("repeat", what, remedy, limit, calls[0].tool, span_ids)


def repeat_limit(calls: list[Action], limits: LoopLimits) -> int | None:
    """The time in a row at which these calls are refused, given what came of them last time."""
    general = limits.max_repeats
    rules = [limits.rule(action.tool) for action in calls]
    if own := [limits.repeats_of(r, general) for r in rules if r.polls or r.max_repeats]:
        return min(filter(None, own), default=None)
    return limits.while_polling(general) if excused(calls, limits) else general
