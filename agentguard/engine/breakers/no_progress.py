"""Near-identical calls that bring nothing new."""

from collections import deque

from agentguard.engine.breakers.history import History
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import RECENT_CALLS, Turn


class NoProgress:
    """A wasted turn earns strikes, and any turn that gets somewhere clears them.

    Strikes alone stop nothing. An agent in trouble may still answer, or try something new, and
    many do; only a second rehash in a row is refused.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._results: deque[tuple[str, bytes | None]] = deque(maxlen=RECENT_CALLS)
        self._strikes = self._turns = 0

    def settle(self, turn: Turn) -> None:
        results = [(action.tool, action.result) for action in turn.actions]
        failed = turn.failed
        wasted = failed or (
            turn.rehash and all(each[1] and each in self._results for each in results)
        )
        if wasted and not any(rule.polls for rule in self._history.rules([turn])):
            unchanged = bool(self._results) and all(each == self._results[-1] for each in results)
            self._strikes += 2 * failed + unchanged + turn.rehash
            self._turns += 1
        else:
            self._strikes = self._turns = 0
        self._results.extend(results)

    def propose(self, turn: Turn) -> Verdict | None:
        if not turn.rehash or not self._strikes:
            return None
        history = self._history
        if not history.last(2)[0].rehash:
            return None  # After new attempts that failed, going back once is how agents recover.
        rules = history.rules([turn])
        own = [rule.max_no_progress for rule in rules if rule.max_no_progress]
        limit = min(own, default=history.limits.max_no_progress)
        if not limit or self._strikes < limit or any(rule.polls for rule in rules):
            return None
        if history.periodic(self._turns + 1):
            return None  # An exact repeat or cycle has a limit of its own.
        tool = turn.actions[0].tool
        return Verdict(
            "no_progress",
            f"{tool} was called with much the same arguments again, after {self._turns} turns "
            "that brought only errors or results already seen",
            "To allow more attempts, raise max_no_progress.",
            limit,
            tool,
            history.span_ids(self._turns + 1),
        )
