"""Two to six turns that come round again and again. A handoff is a call like any other."""

from agentguard.engine.detectors.history import MAX_PERIOD, History, listed, tool_names
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn


class Cycle:
    def __init__(self, history: History) -> None:
        self._history = history

    def propose(self, turn: Turn) -> Verdict | None:
        history = self._history
        echoes = history.echoes
        for period in range(2, MAX_PERIOD + 1):
            # One turn over and over fits every period, and is the repeat rule's to judge.
            if echoes[period] < period or echoes[1] >= period - 1:
                continue
            lap, laps = history.last(period), echoes[period] // period + 1
            limit = self._limit(lap)
            if limit and laps >= limit:
                return Verdict(
                    "cycle",
                    f"the same {period} turns ({listed(tool_names(lap))}) came round {laps} times "
                    "with the same arguments",
                    "If one of these tools polls, set ToolRule(polls=True); otherwise raise "
                    "max_cycles.",
                    limit,
                    turn.actions[0].tool,
                    history.span_ids(period * laps),
                )
        return None

    def _limit(self, lap: list[Turn]) -> int | None:
        rules = self._history.rules(lap)
        if own := [rule.max_cycles for rule in rules if rule.max_cycles]:
            return min(own)
        return self._history.limits.stretched(self._history.limits.max_cycles, rules)
