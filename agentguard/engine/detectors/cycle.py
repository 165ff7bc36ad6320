"""Two to six turns that come round again and again. A handoff is a call like any other."""

from agentguard.engine.detectors.base import MAX_PERIOD, Detector, listed, tool_names
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn


class Cycle(Detector):
    def on_turn(self, turn: Turn) -> Verdict | None:
        recent = self.recent
        echoes = recent.echoes
        if not turn.actions or not any(echoes):
            return None
        for period in range(2, MAX_PERIOD + 1):
            # One turn over and over fits every period, and is the repeat rule's to judge.
            if echoes[period] < period or echoes[1] >= period - 1:
                continue
            lap, laps = recent.last(period), echoes[period] // period + 1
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
                    recent.span_ids(period * laps),
                )
        return None

    def _limit(self, lap: list[Turn]) -> int | None:
        rules = self.recent.rules(lap)
        if own := [rule.max_cycles for rule in rules if rule.max_cycles]:
            return min(own)
        return self.recent.limits.stretched(self.recent.limits.max_cycles, rules)
