"""The process that waits for a home's text to expire, when no program may be running.

It may wait for a week, so it stays small: it imports only the standard library, and leaves each
erasure to a child. There is one for each home, and it ends when no text is left.
"""

import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from agentguard.payloads import detach
from agentguard.runtime.home import private_file

LOCK_NAME = "waiter.lock"
UNWANTED_NAME = "no-waiter"

_TICK_SECONDS = 2.0
_MAX_PAUSE_SECONDS = 600.0


def ensure(home: Path) -> None:
    """Start the waiter of `home`, unless it runs or is not wanted."""
    if not (home / UNWANTED_NAME).exists() and not is_running(home):
        detach.start(detach.command(__name__, home, "-S"))


def forgo(home: Path) -> None:
    """For a store that is thrown away, or whose text is invented, as a test's or the demo's."""
    private_file(home / UNWANTED_NAME)


def is_running(home: Path) -> bool:
    if lock := _take_lock(home, timeout=0):
        lock.close()
    return lock is None


def main(folder: str) -> None:
    home = Path(folder)
    with suppress(FileNotFoundError):  # The home was deleted.
        inode = (home / LOCK_NAME).stat().st_ino
        if lock := _take_lock(home, timeout=0.25):  # The wait is for someone who only looks.
            with closing(lock):
                _wait(home, inode)


def _wait(home: Path, lock_inode: int) -> None:
    pause, rested_at = _TICK_SECONDS, 0.0
    while (home / LOCK_NAME).stat().st_ino == lock_inode and (due := _next_expiry(home)):
        # A worker, if one runs, gets there within the tick. The wall clock counts a suspension.
        if time.time() > due + _TICK_SECONDS and time.monotonic() > rested_at:
            eraser = subprocess.run(detach.command("agentguard.payloads.retention", home))
            if eraser.returncode > 0:
                return  # Our installation may be gone. The next one can then start its own.
            # A week of runs expires second by second, and is erased in ever fewer goes.
            rested_at, pause = time.monotonic() + pause, min(pause * 2, _MAX_PAUSE_SECONDS)
        else:
            time.sleep(_TICK_SECONDS)


def _next_expiry(home: Path) -> float | None:
    """In seconds. Importing `Texts`, which has the same query, would double our memory."""
    try:
        with closing(sqlite3.connect(f"{(home / 'texts.db').as_uri()}?mode=rw", uri=True)) as db:
            query = "SELECT min(due_ns) / 1e9 FROM runs WHERE due_ns IS NOT NULL"
            due: float | None = db.execute(query).fetchone()[0]
    except sqlite3.Error as error:
        return time.time() if error.sqlite_errorcode == sqlite3.SQLITE_BUSY else None
    return due


def _take_lock(home: Path, timeout: float) -> sqlite3.Connection | None:
    """SQLite's lock works on every system, and `filelock` would import asyncio."""
    lock = sqlite3.connect(private_file(home / LOCK_NAME), timeout=timeout)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError:
        lock.close()
        return None
    return lock
