"""One reply that holds the same batch of calls again and again."""

from agentguard.engine.detectors.base import Detector, Laps, listed, tool_names
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn


class RepeatedBatch(Detector):
    """No result can excuse it, since the model has seen none."""

    def on_turn(self, turn: Turn) -> Verdict | None:
        if len(turn.actions) < 4:
            return None
        keys, limits = [action.key for action in turn.actions], self.recent.limits
        if (distinct := len(set(keys))) in (1, len(keys)):
            return None
        rules = self.recent.rules([turn])
        own = [rule.max_cycles for rule in rules if rule.max_cycles]
        limit = min(own, default=limits.stretched(limits.max_cycles, rules))
        # The average finds a batch of any size, in any order.
        times = max(len(keys) // distinct, _most_laps(keys))
        if not limit or times < limit:
            return None
        return Verdict(
            "cycle",
            f"one reply held the same calls ({listed(tool_names([turn]))}) {times} times over",
            "To allow more, raise max_cycles.",
            limit,
            turn.actions[0].tool,
            (turn.span_id,),
        )


def _most_laps(keys: list[bytes]) -> int:
    laps, most = Laps(), 0
    for key in keys:
        laps.add(key)
        most = max([most, *(count for period, count in laps.cycles() if period > 1)])
    return most
