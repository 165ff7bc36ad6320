"""Text in PostgreSQL that leaves no copy behind when it is erased.

A deleted row lives on in its table's file, in the write-ahead log, and so in replicas and backups.
Here text lies in unlogged tables, one for each hour of expiry, and each is dropped whole. One that
loses rows before its time is written afresh. The price is that a crash of the server empties them.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from agentguard.db.protocol import Connection, Database, Row, marks
from agentguard.payloads.storage import LOCK, Leaf

_HOUR_NS = 3600 * 10**9
_CLAIM_NS = 600 * 10**9
_SMALL_BYTES = 8 << 20  # To write a larger table afresh would hold up the fleet, so that waits.

# A sample of each column's values would be copied to the planner's statistics, which are logged.
_CREATE = """CREATE UNLOGGED TABLE {0} (
    run BIGINT, number BIGINT, expires_ns BIGINT NOT NULL, json BYTEA NOT NULL,
    PRIMARY KEY (run, number)
); ALTER TABLE {0} ALTER json SET STATISTICS 0"""
_PUT = """INSERT INTO {0} VALUES {{}} ON CONFLICT (run, number) DO UPDATE
    SET expires_ns = greatest({0}.expires_ns, excluded.expires_ns)"""


class Hours:
    """The `PayloadStorage` of PostgreSQL. A leaf's number is a keyed hash of it."""

    schema = """CREATE TABLE hours (
        hour BIGINT PRIMARY KEY,
        due_ns BIGINT NOT NULL,  -- When its table is next dropped or written afresh.
        changes BIGINT NOT NULL  -- How often it has lost rows since it last was.
    );
    ALTER TABLE entries ADD written TIMESTAMPTZ NOT NULL DEFAULT now();"""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def stranded(self, *, worker_is_gone: bool) -> str:
        # This host cannot see the workers of the others.
        return "written < now() - interval '10 minutes'"

    def write(self, db: Connection, leaves: Sequence[Leaf]) -> list[int]:
        numbers = []
        by_hour: defaultdict[int, dict[Row, tuple[int, int, int, bytes]]] = defaultdict(dict)
        for run, expires_ns, json in leaves:
            digest = hashlib.blake2b(json, key=self._key, digest_size=8).digest()
            numbers.append(number := int.from_bytes(digest, signed=True))
            rows = by_hour[expires_ns // _HOUR_NS]
            row = run, number, expires_ns, json
            rows[run, number] = max(row, rows.get((run, number), row))
        for hour, rows in sorted(by_hour.items()):
            new = "INSERT INTO hours VALUES (?, ?, 0) ON CONFLICT DO NOTHING"
            if db.execute(new, (hour, _end(hour))).rowcount:
                db.send(_CREATE.format(_table(hour)))
            db.insert(_PUT.format(_table(hour)), list(rows.values()))
        return numbers

    def read(
        self, db: Connection, run: int, numbers: Collection[int] | None = None
    ) -> Iterator[tuple[int, bytes]]:
        wanted = [] if numbers is None else list(numbers)
        which = "TRUE" if numbers is None else f"number IN ({marks(wanted)})"
        for hour in _hours_of(db, run):
            query = f"SELECT number, json FROM {_table(hour)} WHERE run = ? AND {which}"
            yield from db.stream(query, (run, *wanted))

    def replace(self, db: Connection, run: int, changes: Mapping[int, bytes]) -> dict[int, int]:
        for hour in _hours_of(db, run):
            for number, json in changes.items():
                change = f"UPDATE {_table(hour)} SET json = ? WHERE run = ? AND number = ?"
                _change(db, hour, change, (json, run, number))
        return {}

    def erase(self, db: Connection, runs: Sequence[int], until_ns: int) -> None:
        query = "SELECT hour FROM hours WHERE hour <= ? ORDER BY hour"
        for (hour,) in db.execute(query, (until_ns // _HOUR_NS,)).fetchall():
            change = f"DELETE FROM {_table(hour)} WHERE run IN ({marks(runs)}) AND expires_ns <= ?"
            _change(db, hour, change, (*runs, until_ns))

    def sweep(self, database: Database, *, at_once: bool) -> bool:
        now, due = time.time_ns(), "due_ns <= ? OR changes > 0" if at_once else "due_ns <= ?"
        with database.write() as db:  # The claim keeps the other hosts from doing the same.
            claim = f"UPDATE hours SET due_ns = ? WHERE {due} RETURNING hour, changes"
            claimed = db.execute(claim, (now + _CLAIM_NS, now)).fetchall()
        cleaned = [_clean(database, hour, changes) for hour, changes in claimed]
        return all(cleaned)


def _table(hour: int) -> str:
    return f"hour_{hour:d}"


def _end(hour: int) -> int:
    return min((hour + 1) * _HOUR_NS, 2**63 - 1)


def _hours_of(db: Connection, run: int) -> list[int]:
    query = (
        "SELECT hour FROM hours WHERE hour IN (SELECT expires_ns / ? FROM entries WHERE run = ?)"
    )
    return sorted(hour for (hour,) in db.execute(query, (_HOUR_NS, run)))


def _change(db: Connection, hour: int, change: str, parameters: Row) -> None:
    """Run a statement that leaves old rows in the table's file, and note when they must go."""
    now = time.time_ns()
    db.send(
        f"""WITH changed AS ({change} RETURNING 1)
        UPDATE hours SET changes = changes + 1, due_ns = least(due_ns,
            CASE WHEN pg_total_relation_size('{_table(hour)}') < ? THEN ? ELSE ? END
        ) WHERE hour = ? AND EXISTS (SELECT FROM changed)""",
        (*parameters, _SMALL_BYTES, now, now + _HOUR_NS, hour),
    )


def _clean(database: Database, hour: int, changes: int) -> bool:
    with database.write() as db:
        db.lock(LOCK)
        if not db.execute("SELECT FROM hours WHERE hour = ?", (hour,)).rowcount:
            return True
        query = f"SELECT FROM {_table(hour)} WHERE expires_ns > ? LIMIT 1"
        if not db.execute(query, (time.time_ns(),)).rowcount:
            db.send(f"DROP TABLE {_table(hour)}; DELETE FROM hours WHERE hour = ?", (hour,))
            return True
    if not database.compact(_table(hour)):
        return False
    with database.write() as db:
        query = "UPDATE hours SET changes = 0, due_ns = ? WHERE hour = ? AND changes = ?"
        db.send(query, (_end(hour), hour, changes))
    return True
