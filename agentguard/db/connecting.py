"""Connecting to a server, which can hang in the look-up of its name, past any socket's timeout."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def unattended(work: Callable[[], T]) -> Future[T]:
    """Start the work on a thread that nothing has to wait for."""
    outcome: Future[T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=attempt, name="agentguard-connect", daemon=True).start()
    except RuntimeError:  # At interpreter exit.
        attempt()
    return outcome
