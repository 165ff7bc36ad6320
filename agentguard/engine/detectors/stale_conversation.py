"""A conversation that grows only by lines already in it, with one speaker or with several."""

from agentguard.engine.detectors.base import Detector
from agentguard.engine.detectors.no_progress import strike_limit
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Cue

_REPLIES_PER_STRIKE = 2
_CALLS_PER_STRIKE = 5  # Waiting for several jobs, in no fixed order, also brings nothing new.


class StaleConversation(Detector):
    """Sampling one prompt many times is no conversation, so it never grows stale."""

    def before_step(self, cue: Cue) -> Verdict | None:
        if not cue.stale:
            return None
        return self._ping_pong(cue) or self._nothing_new(cue)

    def _ping_pong(self, cue: Cue) -> Verdict | None:
        limit = self.recent.limits.max_cycles
        if not limit or cue.relayed < 2 * (limit - 1):  # The first lap was new.
            return None
        return Verdict(
            "cycle",
            f"agents answered each other {cue.relayed} times in a row with lines already said",
            "Give their exchange a way to end, or raise max_cycles.",
            limit,
        )

    def _nothing_new(self, cue: Cue) -> Verdict | None:
        recent = self.recent
        limit, per_strike = recent.limits.max_no_progress, _REPLIES_PER_STRIKE
        if recent.open is not None:
            if recent.periodic(0):
                return None  # An exact repeat or cycle has a limit of its own.
            limit, per_strike = strike_limit(recent.open, recent), _CALLS_PER_STRIKE
        if not limit or cue.stale + 1 < limit * per_strike:
            return None
        return Verdict(
            "no_progress",
            f"for {cue.stale} turns in a row, the conversation grew only by lines already in it",
            "To allow more, raise max_no_progress.",
            limit,
        )
