"""The same call, or the same set of parallel calls, again and again."""

from collections import deque
from collections.abc import Sequence

from agentguard.engine.rules import POLL_REPEATS, LoopLimits
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Action, Turn


class Repeat:
    def __init__(self, limits: LoopLimits) -> None:
        self._limits = limits
        self._call, self._calls = b"", 0
        self._set: list[bytes] = []
        self._sets = 0
        self._spans: deque[int] = deque(maxlen=32)

    def progressed(self) -> None:
        self._calls, self._sets = min(self._calls, 1), min(self._sets, 1)

    def propose(self, turn: Turn) -> Verdict | None:
        verdict = None
        for action in turn.actions:
            self._spans.append(turn.span_id)
            self._calls = self._calls + 1 if action.key == self._call else 1
            self._call = action.key
            if self._calls > 1:
                verdict = verdict or self._judge([action], self._calls)
        keys = sorted(action.key for action in turn.actions)
        self._sets = self._sets + 1 if keys == self._set else 1
        self._set = keys
        return verdict or self._judge(turn.actions, self._sets)

    def _judge(self, actions: Sequence[Action], count: int) -> Verdict | None:
        rules = [self._limits.rule(action.tool) for action in actions]
        own = [r.max_repeats or POLL_REPEATS for r in rules if r.max_repeats or r.polls]
        limit = min(own, default=self._limits.max_repeats)
        if limit is None or count < limit:
            return None
        tool = actions[0].tool
        return Verdict(
            "repeat",
            f"{tool} was called {count} times in a row with the same arguments",
            "If it polls, set ToolRule(polls=True).",
            limit,
            tool,
            tuple(dict.fromkeys(list(self._spans)[-count * len(actions) :])),
        )
