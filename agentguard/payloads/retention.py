"""Erasing expired text: when a process first uses a store, and for as long as it lives."""

import os
import sqlite3
import threading
import time
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

from agentguard.db.location import Location, Server
from agentguard.db.protocol import ERRORS, DatabaseError
from agentguard.payloads import waiter
from agentguard.payloads.texts import FILE_NAME, Texts
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError
from agentguard.runtime.extras import MissingExtra
from agentguard.runtime.state import after_fork, on_event_loop

MAX_INTERVAL_SECONDS = 60.0
_MIN_INTERVAL_SECONDS = 1.0
_FIRST_ERASURE_SECONDS = 2.0
_THREAD_NAME = "agentguard-retention"

_timers: dict[Location, "_Timer"] = {}


def enforce(location: Location) -> None:
    """Erase the text that has expired, and see that something waits for the rest of a home's."""
    home = _home_of(location)
    try:
        with closing(Texts(home)) as texts:
            texts.erase_expired()
            if texts.next_expiry_ns() is not None:
                with suppress(OSError, sqlite3.Error):  # A read-only copy can have no waiter.
                    waiter.ensure(home)
        if isinstance(location, Server):
            with suppress(DatabaseError, MissingExtra):  # Whoever uses the server will say why not.
                Texts(location).erase_expired()
    except ERRORS as error:
        why = str(error) if isinstance(error, UserError) else faults.describe(error)
        faults.warn_once("not_erased", f"could not erase expired text: {why}")


def _home_of(location: Location) -> Path:
    """A host that has joined a fleet may still have text from before."""
    return location.folder.parent if isinstance(location, Server) else location


@lru_cache(maxsize=256)
def enforce_once(location: Location) -> None:
    """For an agent's process, which a long backlog must not hold up."""
    local = os.path.exists(_home_of(location) / FILE_NAME)  # noqa: PTH110  # It never raises.
    if local or isinstance(location, Server):
        Texts(location)  # This imports its driver, which a fork could interrupt on the thread.
        thread = threading.Thread(target=enforce, args=[location], name=_THREAD_NAME, daemon=True)
        with suppress(RuntimeError):  # At the host's limit on threads.
            thread.start()
            thread.join(_FIRST_ERASURE_SECONDS if local and not on_event_loop() else 0)


def keep_erasing(location: Location, interval: float = MAX_INTERVAL_SECONDS) -> None:
    """Erase the expired text now, on a thread, and then every `interval` seconds."""
    interval = min(max(interval, _MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS)
    if location not in _timers or interval < _timers[location].interval:
        _timers[location] = timer = _Timer(location, interval)
        with suppress(RuntimeError):  # At the host's limit on threads. The worker erases too.
            timer.start()


class _Timer(threading.Thread):
    def __init__(self, location: Location, interval: float) -> None:
        super().__init__(name=_THREAD_NAME, daemon=True)
        self.location = location
        self.interval = interval

    def run(self) -> None:
        while _timers.get(self.location) is self:
            enforce(self.location)
            time.sleep(self.interval)


def main(folder: str) -> None:
    """The waiter's child. It fails only where trying again is of no use."""
    with suppress(OSError, sqlite3.OperationalError):  # A lock or a full disk may pass.
        Texts(Path(folder)).erase_expired()


after_fork(_timers.clear)
