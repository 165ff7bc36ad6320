"""The same call, or the same set of parallel calls, again and again."""

from agentguard.engine.detectors.base import Detector, RecentTurns, listed, tool_names
from agentguard.engine.rules import ToolRule
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn


class Repeat(Detector):
    """Results play no part: a write that returns a new id each time is still a loop."""

    def __init__(self, recent: RecentTurns) -> None:
        super().__init__(recent)
        self._key = b""
        self._calls = self._turns = 0

    def on_results(self, turn: Turn) -> None:
        if self.recent.poll_moved:
            self._calls = self._turns = 1

    def on_turn(self, turn: Turn) -> Verdict | None:
        if not turn.actions:
            return None
        self._turns += 1
        for action in turn.actions:
            if action.key != self._key:
                self._key, self._calls, self._turns = action.key, 1, 1
                continue
            self._calls += 1
            rules = [self.recent.limits.rule(action.tool)]
            if limit := self._reached(self._calls, rules):
                what = f"{action.tool} was called {self._calls} times in a row"
                return self._verdict(what, rules, limit, action.tool, self._turns)
        return self._same_set(turn) if self.recent.echoes[1] else None

    def _same_set(self, turn: Turn) -> Verdict | None:
        count = self.recent.echoes[1] + 1
        rules = self.recent.rules([turn])
        if limit := self._reached(count, rules):
            names = tool_names([turn])
            what = f"{len(turn.actions)} calls ({listed(names)}) were made {count} turns in a row"
            return self._verdict(what, rules, limit, names[0], count)
        return None

    def _reached(self, count: int, rules: list[ToolRule]) -> int | None:
        general = self.recent.limits.max_repeats
        limit = min(filter(None, (rule.repeats(general) for rule in rules)), default=general)
        return limit if limit and count >= limit else None

    def _verdict(
        self, what: str, rules: list[ToolRule], limit: int, tool: str, turns: int
    ) -> Verdict:
        what += " with the same arguments"
        advice = "If it polls, set ToolRule(polls=True); otherwise raise max_repeats."
        if any(rule.polls for rule in rules):
            what += " and no change in the result"
            advice = "To wait longer, raise max_repeats in its ToolRule."
        elif any(rule.max_repeats for rule in rules):
            advice = "To allow more, raise max_repeats in its ToolRule."
        return Verdict("repeat", what, advice, limit, tool, self.recent.span_ids(turns))
