"""Text in SQLite that leaves no copy behind when it is erased.

`secure_delete` is not enough. Deleting a row makes SQLite move its neighbours between pages, and
it does not clear the places that they left, so their text outlives them. Here a row is only ever
appended or overwritten in place, and an erased one waits for new text of about its size.
"""

import sqlite3
from collections.abc import Iterable

SCHEMA = """
CREATE TABLE slots (id INTEGER PRIMARY KEY, json BLOB NOT NULL);
CREATE TABLE free_slots (size INTEGER, slot INTEGER, PRIMARY KEY (size, slot)) WITHOUT ROWID;
"""


def fill(db: sqlite3.Connection, json: bytes) -> int:
    """Store `json`, padded with spaces, and return its slot."""
    grain = 1 << max(4, len(json).bit_length() - 6)
    size = -(-len(json) // grain) * grain
    free = db.execute("SELECT slot FROM free_slots WHERE size = ? LIMIT 1", (size,)).fetchone()
    if free is None:
        return db.execute("INSERT INTO slots (json) VALUES (?)", (json.ljust(size),)).lastrowid or 0
    slot: int = free[0]
    db.execute("DELETE FROM free_slots WHERE size = ? AND slot = ?", (size, slot))
    with db.blobopen("slots", "json", slot) as blob:
        blob.write(json.ljust(size))
    return slot


def read(db: sqlite3.Connection, slot: int) -> bytes:
    json: bytes = db.execute("SELECT json FROM slots WHERE id = ?", (slot,)).fetchone()[0]
    return json


def clear(db: sqlite3.Connection, slots: Iterable[int]) -> None:
    for slot in slots:
        with db.blobopen("slots", "json", slot) as blob:
            size = len(blob)
            blob.write(bytes(size))
        db.execute("INSERT INTO free_slots VALUES (?, ?)", (size, slot))


def release_all(db: sqlite3.Connection) -> None:
    """Give the space back, once no slot is in use."""
    db.execute("DELETE FROM slots")
    db.execute("DELETE FROM free_slots")
