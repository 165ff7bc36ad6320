"""Scrubbed text, kept apart from the metadata and erased when it expires."""

import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import orjson

from agentguard.db.location import Location, Server, database_at, folder_of
from agentguard.db.protocol import Connection, DatabaseError, Row, Schema, batches, marks, upsert
from agentguard.engine.sinks import Part
from agentguard.payloads.endpoint import worker_pid
from agentguard.payloads.hours import Hours
from agentguard.payloads.payload import Payload, from_payload, map_leaves
from agentguard.payloads.slots import Slots
from agentguard.payloads.storage import LOCK, Leaf, PayloadStorage
from agentguard.payloads.transcript import Reason, RunText, State, Text
from agentguard.runtime.errors import UserError
from agentguard.store.disk import check_room

FILE_NAME = "texts.db"

_RUNS_PER_ERASURE = 200  # Readers and the worker get their turn between transactions.
_NEVER = 2**63 - 1

# On a fleet some text is always expiring. Hosts that keep looking let a minute's worth gather.
_SERVER_GRACE_NS = 60 * 10**9

_VERSION_1 = """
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


class Texts:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._storage: PayloadStorage = (
            Hours(location.key) if isinstance(location, Server) else Slots()
        )
        schema = Schema("texts", [_VERSION_1 + self._storage.schema], erasable=True)
        self._database = database_at(location, schema)
        self._grace_ns = 0

    def read(self, run_id: str, span_ids: Collection[int] | None = None) -> RunText:
        """The unexpired text of a run, or of some of its spans."""
        if not self._open():
            return RunText("none")
        with self._read() as db:
            run = db.execute(
                "SELECT id, expired = 1 OR due_ns <= ?, erased FROM runs WHERE run_id = ?",
                (now := time.time_ns(), run_id),
            ).fetchone()
            if run is None or run[2]:
                return RunText("none" if run is None else "erased")
            query = f"SELECT span, part, expires_ns, piece, {self._lack()} FROM entries"
            query += " WHERE run = ? AND expires_ns > ?"
            if span_ids is not None:
                query += f" AND span IN ({','.join(str(int(id_)) for id_ in span_ids) or 'NULL'})"
            rows = db.execute(f"{query} ORDER BY span, part", (run[0], now)).fetchall()
            frames = {row[:2]: orjson.loads(row[3]) for row in rows if row[3] is not None}
            numbers = {number for frame in frames.values() for number in _leaves(frame)}
            leaves = dict(self._storage.read(db, run[0], numbers))
            spans: dict[int, dict[Part, Text]] = {}
            for span_id, part, _, _, lack in rows:
                spans.setdefault(span_id, {})[part] = _text(
                    frames.get((span_id, part)), leaves, lack
                )
        expires_ns = min((row[2] for row in rows), default=None)
        return RunText(_state(spans, run[1]), spans, expires_ns, bool(run[1] and spans))

    def contents(self, run_id: str) -> Iterator[bytes]:
        """Each distinct text of a run, as JSON."""
        with self._read() as db:
            if run := _find(db, run_id):
                yield from (json for _, json in self._storage.read(db, run))

    def copy_from(self, source: "Texts", run_ids: Iterable[str]) -> None:
        """Text keeps its expiry, and a run whose text has gone still says why."""
        for run_id in run_ids if source._database.exists() else ():
            if (entries := source._entries(run_id)) is None:
                self.erase([run_id])
            elif entries:
                self.write(entries)

    def _entries(self, run_id: str) -> list[Entry] | None:
        """A run's text as it was written, or None if it was erased on request."""
        with self._read() as db:
            query = "SELECT id, expired, erased FROM runs WHERE run_id = ?"
            run, expired, erased = db.execute(query, (run_id,)).fetchone() or (0, 0, 0)
            leaves = dict(self._storage.read(db, run))
            query = """SELECT span, part, expires_ns, piece, replace(lack, 'pending', 'worker_died')
                FROM entries WHERE run = ?"""
            rows = db.execute(query, (run,)).fetchall()
        entries = [Entry(run_id, 0, "input", expires_ns=0)] if expired else []
        for span, part, expires_ns, frame, lack in rows:
            payload = frame and map_leaves(orjson.loads(frame), leaves.get)
            entries.append(Entry(run_id, span, part, expires_ns, payload, lack))
        return None if erased else entries

    def replace(self, run_id: str, changes: Mapping[bytes, bytes]) -> None:
        """Put new text in place of some of a run's `contents`, and erase the old."""
        with self._write() as db:
            if (run := _find(db, run_id)) is None:
                return
            found = {n: changes[json] for n, json in self._storage.read(db, run) if json in changes}
            if moved := self._storage.replace(db, run, found):
                query = "SELECT span, part, piece FROM entries WHERE run = ? AND piece IS NOT NULL"
                for span, part, old in db.execute(query, (run,)).fetchall():
                    new = orjson.dumps(map_leaves(orjson.loads(old), lambda n: moved.get(n, n)))
                    if new != old:
                        query = "UPDATE entries SET piece = ? WHERE (run, span, part) = (?, ?, ?)"
                        db.send(query, (new, run, span, part))
        self._storage.sweep(self._database, at_once=False)

    def lacking(self) -> Counter[str]:
        """How many unexpired parts are `pending`, and how many were withheld for each reason."""
        if not self._open():
            return Counter()
        with self._read() as db:
            query = f"SELECT {self._lack()}, count(*) FROM entries"
            query += " WHERE lack IS NOT NULL AND expires_ns > ? GROUP BY 1"
            return Counter(dict(db.execute(query, (time.time_ns(),))))

    def next_expiry_ns(self) -> int | None:
        if not self._database.exists():
            return None
        with self._read() as db:
            due: int | None = db.execute(
                "SELECT min(due_ns) FROM runs WHERE due_ns IS NOT NULL"
            ).fetchone()[0]
        return due

    def erase_expired(self) -> int:
        """Erase all text whose time is up, and return the number of runs that had some."""
        now, erased = time.time_ns(), 0
        grace_ns = self._grace_ns
        while (self.next_expiry_ns() or _NEVER) <= now - grace_ns:
            grace_ns = 0
            with self._write(erasing=True) as db:
                query = "SELECT id FROM runs WHERE due_ns <= ? LIMIT ?"
                runs = [run for (run,) in db.execute(query, (now, _RUNS_PER_ERASURE))]
                erased += self._erase(db, runs, "expired", now)
        if not grace_ns:
            self._storage.sweep(self._database, at_once=False)
        self._grace_ns = _SERVER_GRACE_NS if isinstance(self._location, Server) else 0
        return erased

    def erase(self, run_ids: Iterable[str]) -> int:
        """Erase the text of these runs, refuse any that comes later, and count those with text."""
        erased = 0
        for some in batches(list(run_ids), _RUNS_PER_ERASURE):
            with self._write(erasing=True) as db:
                runs = [run for run, _ in _runs(db, some).values()]
                erased += self._erase(db, runs, "erased", _NEVER)
        return erased

    def forget(self, run_ids: Sequence[str]) -> None:
        """Erase the text of a few hundred runs, and all record that they had any."""
        if self._database.exists():
            with self._write(erasing=True) as db:
                which = f"FROM runs WHERE run_id IN ({marks(run_ids)})"
                runs = [run for (run,) in db.execute(f"SELECT id {which}", run_ids)]
                self._erase(db, runs, "erased", _NEVER)
                db.send(f"DELETE {which}", run_ids)

    def finish_erasing(self) -> bool:
        """Clear the files now of all that was erased. False if a reader kept some there."""
        return self._storage.sweep(self._database, at_once=True)

    def _erase(self, db: Connection, runs: Sequence[int], why: str, until_ns: int) -> int:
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
        self._storage.erase(db, runs, until_ns)
        return int(erased)

    def write(self, entries: Iterable[Entry]) -> set[str]:
        """Store `entries`, and return the runs that refused them because they were erased."""
        entries = list(entries)
        if not isinstance(self._location, Server):
            check_room(self._location, "text" if any(e.payload for e in entries) else "metadata")
        with self._write() as db:
            runs, now = _runs(db, [entry.run_id for entry in entries]), time.time_ns()
            kept = [(runs[e.run_id][0], e) for e in entries if not runs[e.run_id][1]]
            for run in {run for run, entry in kept if entry.expires_ns <= now}:
                db.send("UPDATE runs SET expired = 1 WHERE id = ?", (run,))
            self._insert(db, [(run, entry) for run, entry in kept if entry.expires_ns > now])
        return {run_id for run_id, (_, erased) in runs.items() if erased}

    def _insert(self, db: Connection, entries: list[tuple[int, Entry]]) -> None:
        leaves = [
            Leaf(run, entry.expires_ns, json)
            for run, entry in entries
            for json in _leaves(entry.payload)
        ]
        numbers = iter(self._storage.write(db, leaves))
        rows: dict[Row, Row] = {}
        due: dict[int, int] = {}
        for run, (_, span_id, part, expires_ns, payload, reason) in entries:
            place = run, span_id, part
            if payload is not None:
                frame = orjson.dumps(map_leaves(payload, lambda _: next(numbers)))
                rows[place] = expires_ns, frame, None
            elif place not in rows or rows[place][1] is None:
                rows[place] = expires_ns, None, reason or "pending"
            due[run] = min(expires_ns, due.get(run, _NEVER))
        db.insert(_PUT_ENTRIES, [(*place, *rest) for place, rest in rows.items()])
        for run, due_ns in due.items():
            query = "UPDATE runs SET due_ns = ? WHERE id = ? AND (due_ns IS NULL OR due_ns > ?)"
            db.send(query, (due_ns, run, due_ns))

    def give_up_pending(self, reason: Reason) -> None:
        if self._database.exists():
            with self._write() as db:
                stranded = self._storage.stranded(worker_is_gone=True)
                db.send(
                    f"UPDATE entries SET lack = ? WHERE lack = 'pending' AND {stranded}", (reason,)
                )

    def close(self) -> None:
        self._database.close()

    def _lack(self) -> str:
        stranded = self._storage.stranded(worker_is_gone=not worker_pid(folder_of(self._location)))
        return f"CASE WHEN lack = 'pending' AND {stranded} THEN 'worker_died' ELSE lack END"

    def _open(self) -> bool:
        """Whether there is anything to read. A reader first erases what is due."""
        # A read-only copy, or a user who may only read, can still read.
        with suppress(OSError, sqlite3.OperationalError, DatabaseError):
            self.erase_expired()
        return self._database.exists()

    @contextmanager
    def _read(self) -> Iterator[Connection]:
        with self._naming_damage(), self._database.read() as db:
            yield db

    @contextmanager
    def _write(self, *, erasing: bool = False) -> Iterator[Connection]:
        with self._naming_damage(), self._database.write() as db:
            db.lock(LOCK, shared=not erasing)
            yield db

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError:  # A lock or a full disk, which may pass.
            raise
        except (sqlite3.DatabaseError, orjson.JSONDecodeError):
            raise UserError(
                f"{folder_of(self._location) / FILE_NAME} is damaged, so its text cannot be read "
                "or expire. Delete the file: the metadata is in another."
            ) from None


