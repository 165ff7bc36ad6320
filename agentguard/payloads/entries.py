"""The text store's own tables: its runs, and an entry for each part of a span.

An entry holds a payload's frame. The leaves are in a `PayloadStorage`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from agentguard.db.protocol import Connection, Row, batches, marks, upsert
from agentguard.engine.sinks import Part
from agentguard.payloads.payload import Payload, map_leaves
from agentguard.payloads.storage import Leaf, PayloadStorage
from agentguard.payloads.transcript import Reason

NEVER = 2**63 - 1

VERSION_1 = """
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL UNIQUE,
        due_ns INTEGER,  -- When its next text expires.
        expired INTEGER NOT NULL DEFAULT 0,
        erased INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX runs_due ON runs (due_ns) WHERE due_ns IS NOT NULL;
    CREATE TABLE entries (
        run INTEGER, span INTEGER, part TEXT,
        expires_ns INTEGER NOT NULL,
        piece BLOB,  -- Its leaves are slots.
        lack TEXT,  -- Without a piece: 'pending', or why it was withheld.
        PRIMARY KEY (run, span, part)
    ) WITHOUT ROWID;
    CREATE INDEX entries_lack ON entries (lack) WHERE lack IS NOT NULL;
"""

_PUT_ENTRIES = upsert("entries", "run span part", "expires_ns piece lack")
_PUT_ENTRIES += " WHERE entries.piece IS NULL OR excluded.piece IS NOT NULL"


class Entry(NamedTuple):
    """One part of a span, to be written. With neither a payload nor a reason, it is pending."""

    run_id: str
    span_id: int
    part: Part
    expires_ns: int
    payload: Payload | None = None
    """Each leaf is scrubbed, and encoded as JSON."""
    reason: Reason | None = None


def find(db: Connection, run_id: str) -> int | None:
    run = db.execute("SELECT id FROM runs WHERE run_id = ?", (run_id,)).fetchone()
    return run[0] if run else None


def find_or_add(db: Connection, run_ids: Row) -> dict[str, tuple[int, bool]]:
    """Each run's key, made on first need, and whether its text was erased on request."""
    found: dict[str, tuple[int, bool]] = {}
    for some in batches(sorted(set(run_ids))):
        db.insert("INSERT INTO runs (run_id) VALUES {} ON CONFLICT DO NOTHING", [*zip(some)])
        query = f"SELECT run_id, id, erased FROM runs WHERE run_id IN ({marks(some)})"
        found |= {run_id: (run, bool(erased)) for run_id, run, erased in db.execute(query, some)}
    return found


def leaves_of(payload: Payload | None) -> list[Any]:
    found: list[Any] = []
    if payload is not None:
        map_leaves(payload, found.append)
    return found


def insert(db: Connection, storage: PayloadStorage, entries: list[tuple[int, Entry]]) -> None:
    leaves = [
        Leaf(run, entry.expires_ns, json)
        for run, entry in entries
        for json in leaves_of(entry.payload)
    ]
    numbers = iter(storage.write(db, leaves))
    rows: dict[Row, Row] = {}
    due: dict[int, int] = {}
    for run, (_, span_id, part, expires_ns, payload, reason) in entries:
        place = run, span_id, part
        if payload is not None:
            frame = orjson.dumps(map_leaves(payload, lambda _: next(numbers)))
            rows[place] = expires_ns, frame, None
        elif place not in rows or rows[place][1] is None:
            rows[place] = expires_ns, None, reason or "pending"
        due[run] = min(expires_ns, due.get(run, NEVER))
    db.insert(_PUT_ENTRIES, [(*place, *rest) for place, rest in rows.items()])
    for run, due_ns in due.items():
        query = "UPDATE runs SET due_ns = ? WHERE id = ? AND (due_ns IS NULL OR due_ns > ?)"
        db.send(query, (due_ns, run, due_ns))


def renumber(db: Connection, run: int, moved: Mapping[int, int]) -> None:
    query = "SELECT span, part, piece FROM entries WHERE run = ? AND piece IS NOT NULL"
    for span, part, old in db.execute(query, (run,)).fetchall():
        new = orjson.dumps(map_leaves(orjson.loads(old), lambda n: moved.get(n, n)))
        if new != old:
            query = "UPDATE entries SET piece = ? WHERE (run, span, part) = (?, ?, ?)"
            db.send(query, (new, run, span, part))


def erase(
    db: Connection, storage: PayloadStorage, runs: Sequence[int], why: str, until_ns: int
) -> int:
    """Erase what expires by then, set the runs' flag `why`, and count those that had text."""
    if not runs:
        return 0
    due = f"FROM entries WHERE run IN ({marks(runs)}) AND expires_ns <= ?"
    (erased,) = db.execute(f"SELECT count(DISTINCT run) {due}", (*runs, until_ns)).fetchone()
    db.send(f"DELETE {due}", (*runs, until_ns))
    db.send(
        f"""UPDATE runs SET due_ns = (SELECT min(expires_ns) FROM entries WHERE run = runs.id),
        {why} = 1 WHERE id IN ({marks(runs)})""",
        runs,
    )
    storage.erase(db, runs, until_ns)
    return int(erased)
