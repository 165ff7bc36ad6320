"""A reply as it streams: it is cut when it passes a cap, or repeats itself."""

from agentguard.cost import tokens
from agentguard.engine.loops import StreamWatch
from agentguard.tracking.run import Run

BATCH = 256
"""Characters between checks, so that a token costs little more than an append."""


class Stream:
    __slots__ = ("_checked", "_counted", "_model", "_size", "_tokens", "_watches", "pieces")

    def __init__(self, run: Run, model: str) -> None:
        self.pieces: list[str] = []
        self._model = model
        self._watches = [(policy, StreamWatch(policy.loop_limits)) for policy in run.policies]
        self._checked = 0
        self._counted = 0
        self._size = 0
        self._tokens = 0

    def check(self, run: Run) -> None:
        """Judge the pieces that came since the last check."""
        text = "".join(self.pieces[self._checked :])
        self._checked = len(self.pieces)
        self._size += len(text.encode(errors="replace"))
        for policy, watch in self._watches:
            run.judge(policy, watch.feed(text))

    def bound(self) -> int:
        """Tokens so far at most, as of the last check, without a tokenizer."""
        return self._tokens + self._size

    def count(self) -> int:
        """Tokens so far."""
        new = self.pieces[self._counted :]
        self._counted, self._size = len(self.pieces), 0
        # A provider sends at least one token in a piece.
        self._tokens += max(len(new), tokens.count("".join(new), self._model))
        return self._tokens
