"""Adds this process's `faults.counts` to the store, each count once, for `agentguard doctor`."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from agentguard.db.protocol import Connection, Database, upsert
from agentguard.runtime import faults
from agentguard.runtime.state import ProcessLock, after_fork

_ADD = upsert("losses", "kind", "count last_ns", count="losses.count + excluded.count")

_lock = ProcessLock()
_stored: Counter[str] = Counter()
after_fork(_stored.clear)


def any_unstored() -> bool:
    return not dict.__eq__(faults.counts, _stored)


@contextmanager
def transaction(database: Database) -> Iterator[Connection]:
    """A write that takes the new counts along."""
    with _lock:
        with database.write() as connection:
            yield connection
            new = faults.counts.copy() - _stored if any_unstored() else {}
            connection.insert(_ADD, [(kind, new[kind], time.time_ns()) for kind in sorted(new)])
        if new:
            _stored.update(new)
