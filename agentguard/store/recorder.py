"""Writes the metadata of runs to the store, off the agent's path."""

import sqlite3
import threading
import time
from dataclasses import replace
from weakref import WeakKeyDictionary

from agentguard.db.location import Location, Server
from agentguard.db.protocol import ERRORS, BadValue, Connection, Unconfirmed, Unreachable
from agentguard.engine.records import RunRecord
from agentguard.engine.sinks import Sink
from agentguard.privacy.keys import store_key
from agentguard.privacy.labels import Pseudonyms, pseudonyms_under
from agentguard.runtime import faults
from agentguard.runtime.batch_worker import BatchWorker
from agentguard.runtime.errors import UserError
from agentguard.store import keys, losses
from agentguard.store.batches import Batch, Numbering
from agentguard.store.changes import START, Bookmark, Changes, changes_since
from agentguard.store.disk import check_room
from agentguard.store.schema import HEARTBEAT_SECONDS, LOCK, open_store
from agentguard.store.writing import write_runs

DELAY_SECONDS = 0.5
RETRY_SECONDS = 30.0
_SERVER_RETRY_SECONDS = 900.0
_RESTART_SECONDS = 20.0

# A run that waits keeps about 700 bytes alive for each span. Spans give way first, so that its
# outcome and cost still get through.
MAX_SPANS = 50_000
_MAX_RUNS = 40_000
_BATCH_SPANS = 2_500

_BAD_VALUE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    sqlite3.IntegrityError,
    sqlite3.ProgrammingError,
)


