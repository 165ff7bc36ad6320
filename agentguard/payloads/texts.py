"""Scrubbed text, kept apart from the metadata and erased when it expires."""

import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import orjson

from agentguard.db.location import Location, Server, database_at, folder_of
from agentguard.db.protocol import Connection, DatabaseError, Schema, batches, marks
from agentguard.engine.sinks import Part
from agentguard.payloads import entries as tables
from agentguard.payloads.endpoint import worker_pid
from agentguard.payloads.entries import NEVER, Entry, leaves_of
from agentguard.payloads.hours import Hours
from agentguard.payloads.payload import Payload, from_payload, map_leaves
from agentguard.payloads.slots import Slots
from agentguard.payloads.storage import LOCK, PayloadStorage
from agentguard.payloads.transcript import Reason, RunText, State, Text
from agentguard.runtime.errors import UserError
from agentguard.store.disk import check_room

__all__ = ["FILE_NAME", "Entry", "Texts"]

FILE_NAME = "texts.db"

_RUNS_PER_ERASURE = 200  # Readers and the worker get their turn between transactions.

# On a fleet some text is always expiring. Hosts that keep looking let a minute's worth gather.
_SERVER_GRACE_NS = 60 * 10**9


class Texts:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._storage: PayloadStorage = (
            Hours(location.key) if isinstance(location, Server) else Slots()
        )
        schema = Schema("texts", [tables.VERSION_1 + self._storage.schema], erasable=True)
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
            query = f"SELECT span, part, expires_ns, piece, {self._lack(db)} FROM entries"
            query += " WHERE run = ? AND expires_ns > ?"
            if span_ids is not None:
                query += f" AND span IN ({','.join(str(int(id_)) for id_ in span_ids) or 'NULL'})"
            rows = db.execute(f"{query} ORDER BY span, part", (run[0], now)).fetchall()
            frames = {row[:2]: orjson.loads(row[3]) for row in rows if row[3] is not None}
            numbers = {number for frame in frames.values() for number in leaves_of(frame)}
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
            if run := tables.find(db, run_id):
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
            if (run := tables.find(db, run_id)) is None:
                return
            found = {n: changes[json] for n, json in self._storage.read(db, run) if json in changes}
            if moved := self._storage.replace(db, run, found):
                tables.renumber(db, run, moved)
        self._storage.sweep(self._database, at_once=False)

    def lacking(self) -> Counter[str]:
        """How many unexpired parts are `pending`, and how many were withheld for each reason."""
        if not self._open():
            return Counter()
        with self._read() as db:
            query = f"SELECT {self._lack(db)}, count(*) FROM entries"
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
        while (self.next_expiry_ns() or NEVER) <= now - grace_ns:
            grace_ns = 0
            with self._write(erasing=True) as db:
                query = "SELECT id FROM runs WHERE due_ns <= ? LIMIT ?"
                runs = [run for (run,) in db.execute(query, (now, _RUNS_PER_ERASURE))]
                erased += tables.erase(db, self._storage, runs, "expired", now)
        if not grace_ns:
            self._storage.sweep(self._database, at_once=False)
        self._grace_ns = _SERVER_GRACE_NS if isinstance(self._location, Server) else 0
        return erased

    def erase(self, run_ids: Iterable[str]) -> int:
        """Erase the text of these runs, refuse any that comes later, and count those with text."""
        erased = 0
        for some in batches(list(run_ids), _RUNS_PER_ERASURE):
            with self._write(erasing=True) as db:
                runs = [run for run, _ in tables.find_or_add(db, some).values()]
                erased += tables.erase(db, self._storage, runs, "erased", NEVER)
        return erased

    def forget(self, run_ids: Sequence[str]) -> None:
        """Erase the text of a few hundred runs, and all record that they had any."""
        if self._database.exists():
            with self._write(erasing=True) as db:
                which = f"FROM runs WHERE run_id IN ({marks(run_ids)})"
                runs = [run for (run,) in db.execute(f"SELECT id {which}", run_ids)]
                tables.erase(db, self._storage, runs, "erased", NEVER)
                db.send(f"DELETE {which}", run_ids)

    def finish_erasing(self) -> bool:
        """Clear the files now of all that was erased. False if a reader kept some there."""
        return self._storage.sweep(self._database, at_once=True)

    def write(self, entries: Iterable[Entry]) -> set[str]:
        """Store `entries`, and return the runs that refused them because they were erased."""
        entries = list(entries)
        if not isinstance(self._location, Server):
            check_room(self._location, "text" if any(e.payload for e in entries) else "metadata")
        with self._write() as db:
            runs, now = tables.find_or_add(db, [entry.run_id for entry in entries]), time.time_ns()
            kept = [(runs[e.run_id][0], e) for e in entries if not runs[e.run_id][1]]
            for run in {run for run, entry in kept if entry.expires_ns <= now}:
                db.send("UPDATE runs SET expired = 1 WHERE id = ?", (run,))
            tables.insert(
                db, self._storage, [(run, entry) for run, entry in kept if entry.expires_ns > now]
            )
        return {run_id for run_id, (_, erased) in runs.items() if erased}

    def give_up_pending(self, reason: Reason) -> None:
        if self._database.exists():
            with self._write() as db:
                stranded = self._storage.stranded(worker_is_gone=True)
                db.send(
                    f"UPDATE entries SET lack = ? WHERE lack = 'pending' AND {stranded}", (reason,)
                )

    def close(self) -> None:
        self._database.close()

    def _lack(self, db: Connection) -> str:
        """As SQL, why an entry has no text. The worker is looked for only if some is pending."""
        if not db.execute("SELECT 1 FROM entries WHERE lack = 'pending' LIMIT 1").fetchone():
            return "lack"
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


def _text(frame: Payload | None, leaves: dict[int, bytes], lack: Any) -> Text:
    if not all(number in leaves for number in leaves_of(frame)):
        return Text("withheld", reason="lost")
    if frame is not None:
        return Text("stored", from_payload(map_leaves(frame, lambda n: orjson.loads(leaves[n]))))
    return Text("pending") if lack == "pending" else Text("withheld", reason=lack)


def _state(spans: dict[int, dict[Part, Text]], expired: bool) -> State:
    found = {text.state for span in spans.values() for text in span.values()}
    ranked: tuple[State, ...] = ("pending", "stored", "withheld")
    return next((state for state in ranked if state in found), "expired" if expired else "none")
