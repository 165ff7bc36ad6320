"""Turn after turn in which every call failed."""

from agentguard.engine.detectors.history import History, listed, tool_names
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn


class ErrorStreak:
    """Counts turns, not calls: ten parallel lookups that fail together are one setback."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._streak = 0

    def settle(self, turn: Turn, failed: bool) -> None:
        self._streak = self._streak + 1 if failed and self._limit(turn) else 0

    def review(self, turn: Turn) -> Verdict | None:
        """Judge the open turn, whose calls have all failed so far: a retry may yet succeed."""
        history, streak = self._history, self._streak + 1
        if not (limit := self._limit(turn)) or streak < limit:
            return None
        return Verdict(
            "error_streak",
            f"every call failed for {streak} turns in a row "
            f"({listed(tool_names(history.last(streak)))})",
            "Raise max_error_streak or, if these results are not errors, set "
            "ToolRule(is_error=...).",
            limit,
            turn.actions[0].tool,
            history.span_ids(streak),
        )

    def _limit(self, turn: Turn) -> int | None:
        limits, rules = self._history.limits, self._history.rules([turn])
        if own := [rule.max_error_streak for rule in rules if rule.max_error_streak]:
            return min(own)
        if any(rule.polls for rule in rules):
            return None  # "Not there yet" often comes as an error.
        return limits.stretched(limits.max_error_streak, rules)
