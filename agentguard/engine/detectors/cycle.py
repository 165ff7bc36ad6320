"""Up to twenty turns that come round again and again. A handoff is a call like any other."""

from agentguard.engine.detectors.base import Detector, RecentTurns, listed, tool_names
from agentguard.engine.detectors.polling import advice, excused
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Action, Turn


class Cycle(Detector):
    def on_turn(self, turn: Turn) -> Verdict | None:
        recent = self.recent
        for period, laps in recent.laps.cycles() if turn.actions else ():
            if period == 1:  # That is the repeat rule's to judge.
                continue
            lap = recent.last(period)
            limit = cycle_limit(lap, recent)
            if limit and laps >= limit:
                return Verdict(
                    "cycle",
                    f"the same {period} turns ({listed(tool_names(lap))}) came round {laps} times "
                    "with the same arguments",
                    advice(calls_of(lap), recent.limits, "max_cycles"),
                    limit,
                    turn.actions[0].tool,
                    recent.span_ids(period * laps),
                )
        return None


def calls_of(lap: list[Turn]) -> list[Action]:
    return [action for turn in lap for action in turn.actions]


def cycle_limit(lap: list[Turn], recent: RecentTurns) -> int | None:
    """The lap at which these turns are refused, given what came of them last time."""
    limits, rules = recent.limits, recent.rules(lap)
    if own := [rule.max_cycles for rule in rules if rule.max_cycles]:
        return min(own)
    limit = limits.stretched(limits.max_cycles, rules)
    return limits.while_polling(limit) if excused(calls_of(lap), limits) else limit
