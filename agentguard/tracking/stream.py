"""A reply as it streams: how long it is so far, and whether it has begun to repeat itself."""

from agentguard.cost import tokens
from agentguard.engine.detectors.stream import StreamDetector
from agentguard.engine.messages import Message
from agentguard.tracking.run import Run


class Stream:
    def __init__(self, run: Run, model: str) -> None:
        self.pieces: list[str] = []
        self.unchecked = 0
        """Characters since the last check."""
        self._model = model
        self._detectors = [(each, StreamDetector(each.loop_limits)) for each in run.policies]
        self._checked = self._counted = self._size = self._tokens = 0

    def check(self, run: Run) -> None:
        """Raise if the text that came since the last check repeats itself."""
        text = "".join(self.pieces[self._checked :])
        self._checked, self.unchecked = len(self.pieces), 0
        self._size += len(text.encode(errors="replace"))
        for policy, detector in self._detectors:
            if verdict := detector.feed(text):
                run.apply(policy.own(verdict))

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

    def message(self) -> Message:
        return Message("assistant", "".join(self.pieces))
