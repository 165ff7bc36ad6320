"""Erasing expired text: when a process first uses a home, and for as long as it lives."""

import os
import sqlite3
import threading
import time
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

from agentguard.payloads import waiter
from agentguard.payloads.texts import FILE_NAME, Texts
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError
from agentguard.runtime.state import after_fork, on_event_loop
from agentguard.store.schema import STORE_ERRORS

MAX_INTERVAL_SECONDS = 60.0
_MIN_INTERVAL_SECONDS = 1.0
_FIRST_ERASURE_SECONDS = 2.0
_THREAD_NAME = "agentguard-retention"

_timers: dict[Path, "_Timer"] = {}


def enforce(home: Path) -> None:
    """Erase the text of `home` that has expired, and see that something waits for the rest."""
    try:
        with closing(Texts(home)) as texts:
            texts.erase_expired()
            if texts.next_expiry_ns() is not None:
                with suppress(OSError, sqlite3.Error):  # A read-only copy can have no waiter.
                    waiter.ensure(home)
    except STORE_ERRORS as error:
        why = str(error) if isinstance(error, UserError) else faults.describe(error)
        faults.warn_once("not_erased", f"could not erase expired text: {why}")


@lru_cache(maxsize=256)
def enforce_once(home: Path) -> None:
    """For an agent's process, which a long backlog must not hold up."""
    if os.path.exists(home / FILE_NAME):  # noqa: PTH110  # Path.exists raises where it cannot look.
        thread = threading.Thread(target=enforce, args=[home], name=_THREAD_NAME, daemon=True)
        with suppress(RuntimeError):  # At the host's limit on threads.
            thread.start()
            thread.join(0 if on_event_loop() else _FIRST_ERASURE_SECONDS)


def keep_erasing(home: Path, interval: float = MAX_INTERVAL_SECONDS) -> None:
    """Erase the expired text of `home` now, on a thread, and then every `interval` seconds."""
    interval = min(max(interval, _MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS)
    if home not in _timers or interval < _timers[home].interval:
        _timers[home] = timer = _Timer(home, interval)
        with suppress(RuntimeError):  # At the host's limit on threads. The worker erases too.
            timer.start()


class _Timer(threading.Thread):
    def __init__(self, home: Path, interval: float) -> None:
        super().__init__(name=_THREAD_NAME, daemon=True)
        self.home = home
        self.interval = interval

    def run(self) -> None:
        while _timers.get(self.home) is self:
            enforce(self.home)
            time.sleep(self.interval)


def main(folder: str) -> None:
    """The waiter's child. It fails only where trying again is of no use."""
    with suppress(OSError, sqlite3.OperationalError):  # A lock or a full disk may pass.
        Texts(Path(folder)).erase_expired()


after_fork(_timers.clear)
