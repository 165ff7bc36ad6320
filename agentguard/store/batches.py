"""Numbered batches, which are safe to send twice."""

import os
import time
from collections import Counter
from dataclasses import dataclass, field

from agentguard.db.protocol import Connection
from agentguard.engine.records import RunRecord
from agentguard.store.changes import Changes

_REMEMBERED_NS = 7 * 86_400 * 10**9
_CLAIM = """INSERT INTO batches VALUES (?, ?, ?) ON CONFLICT (writer) DO UPDATE
    SET number = excluded.number, written_ns = excluded.written_ns
    WHERE batches.number < excluded.number"""


@dataclass(frozen=True)
class Batch:
    number: int
    runs: dict[RunRecord, Changes]
    losses: Counter[str]


@dataclass
class Numbering:
    """One writer's numbers. Its batches arrive in order, so the server keeps only the last."""

    writer: str = field(default_factory=lambda: os.urandom(8).hex())
    last: int = 0

    def next(self) -> int:
        self.last += 1
        return self.last

    def is_new(self, db: Connection, batch: Batch) -> bool:
        """If an earlier try at this batch is still under way, this waits for its end."""
        now = time.time_ns()
        if batch.number == 1:
            db.send("DELETE FROM batches WHERE written_ns < ?", (now - _REMEMBERED_NS,))
        return db.execute(_CLAIM, (self.writer, batch.number, now)).rowcount > 0
