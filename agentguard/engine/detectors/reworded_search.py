"""One question in ever new words, which always finds nothing or always fails alike."""

from agentguard.engine.detectors.base import Detector
from agentguard.engine.detectors.no_progress import calls_allowed, strike_limit
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import LastTime, Turn

_DELEGATED = LastTime.CALLED_A_MODEL | LastTime.REWORDED


class RewordedSearch(Detector):
    def on_turn(self, turn: Turn) -> Verdict | None:
        if not turn.reworded:
            return None
        recent = self.recent
        limit = strike_limit(turn, recent)
        sooner = all(_DELEGATED in action.last_time for action in turn.actions)  # It is dearer.
        if not limit or turn.reworded + 1 + sooner < calls_allowed(limit):
            return None
        tool = turn.actions[0].tool
        return Verdict(
            "no_progress",
            f"{tool} was asked the same in other words again, after {turn.reworded} calls that "
            "all got one empty or failing result",
            "To allow more attempts, raise max_no_progress.",
            limit,
            tool,
            recent.span_ids(turn.reworded + 1),
        )
