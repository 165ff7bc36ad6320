"""Turn after turn in which every call failed."""

from agentguard.engine.breakers.history import History, listed, tool_names
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn


class ErrorStreak:
    """Counts turns, not calls: ten parallel lookups that fail together are one setback."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._streak = 0

    def poll_moved(self) -> None:
        self._streak = 0

    def settle(self, turn: Turn) -> None:
        self._streak = self._streak + 1 if turn.failed else 0

    def review(self, turn: Turn) -> Verdict | None:
        """Judge the open turn by its results so far, which a retry may yet replace."""
        if not turn.failed:
            return None
        history, streak = self._history, self._streak + 1
        rules = history.rules([turn])
        own = [rule.max_error_streak for rule in rules if rule.max_error_streak]
        limit = (
            min(own) if own else history.limits.stretched(history.limits.max_error_streak, rules)
        )
        if not limit or streak < limit or history.poll_moved(turn):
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
