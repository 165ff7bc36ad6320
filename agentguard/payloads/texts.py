"""Scrubbed text, kept apart from the metadata and erased when it expires."""

import hashlib
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from agentguard.db.sqlite import Database
from agentguard.engine.sinks import Part
from agentguard.payloads import slots
from agentguard.payloads.endpoint import worker_pid
from agentguard.payloads.payload import Payload, from_payload, map_leaves
from agentguard.payloads.transcript import Reason, RunText, State, Text
from agentguard.runtime.errors import UserError
from agentguard.runtime.home import private_file

FILE_NAME = "texts.db"

_RUNS_PER_ERASURE = 200  # Readers and the worker get their turn between transactions.
_NEVER = 2**63 - 1

_MIGRATIONS = [
    f"""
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
    CREATE TABLE contents (
        run INTEGER, key INTEGER,  -- A hash of the scrubbed text.
        expires_ns INTEGER NOT NULL,  -- That of the last entry that holds it.
        slot INTEGER NOT NULL,
        PRIMARY KEY (run, key)
    ) WITHOUT ROWID;
    {slots.SCHEMA}
    """
]


class Entry(NamedTuple):
    """One part of a span, to be written. With neither a payload nor a reason, it is pending."""

    run_id: str
    span_id: int
    part: Part
    expires_ns: int
    payload: Payload | None = None
    """Each leaf is scrubbed, and encoded as JSON."""
    reason: Reason | None = None


class Texts:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._path = home / FILE_NAME
        self._database = Database(self._path, _MIGRATIONS, erasable=True)

    def read(self, run_id: str, span_ids: Collection[int] | None = None) -> RunText:
        """The unexpired text of a run, or of some of its spans."""
        if not self._open():
            return RunText("none")
        with self._read() as db:
            run = db.execute(
                "SELECT id, expired OR due_ns <= ?, erased FROM runs WHERE run_id = ?",
                (now := time.time_ns(), run_id),
            ).fetchone()
            if run is None or run[2]:
                return RunText("none" if run is None else "erased")
            query = "SELECT span, part, expires_ns, piece, lack FROM entries"
            query += " WHERE run = ? AND expires_ns > ?"
            if span_ids is not None:
                query += f" AND span IN ({','.join(str(int(id_)) for id_ in span_ids)})"
            rows = db.execute(query, (run[0], now)).fetchall()
            abandoned = any(row[4] == "pending" for row in rows) and not worker_pid(self._home)
            spans: dict[int, dict[Part, Text]] = {}
            for span_id, part, _, payload, lack in rows:
                lack = "worker_died" if abandoned and lack == "pending" else lack
                spans.setdefault(span_id, {})[part] = _text(db, payload, lack)
        expires_ns = min((row[2] for row in rows), default=None)
        return RunText(_state(spans, run[1]), spans, expires_ns, bool(run[1] and spans))

    def contents(self, run_id: str) -> Iterator[bytes]:
        """Each distinct text of a run, as JSON."""
        if not self._path.exists():
            return
        with self._read() as db:
            query = "SELECT slot FROM runs JOIN contents ON run = id WHERE run_id = ?"
            yield from (slots.read(db, slot) for (slot,) in db.execute(query, (run_id,)))

    def lacking(self) -> Counter[str]:
        """How many unexpired parts are `pending`, and how many were withheld for each reason."""
        if not self._open():
            return Counter()
        with self._read() as db:
            query = "SELECT lack, count(*) FROM entries"
            query += " WHERE lack IS NOT NULL AND expires_ns > ? GROUP BY lack"
            return Counter(dict(db.execute(query, (time.time_ns(),))))

    def next_expiry_ns(self) -> int | None:
        if not self._path.exists():
            return None
        with self._read() as db:
            due: int | None = db.execute(
                "SELECT min(due_ns) FROM runs WHERE due_ns IS NOT NULL"
            ).fetchone()[0]
        return due

    def erase_expired(self) -> int:
        """Erase all text whose time is up, and return the number of runs that had some."""
        now, erased = time.time_ns(), 0
        while (self.next_expiry_ns() or _NEVER) <= now:
            with self._write() as db:
                query = "SELECT id FROM runs WHERE due_ns <= ? LIMIT ?"
                runs = [run for (run,) in db.execute(query, (now, _RUNS_PER_ERASURE))]
                db.executemany("UPDATE runs SET expired = 1 WHERE id = ?", zip(runs))
                erased += _erase(db, runs, now)
        return erased

    def erase(self, run_ids: Iterable[str]) -> int:
        """Erase the text of these runs, refuse any that comes later, and count those with text."""
        wanted, erased = list(run_ids), 0
        for start in range(0, len(wanted), _RUNS_PER_ERASURE):
            with self._write() as db:
                runs = [_run(db, id_)[0] for id_ in wanted[start : start + _RUNS_PER_ERASURE]]
                db.executemany("UPDATE runs SET erased = 1 WHERE id = ?", zip(runs))
                erased += _erase(db, runs, _NEVER)
        return erased

    def write(self, entries: Iterable[Entry]) -> set[str]:
        """Store `entries`, and return the runs that refused them because they were erased."""
        refused = set()
        with self._write() as db:
            for entry in entries:
                run, erased = _run(db, entry.run_id)
                if erased:
                    refused.add(entry.run_id)
                elif entry.expires_ns <= time.time_ns():
                    db.execute("UPDATE runs SET expired = 1 WHERE id = ?", (run,))
                else:
                    _insert(db, run, entry)
        return refused

    def give_up_pending(self, reason: Reason) -> None:
        if self._path.exists():
            with self._write() as db:
                db.execute("UPDATE entries SET lack = ? WHERE lack = 'pending'", (reason,))

    def close(self) -> None:
        self._database.close()

    def _open(self) -> bool:
        """Whether there is anything to read. A reader first erases what is due."""
        with suppress(OSError, sqlite3.OperationalError):  # A read-only copy can still be read.
            self.erase_expired()
        return self._path.exists()

    @contextmanager
    def _read(self) -> Iterator[sqlite3.Connection]:
        with self._naming_damage(), self._database.read() as db:
            yield db

    @contextmanager
    def _write(self) -> Iterator[sqlite3.Connection]:
        if private_file(self._path).stat().st_size == 0:
            # SQLite's default page holds one 2 KB result, and wastes its other half.
            with closing(sqlite3.connect(self._path)) as db:
                db.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL")
        with self._naming_damage(), self._database.write() as db:
            yield db

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError:  # A lock or a full disk, which may pass.
            raise
        except (sqlite3.DatabaseError, orjson.JSONDecodeError):
            raise UserError(
                f"{self._path} is damaged, so its text cannot be read or expire. Delete the file: "
                "the metadata is in another."
            ) from None


