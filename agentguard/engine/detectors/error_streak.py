"""Turn after turn in which every call failed."""

from agentguard.engine.detectors.base import Detector, RecentTurns, listed, tool_names
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Cue, Turn


class ErrorStreak(Detector):
    """Counts turns, not calls: ten parallel lookups that fail together are one setback."""

    def __init__(self, recent: RecentTurns) -> None:
        super().__init__(recent)
        self._streak = 0

    def on_results(self, turn: Turn) -> None:
        self._streak = self._streak + 1 if not turn.worked() and self._limit(turn) else 0

    def before_step(self, cue: Cue) -> Verdict | None:
        """Judge the open turn, if its calls have all failed so far: a retry may yet succeed."""
        recent, streak = self.recent, self._streak + 1
        if (turn := recent.open) is None or turn.worked():
            return None
        if not (limit := self._limit(turn)) or streak < limit:
            return None
        return Verdict(
            "error_streak",
            f"every call failed for {streak} turns in a row "
            f"({listed(tool_names(recent.last(streak)))})",
            "Raise max_error_streak or, if these results are not errors, set "
            "ToolRule(is_error=...).",
            limit,
            turn.actions[0].tool,
            recent.span_ids(streak),
        )

    def _limit(self, turn: Turn) -> int | None:
        limits, rules = self.recent.limits, self.recent.rules([turn])
        if own := [rule.max_error_streak for rule in rules if rule.max_error_streak]:
            return min(own)
        if any(rule.polls for rule in rules):
            return None  # "Not there yet" often comes as an error.
        return limits.stretched(limits.max_error_streak, rules)
