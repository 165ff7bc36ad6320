"""A reply that repeats the same text, or pads with white space, until the token limit."""

from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import Verdict

_BLOCK = 128
_MAX_PERIOD = 4096
_PROSE_SPAN = 2_000
_DATA_SPAN = 16_000  # Equal rows, zeros and padding can be what was asked for.


class StreamDetector:
    """It reads the text of one reply, not turns, so it is not among `DETECTORS`.

    Only exact repetition counts, so a table or list whose rows differ at all never trips.
    """

    def __init__(self, limits: LoopLimits) -> None:
        self._limit = limits.max_no_progress
        self._pending = self._tail = ""
        self._period = self._span = self._blank = 0

    def feed(self, text: str) -> Verdict | None:
        if not self._limit:
            return None
        # Fixed blocks make the verdict the same however the provider cuts its chunks.
        text = self._pending + text
        whole = len(text) - len(text) % _BLOCK
        self._pending = text[whole:]
        for start in range(0, whole, _BLOCK):
            self._advance(block := text[start : start + _BLOCK])
            self._blank = 0 if block.strip() else self._blank + _BLOCK
            if self._blank >= _DATA_SPAN:
                return self._verdict(f"wrote {self._blank:,} characters of white space in a row")
            if self._span >= max(_PROSE_SPAN, self._limit * self._period) and (
                self._span >= _DATA_SPAN or _is_prose(self._tail[-self._period :])
            ):
                return self._verdict(f"repeated the same text {self._span // self._period} times")
        return None

    def _verdict(self, did: str) -> Verdict:
        advice = "If that is intended, set max_no_progress=None."
        return Verdict("no_progress", f"the model {did} within one reply", advice, self._limit)

    def _advance(self, block: str) -> None:
        tail = self._tail = self._tail[-_MAX_PERIOD:] + block
        if self._period and tail.endswith(block, 0, -self._period):
            self._span += _BLOCK
            return
        earlier = tail.rfind(block, 0, -1)
        self._period = len(tail) - _BLOCK - earlier if earlier >= 0 else 0
        self._span = self._period and self._period + _BLOCK


def _is_prose(unit: str) -> bool:
    letters = sum(map(str.isalpha, unit))
    return len(unit) > 1 and letters >= 0.6 * len(unit) and "|" not in unit
