"""What the handlers of both frameworks share."""

import atexit
import os
from uuid import UUID

from agentguard.runtime import faults

MAX_LABEL_LENGTH = 256
_LABEL_TYPES = (str, int, float, UUID)


def as_label(value: object) -> str | None:
    """Only a short scalar can name a customer or a task."""
    if isinstance(value, _LABEL_TYPES) and len(text := str(value)) <= MAX_LABEL_LENGTH:
        return text
    return None


class Silence:
    """Warns at exit if handlers were built but none saw an event: they were passed wrongly."""

    def __init__(self, right_spelling: str) -> None:
        self.heard = False
        self._right_spelling = right_spelling
        self._pid: int | None = None

    def expect(self) -> None:
        if self._pid is None:
            self._pid = os.getpid()
            atexit.register(self._warn)

    def _warn(self) -> None:
        if not self.heard and self._pid == os.getpid():
            faults.warn_once(
                self._right_spelling,
                "an AgentGuardHandler saw no event, so it guarded nothing. "
                f"Pass it like this: {self._right_spelling}",
            )
