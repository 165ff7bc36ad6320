"""Adds this process's `faults.counts` to the store, each count once, for `agentguard doctor`."""

import time
from collections import Counter

from agentguard.db.protocol import Connection, upsert
from agentguard.runtime import faults
from agentguard.runtime.state import ProcessLock, after_fork

_ADD = upsert("losses", "kind", "count last_ns", count="losses.count + excluded.count")

_lock = ProcessLock()
_stored: Counter[str] = Counter()
after_fork(_stored.clear)


def any_unstored() -> bool:
    return not dict.__eq__(faults.counts, _stored)


def take() -> Counter[str]:
    """The new counts, which the caller must `write` or `give_back`."""
    with _lock:
        new = faults.counts.copy() - _stored
        _stored.update(new)
        return new


def give_back(counts: Counter[str]) -> None:
    global _stored
    with _lock:
        _stored -= counts


def write(db: Connection, counts: Counter[str]) -> None:
    db.insert(_ADD, [(kind, counts[kind], time.time_ns()) for kind in sorted(counts)])
