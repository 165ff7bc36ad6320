"""A model that gives the same reply again and again, with no call and no new input between."""

from collections import deque

from agentguard.engine.detectors.base import Detector, RecentTurns
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn

_REPLIES_PER_STRIKE = 2  # Sampling one prompt ten times is a technique, not a loop.


class SameReply(Detector):
    def __init__(self, recent: RecentTurns) -> None:
        super().__init__(recent)
        self._limit = recent.limits.max_no_progress
        self._reply: bytes | None = None
        self._step = self._count = 0
        self._span_ids: deque[int] = deque(maxlen=32)

    def on_turn(self, turn: Turn) -> None:
        if turn.reply != self._reply:
            self._reply, self._count = turn.reply, 0
            self._span_ids.clear()
        # Calls that overlap share a step: a batch is not a loop.
        if turn.reply and (turn.step > self._step or not self._count):
            self._step = turn.step
            self._count += 1
            self._span_ids.append(turn.span_id)

    def before_step(self) -> Verdict | None:
        if not self._limit or self._count < self._limit * _REPLIES_PER_STRIKE:
            return None
        return Verdict(
            "no_progress",
            f"the model gave the same reply {self._count} times in a row, with no new input",
            "To allow more, raise max_no_progress.",
            self._limit,
            span_ids=tuple(self._span_ids),
        )
