"""What the handlers of both frameworks share."""

import atexit
import os
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar
from uuid import UUID

from agentguard.engine.trips import CircuitBreakerException
from agentguard.runtime import faults
from agentguard.runtime.errors import SettingsError

P = ParamSpec("P")
T = TypeVar("T")

MAX_LABEL_LENGTH = 256
_LABEL_TYPES = (str, int, float, UUID)


def contain(
    error: Exception, where: str, trips_as: type[CircuitBreakerException] = CircuitBreakerException
) -> None:
    """Raise a trip or a bad setting again, and log any other error instead."""
    if isinstance(error, trips_as | SettingsError):
        raise error
    if isinstance(error, CircuitBreakerException):
        raise trips_as(error.trip) from error.__cause__
    faults.bug(where, error)


def contained(callback: Callable[P, T]) -> Callable[P, T | None]:
    """`callback`, with `contain` applied to what it raises."""

    @wraps(callback)
    def call(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return callback(*args, **kwargs)
        except Exception as error:
            contain(error, callback.__name__)
            return None

    return call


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