class Recorder(Sink):
    """Hears only that a run began or ended, and in between reads its new spans twice a second.

    It retries a failed write for `RETRY_SECONDS`, or longer while a server is unreachable, and
    counts what it has to drop.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        self._database = open_store(location)
        self._bookmarks: WeakKeyDictionary[RunRecord, Bookmark] = WeakKeyDictionary()
        self._reset()
        self._batch_worker = BatchWorker(
            "agentguard-recorder", self._drain, delay=DELAY_SECONDS, reset=self._reset
        )

    def _reset(self) -> None:
        self._lock = threading.RLock()  # A signal handler may interrupt the holder.
        self._queue: dict[RunRecord, int] = {}
        """The runs that have changed, and the spans that each one is counted as holding."""
        self._held = 0
        self._open: set[RunRecord] = set()
        for run, mark in list(self._bookmarks.items()):  # After a fork, the parent stores these.
            self._bookmarks[run] = changes_since(run, mark).bookmark
        self._keyed: tuple[Connection, Pseudonyms] | None = None
        self._next_heartbeat = 0.0
        self._failing_since: float | None = None
        self._unreachable = False
        self._numbering = Numbering()
        self._unconfirmed: Batch | None = None

    def run_changed(self, run: RunRecord) -> None:
        unstored = len(run.spans) - self._bookmarks.setdefault(run, START).spans
        spans = 0 if run.ended_ns is None or run in self._open else unstored
        with self._lock:
            self._held -= self._queue.pop(run, 0)
            if len(self._queue) >= _MAX_RUNS:
                _overflow(1 + spans)
            elif spans and self._held > MAX_SPANS:
                _overflow(spans)
                self._queue[_without_spans(run)] = 0
            else:
                self._queue[run] = spans
                self._held += spans
        self._batch_worker.wake()

    def hurry(self) -> None:
        self._batch_worker.hurry()

    def flush(self, timeout: float | None) -> bool:
        """It waits for a server that has only just become unreachable, as in a restart."""
        worker, began = self._batch_worker, time.monotonic()
        while True:
            left = None if timeout is None else timeout - (time.monotonic() - began)
            drained = worker.hurry().wait(left) if losses.any_unstored() else worker.flush(left)
            if not drained or (since := self._failing_since) is None:
                return drained
            too_long = time.monotonic() - since > _RESTART_SECONDS
            if too_long or not self._unreachable or (left is not None and left < DELAY_SECONDS):
                return False
            time.sleep(DELAY_SECONDS / 2)

    def _drain(self) -> None:
        with self._lock:
            queued, self._queue = self._queue, {}
        try:
            self._write_all(queued)
            self._failing_since = None
        except ERRORS as error:
            self._note_failure(error, queued)
        finally:
            if self._queue or self._open or self._unconfirmed:
                self._batch_worker.wake()

    def _write_all(self, queued: dict[RunRecord, int]) -> None:
        """Store `queued` and the open runs. What stays in `queued` was not stored."""
        if self._unconfirmed:
            self._send(self._unconfirmed)
            self._move_on(self._unconfirmed.runs)
            self._unconfirmed = None
        heartbeat = time.monotonic() >= self._next_heartbeat
        if heartbeat:
            self._next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
        batch: dict[RunRecord, Changes] = {}
        spans, ids = 0, set[str]()
        for run in [*queued, *self._open.difference(queued)]:
            if spans >= _BATCH_SPANS or run.id in ids:  # A run may be here without its spans too.
                self._write(batch, queued)
                batch, spans, ids = {}, 0, set()
            changes = changes_since(run, self._bookmarks.get(run, START))
            if heartbeat or run in queued or changes.opened or changes.ended or changes.turns:
                batch[run] = changes
                spans += 1 + len(changes.ended)
                ids.add(run.id)
        if batch or losses.any_unstored():
            self._write(batch, queued)

    def _write(self, runs: dict[RunRecord, Changes], queued: dict[RunRecord, int]) -> None:
        batch = Batch(self._numbering.next(), runs, losses.take())
        try:
            self._send(batch)
        except Unconfirmed:  # It must go again exactly as it is, before any other.
            self._unconfirmed = batch
            raise
        except Exception as error:
            losses.give_back(batch.losses)
            if not _is_bad_value(error):
                raise
            if len(runs) > 1:  # One run's value must not cost the others.
                for run, changes in runs.items():
                    self._write({run: changes}, queued)
                return
            faults.bug("the recorder", error)
            self._move_on(runs)
            self._open.difference_update(runs)
        else:
            self._move_on(runs)
        with self._lock:
            self._held -= sum(queued.pop(run, 0) for run in runs)

    def _send(self, batch: Batch) -> None:
        location = self._location
        if not isinstance(location, Server):
            check_room(location, "metadata")
        with self._database.write() as db:
            if isinstance(location, Server):
                db.lock(LOCK, shared=True)
                keys.check(db, location, claim=True)
                if not self._numbering.is_new(db, batch):
                    return
            write_runs(db, batch.runs, self._names(db), time.time_ns())
            losses.write(db, batch.losses)

    def _move_on(self, runs: dict[RunRecord, Changes]) -> None:
        for run, changes in runs.items():
            self._bookmarks[run] = changes.bookmark
            if changes.ended_ns is None:
                self._open.add(run)
            else:
                self._open.discard(run)

    def _names(self, connection: Connection) -> Pseudonyms:
        """A home that was deleted has a new key, and a new file to connect to."""
        if self._keyed is None or self._keyed[0] is not connection:
            self._keyed = connection, pseudonyms_under(store_key(self._location))
        return self._keyed[1]

    def _note_failure(self, error: Exception, unwritten: dict[RunRecord, int]) -> None:
        cause = str(error) if isinstance(error, UserError) else faults.describe(error)
        self._unreachable = isinstance(error, Unreachable)
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            local = not isinstance(self._location, Server)
            faults.lost(
                "store_outages",
                f"traces cannot be stored in {self._location} ({cause}). The agent is still "
                "guarded." + (" To store them elsewhere, set AGENTGUARD_HOME." if local else ""),
            )
        # A home that is read-only for good must not fill memory with runs that have ended.
        patience = _SERVER_RETRY_SECONDS if self._unreachable else RETRY_SECONDS
        if time.monotonic() - self._failing_since > patience:
            if ended := [run for run in unwritten if run.ended_ns is not None]:
                dropped = sum(1 + len(run.spans) for run in ended)
                faults.lost("metadata_dropped", f"dropping trace metadata ({cause}).", dropped)
            unwritten = {run: 0 for run in unwritten if run.ended_ns is None}
            self._open.difference_update(ended)
        with self._lock:
            self._queue = unwritten | self._queue
            self._held = sum(self._queue.values())


def _is_bad_value(error: Exception) -> bool:
    if isinstance(error, UserError):
        return isinstance(error, BadValue)
    return isinstance(error, _BAD_VALUE)


def _without_spans(run: RunRecord) -> RunRecord:
    trip = run.trip
    if trip and trip.span_ids:  # Only those spans tell which of its words are names to judge.
        trip = replace(trip, message=f"Run {run.id} tripped the {trip.reason} rule.")
    return replace(run, trip=trip, spans=[], ended_spans=[], turns=[])


def _overflow(count: int) -> None:
    why = "trace metadata is arriving faster than it can be stored."
    faults.lost("metadata_dropped", why, count)


_recorders: dict[Location, Recorder] = {}


def recorder_for(location: Location) -> Recorder:
    """The one recorder of this process for a store. It touches nothing until there is a run."""
    return _recorders.get(location) or _recorders.setdefault(location, Recorder(location))


def flush_recorder(location: Location, timeout: float) -> None:
    """Store what this process has recorded for that store, if anything."""
    if location in _recorders:
        _recorders[location].flush(timeout)
