"""Watches one agent for loops: turns its text into hashes and flags, and asks the breakers."""

from collections import deque
from collections.abc import Sequence

from agentguard.engine.actions import ActionReader
from agentguard.engine.detectors.screen import Screen
from agentguard.engine.detectors.stream import StreamWatch
from agentguard.engine.hashing import digest
from agentguard.engine.messages import ToolCall
from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn

__all__ = ["LoopWatch", "StreamWatch"]

_KEPT_INPUTS = 32


class LoopWatch:
    """Not thread-safe: the run that owns it serialises the calls."""

    def __init__(self, limits: LoopLimits, agent: int) -> None:
        self.turn: Turn | None = None
        self._limits, self._agent = limits, agent
        self._reader = ActionReader(limits)
        self._screen = Screen(limits)
        self._heard: deque[bytes] = deque(maxlen=_KEPT_INPUTS)
        self._fresh = False

    def hear(self, text: str) -> None:
        """Input that is neither the model's reply nor a tool's result.

        Something new, straight after a finished answer, is a new question. A nudge after a tool's
        result is not, nor is a prompt that a ReAct agent rebuilt around that result.
        """
        key = digest(text)
        if key in self._heard:
            self._heard.remove(key)
        elif self.turn and not self.turn.actions:
            self._fresh = True
        self._heard.append(key)

    def review(self) -> Verdict | None:
        """Before a model call, or a tool call that no model proposed."""
        return None if self._fresh else self._screen.review()

    def propose(
        self, calls: Sequence[ToolCall], reply: str, span_id: int, step: int
    ) -> Verdict | None:
        """Begin a turn. A verdict means that none of its calls may run."""
        if self._fresh:
            self._reader = ActionReader(self._limits)
        actions, rehash = self._reader.read(calls)
        said = None if calls else digest(reply.strip())
        self.turn = Turn(self._agent, span_id, step, actions, self._fresh, rehash, said)
        self._fresh = False
        return self._screen.propose(self.turn)

    def answer(self, index: int, result: object, failed: bool) -> None:
        """The result of a call of the current turn. After a retry, the last one holds."""
        if self.turn and index < len(self.turn.actions):
            self._reader.answer(self.turn.actions[index], result, failed)
