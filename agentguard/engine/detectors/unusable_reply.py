"""Reply after reply that the framework cannot parse, whether or not they are alike."""

from agentguard.engine.detectors.base import Detector
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Cue


class UnusableReply(Detector):
    def before_step(self, cue: Cue) -> Verdict | None:
        limit = self.recent.limits.max_error_streak
        if not limit or cue.unusable < limit:
            return None
        return Verdict(
            "error_streak",
            f"the model gave {cue.unusable} replies in a row that could not be used",
            "Check that the model can write the format that it is asked for, or raise "
            "max_error_streak.",
            limit,
        )
