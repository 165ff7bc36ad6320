"""Adds this process's `faults.counts` to the store, each count once, for `agentguard doctor`."""

import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from agentguard.db.sqlite import Database
from agentguard.runtime import faults
from agentguard.runtime.forks import after_fork

_ADD = """INSERT INTO losses VALUES (?, ?, ?)
    ON CONFLICT (kind) DO UPDATE SET count = count + excluded.count, last_ns = excluded.last_ns"""

_lock = threading.Lock()
_stored: Counter[str] = Counter()


def _reset() -> None:
    global _lock
    _lock = threading.Lock()
    _stored.clear()


after_fork(_reset)


def any_unstored() -> bool:
    return not dict.__eq__(faults.counts, _stored)


@contextmanager
def transaction(database: Database) -> Iterator[sqlite3.Connection]:
    """A write that takes the new counts along."""
    with _lock:
        with database.write() as connection:
            yield connection
            new = faults.counts.copy() - _stored if any_unstored() else {}
            for kind, count in new.items():
                connection.execute(_ADD, (kind, count, time.time_ns()))
        if new:
            _stored.update(new)