def _find(db: Connection, run_id: str) -> int | None:
    run = db.execute("SELECT id FROM runs WHERE run_id = ?", (run_id,)).fetchone()
    return run[0] if run else None


def _runs(db: Connection, run_ids: Row) -> dict[str, tuple[int, bool]]:
    """Each run's key, made on first need, and whether its text was erased on request."""
    found: dict[str, tuple[int, bool]] = {}
    for some in batches(sorted(set(run_ids))):
        db.insert("INSERT INTO runs (run_id) VALUES {} ON CONFLICT DO NOTHING", [*zip(some)])
        query = f"SELECT run_id, id, erased FROM runs WHERE run_id IN ({marks(some)})"
        found |= {run_id: (run, bool(erased)) for run_id, run, erased in db.execute(query, some)}
    return found


def _leaves(payload: Payload | None) -> list[Any]:
    found: list[Any] = []
    if payload is not None:
        map_leaves(payload, found.append)
    return found


def _text(frame: Payload | None, leaves: dict[int, bytes], lack: Any) -> Text:
    if not all(number in leaves for number in _leaves(frame)):
        return Text("withheld", reason="lost")
    if frame is not None:
        return Text("stored", from_payload(map_leaves(frame, lambda n: orjson.loads(leaves[n]))))
    return Text("pending") if lack == "pending" else Text("withheld", reason=lack)


def _state(spans: dict[int, dict[Part, Text]], expired: bool) -> State:
    found = {text.state for span in spans.values() for text in span.values()}
    ranked: tuple[State, ...] = ("pending", "stored", "withheld")
    return next((state for state in ranked if state in found), "expired" if expired else "none")
