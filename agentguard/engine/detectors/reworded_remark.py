"""A repeat or a cycle in which only a remark, such as a `reason`, is put in new words."""

from agentguard.engine.detectors.base import Detector, Laps, RecentTurns, listed, tool_names
from agentguard.engine.detectors.cycle import calls_of, cycle_limit
from agentguard.engine.detectors.polling import advice
from agentguard.engine.detectors.repeat import repeat_limit
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import LastTime, Turn

_MORE_REPEATS = 2
_LEAST_TURNS = 10  # Two agents may well pass work to and fro a few times, with new orders.


class RewordedRemark(Detector):
    """It is less sure than the rules for identical calls, so it waits a little longer."""

    def __init__(self, recent: RecentTurns) -> None:
        super().__init__(recent)
        self._laps: Laps | None = None

    def on_turn(self, turn: Turn) -> Verdict | None:
        for action in turn.actions if self._laps is None else ():
            if action.gist:  # Most agents never make such a call.
                self._laps = Laps()
        if self._laps is None or not turn.actions:
            return None
        if self.recent.poll_moved:
            self._laps.start_again()
        self._laps.add(sorted([action.gist or action.key for action in turn.actions]))
        for period, laps in self._laps.cycles():
            if verdict := self._judge(self.recent.last(period), laps):
                return verdict
        return None

    def _judge(self, lap: list[Turn], laps: int) -> Verdict | None:
        recent, calls, period = self.recent, calls_of(lap), len(lap)
        remarked = [action for action in calls if action.gist]
        if not remarked or not all(action.last_time & LastTime.REWORDED for action in remarked):
            return None
        if period == 1:
            limit = repeat_limit(calls, recent.limits)
            turns = limit and limit + (_MORE_REPEATS if limit == recent.limits.max_repeats else 0)
        else:
            limit = cycle_limit(lap, recent)
            turns = limit and max(limit * period, _LEAST_TURNS)
        if not turns or laps * period < turns:
            return None
        return Verdict(
            "repeat" if period == 1 else "cycle",
            f"the same calls ({listed(tool_names(lap))}) came {laps} times in a row, with only "
            "their reason or description reworded",
            advice(calls, recent.limits, "max_repeats" if period == 1 else "max_cycles"),
            limit,
            lap[-1].actions[0].tool,
            recent.span_ids(period * laps),
        )