def _run(db: sqlite3.Connection, run_id: str) -> tuple[int, bool]:
    row = db.execute("SELECT id, erased FROM runs WHERE run_id = ?", (run_id,)).fetchone()
    if row is None:
        return db.execute("INSERT INTO runs (run_id) VALUES (?)", (run_id,)).lastrowid or 0, False
    return row[0], row[1]


def _insert(db: sqlite3.Connection, run: int, entry: Entry) -> None:
    def store(json: bytes) -> int:
        key = int.from_bytes(hashlib.sha256(json).digest()[:8], signed=True)
        query = "SELECT expires_ns, slot FROM contents WHERE run = ? AND key = ?"
        expires_ns, slot = db.execute(query, (run, key)).fetchone() or (0, slots.fill(db, json))
        row = (run, key, max(expires_ns, entry.expires_ns), slot)
        db.execute("REPLACE INTO contents VALUES (?, ?, ?, ?)", row)
        return int(slot)

    payload = None if entry.payload is None else orjson.dumps(map_leaves(entry.payload, store))
    lack = None if payload else entry.reason or "pending"
    db.execute(
        """INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (run, span, part) DO UPDATE
        SET expires_ns = excluded.expires_ns, piece = excluded.piece, lack = excluded.lack
        WHERE piece IS NULL OR excluded.piece IS NOT NULL""",
        (run, entry.span_id, entry.part, entry.expires_ns, payload, lack),
    )
    db.execute(
        "UPDATE runs SET due_ns = :due WHERE id = :run AND (due_ns IS NULL OR due_ns > :due)",
        {"run": run, "due": entry.expires_ns},
    )


def _erase(db: sqlite3.Connection, runs: Iterable[int], until_ns: int) -> int:
    due = "WHERE run = :run AND expires_ns <= :until"
    erased = 0
    for run in runs:
        which = {"run": run, "until": until_ns}
        slots.clear(db, [slot for (slot,) in db.execute(f"SELECT slot FROM contents {due}", which)])
        db.execute(f"DELETE FROM contents {due}", which)
        erased += db.execute(f"DELETE FROM entries {due}", which).rowcount > 0
        db.execute(
            """UPDATE runs SET due_ns = (SELECT min(expires_ns) FROM (
                SELECT expires_ns FROM entries WHERE run = :run
                UNION ALL SELECT expires_ns FROM contents WHERE run = :run
            )) WHERE id = :run""",
            which,
        )
    if db.execute("SELECT 1 FROM contents").fetchone() is None:
        slots.release_all(db)
    return erased


def _text(db: sqlite3.Connection, payload: bytes | None, lack: Any) -> Text:
    def content(slot: int) -> object:
        return orjson.loads(slots.read(db, slot))

    if payload is not None:
        return Text("stored", from_payload(map_leaves(orjson.loads(payload), content)))
    return Text("pending") if lack == "pending" else Text("withheld", reason=lack)


def _state(spans: dict[int, dict[Part, Text]], expired: bool) -> State:
    found = {text.state for span in spans.values() for text in span.values()}
    ranked: tuple[State, ...] = ("pending", "stored", "withheld")
    return next((state for state in ranked if state in found), "expired" if expired else "none")
