"""Watches one agent's turns for loops."""

from collections.abc import Sequence

from agentguard.engine.breakers.repeat import Repeat
from agentguard.engine.hashing import digest
from agentguard.engine.messages import ToolCall
from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Action, Turn


class LoopWatch:
    def __init__(self, limits: LoopLimits, agent: int) -> None:
        self._limits, self._agent = limits, agent
        self._repeat = Repeat(limits)
        self._heard: set[bytes] = set()
        self._fresh = False
        self._polled: dict[bytes, bytes | None] = {}
        self.turn: Turn | None = None

    def hear(self, text: str) -> None:
        key = digest(text)
        if key not in self._heard and self.turn and not self.turn.actions:
            self._fresh = True
        self._heard.add(key)

    def review(self) -> Verdict | None:
        for action in self.turn.actions if self.turn else ():
            if self._limits.rule(action.tool).polls:
                if self._polled.get(action.key) != action.result:
                    self._repeat.progressed()
                self._polled[action.key] = action.result
        return None

    def propose(
        self, calls: Sequence[ToolCall], reply: str, span_id: int, step: int
    ) -> Verdict | None:
        actions = [Action(call.label, digest((call.name, call.args))) for call in calls]
        self.turn = Turn(self._agent, span_id, step, actions, self._fresh)
        if self._fresh:
            self._repeat, self._fresh = Repeat(self._limits), False
        return self._repeat.propose(self.turn) if actions else None

    def answer(self, index: int, result: object, failed: bool) -> None:
        if self.turn and index < len(self.turn.actions):
            action = self.turn.actions[index]
            action.result, action.failed = digest(result), failed


class StreamWatch:
    def __init__(self, limits: LoopLimits) -> None:
        self._on = limits.max_no_progress is not None
        self._last, self._count = "", 0

    def feed(self, text: str) -> Verdict | None:
        self._count = self._count + 1 if text == self._last else 1
        self._last = text
        if self._on and self._count >= 50:
            return Verdict("no_progress", "the model repeated itself", "Set max_no_progress=None.")
        return None
