"""Text in SQLite that leaves no copy behind when it is erased.

`secure_delete` is not enough. Deleting a row makes SQLite move its neighbours between pages, and
it does not clear the places that they left, so their text outlives them. Here a row is only ever
appended or overwritten in place, and an erased one waits for new text of about its size.
"""

import hashlib
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import cast

from agentguard.db.protocol import Connection, Database, Row
from agentguard.payloads.storage import Leaf

_SCHEMA = """CREATE TABLE contents (
        run INTEGER, key INTEGER,  -- A hash of the scrubbed text.
        expires_ns INTEGER NOT NULL,  -- That of the last entry that holds it.
        slot INTEGER NOT NULL,
        PRIMARY KEY (run, key)
    ) WITHOUT ROWID;
CREATE TABLE slots (id INTEGER PRIMARY KEY, json BLOB NOT NULL);
CREATE TABLE free_slots (size INTEGER, slot INTEGER, PRIMARY KEY (size, slot)) WITHOUT ROWID;
"""

# A leaf outlives its entry if that was written again.
_MAKE_DUE = """UPDATE runs SET due_ns = (SELECT min(expires_ns) FROM (
    SELECT runs.due_ns AS expires_ns UNION ALL SELECT expires_ns FROM contents WHERE run = runs.id
)) WHERE id = ?"""


class Slots:
    """The `PayloadStorage` of SQLite. A leaf's number is its slot."""

    schema = _SCHEMA

    def stranded(self, *, worker_is_gone: bool) -> str:
        return "TRUE" if worker_is_gone else "FALSE"

    def write(self, db: Connection, leaves: Sequence[Leaf]) -> list[int]:
        # Most texts come twice: as a result, and in the next prompt.
        expiries: dict[tuple[int, bytes], int] = {}
        for run, expires_ns, json in leaves:
            expiries[run, json] = max(expires_ns, expiries.get((run, json), 0))
        slots = {(run, json): _store(db, run, ns, json) for (run, json), ns in expiries.items()}
        return [slots[run, json] for run, _, json in leaves]

    def read(
        self, db: Connection, run: int, numbers: Collection[int] | None = None
    ) -> Iterator[tuple[int, bytes]]:
        if numbers is None:
            numbers = [
                slot for (slot,) in db.execute("SELECT slot FROM contents WHERE run = ?", (run,))
            ]
        for slot in numbers:
            (json,) = db.execute("SELECT json FROM slots WHERE id = ?", (slot,)).fetchone()
            yield slot, json.rstrip(b" ")

    def replace(self, db: Connection, run: int, changes: Mapping[int, bytes]) -> dict[int, int]:
        query = "SELECT slot, expires_ns FROM contents WHERE run = ?"
        expiries = dict(db.execute(query, (run,)).fetchall())
        for slot in changes:
            _clear(db, "run = ? AND slot = ?", (run, slot))
        return {slot: _store(db, run, expiries[slot], json) for slot, json in changes.items()}

    def erase(self, db: Connection, runs: Sequence[int], until_ns: int) -> None:
        for run in runs:
            _clear(db, "run = ? AND expires_ns <= ?", (run, until_ns))
            db.execute(_MAKE_DUE, (run,))
        if db.execute("SELECT 1 FROM contents").fetchone() is None:  # Give the space back.
            db.execute("DELETE FROM slots")
            db.execute("DELETE FROM free_slots")

    def sweep(self, database: Database, *, at_once: bool) -> bool:
        return True  # A slot is overwritten as it is erased.


def _clear(db: Connection, which: str, parameters: Row) -> None:
    for (slot,) in db.execute(f"SELECT slot FROM contents WHERE {which}", parameters).fetchall():
        with _open(db, slot) as blob:
            blob.write(bytes(size := len(blob)))
        db.execute("INSERT INTO free_slots VALUES (?, ?)", (size, slot))
    db.execute(f"DELETE FROM contents WHERE {which}", parameters)


def _store(db: Connection, run: int, expires_ns: int, json: bytes) -> int:
    key = int.from_bytes(hashlib.sha256(json).digest()[:8], signed=True)
    query = "SELECT expires_ns, slot FROM contents WHERE run = ? AND key = ?"
    kept_until, slot = db.execute(query, (run, key)).fetchone() or (0, _fill(db, json))
    row = run, key, max(kept_until, expires_ns), slot
    db.execute("REPLACE INTO contents VALUES (?, ?, ?, ?)", row)
    return int(slot)


def _fill(db: Connection, json: bytes) -> int:
    """Store `json`, padded with spaces, and return its slot."""
    grain = 1 << max(4, len(json).bit_length() - 6)
    size = -(-len(json) // grain) * grain
    free = db.execute("SELECT slot FROM free_slots WHERE size = ? LIMIT 1", (size,)).fetchone()
    if free is None:
        (slot,) = db.new_keys("slots", "id", 1)
        db.execute("INSERT INTO slots VALUES (?, ?)", (slot, json.ljust(size)))
        return slot
    slot = int(free[0])
    db.execute("DELETE FROM free_slots WHERE size = ? AND slot = ?", (size, slot))
    with _open(db, slot) as blob:
        blob.write(json.ljust(size))
    return slot


def _open(db: Connection, slot: int) -> sqlite3.Blob:
    return cast(sqlite3.Connection, db).blobopen("slots", "json", slot)
