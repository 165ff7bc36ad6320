"""Writes the metadata of runs to the store, off the agent's path."""

import sqlite3
import threading
import time
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from agentguard.db.protocol import Connection
from agentguard.engine.records import RunRecord
from agentguard.engine.sinks import Sink
from agentguard.privacy.keys import store_key
from agentguard.privacy.labels import Pseudonyms, pseudonyms_under
from agentguard.runtime import faults
from agentguard.runtime.batch_worker import BatchWorker
from agentguard.runtime.errors import UserError
from agentguard.store import losses
from agentguard.store.changes import START, Bookmark, Changes, changes_since
from agentguard.store.schema import HEARTBEAT_SECONDS, STORE_ERRORS, open_store
from agentguard.store.writing import write_runs

DELAY_SECONDS = 0.5
RETRY_SECONDS = 30.0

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

    It retries a failed write for `RETRY_SECONDS`, and counts what it has to drop.
    """

    def __init__(self, home: Path) -> None:
        self._home = home
        self._database = open_store(home)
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
        worker = self._batch_worker
        drained = worker.hurry().wait(timeout) if losses.any_unstored() else worker.flush(timeout)
        return drained and self._failing_since is None

    def _drain(self) -> None:
        with self._lock:
            queued, self._queue = self._queue, {}
        try:
            self._write_all(queued)
            self._failing_since = None
        except STORE_ERRORS as error:
            self._note_failure(error, queued)
        finally:
            if self._queue or self._open:
                self._batch_worker.wake()

    def _write_all(self, queued: dict[RunRecord, int]) -> None:
        """Store `queued` and the open runs. What stays in `queued` was not stored."""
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

    def _write(self, batch: dict[RunRecord, Changes], queued: dict[RunRecord, int]) -> None:
        storable = True
        try:
            with losses.transaction(self._database) as connection:
                write_runs(connection, batch, self._names(connection), time.time_ns())
        except UserError:
            raise
        except _BAD_VALUE as error:
            if len(batch) > 1:  # One run's value must not cost the others.
                for run, changes in batch.items():
                    self._write({run: changes}, queued)
                return
            faults.bug("the recorder", error)
            storable = False
        for run, changes in batch.items():
            self._bookmarks[run] = changes.bookmark
            if storable and changes.ended_ns is None:
                self._open.add(run)
            else:
                self._open.discard(run)
            with self._lock:
                self._held -= queued.pop(run, 0)

    def _names(self, connection: Connection) -> Pseudonyms:
        """A home that was deleted has a new key, and a new file to connect to."""
        if self._keyed is None or self._keyed[0] is not connection:
            self._keyed = connection, pseudonyms_under(store_key(self._home))
        return self._keyed[1]

    def _note_failure(self, error: Exception, unwritten: dict[RunRecord, int]) -> None:
        cause = str(error) if isinstance(error, UserError) else faults.describe(error)
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            faults.lost(
                "store_outages",
                f"traces cannot be stored in {self._home} ({cause}). The agent is still guarded. "
                "To store them elsewhere, set AGENTGUARD_HOME.",
            )
        # A home that is read-only for good must not fill memory with runs that have ended.
        if time.monotonic() - self._failing_since > RETRY_SECONDS:
            if ended := [run for run in unwritten if run.ended_ns is not None]:
                dropped = sum(1 + len(run.spans) for run in ended)
                faults.lost("metadata_dropped", f"dropping trace metadata ({cause}).", dropped)
            unwritten = {run: 0 for run in unwritten if run.ended_ns is None}
            self._open.difference_update(ended)
        with self._lock:
            self._queue = unwritten | self._queue
            self._held = sum(self._queue.values())


def _without_spans(run: RunRecord) -> RunRecord:
    trip = run.trip
    if trip and trip.span_ids:  # Only those spans tell which of its words are names to judge.
        trip = replace(trip, message=f"Run {run.id} tripped the {trip.reason} rule.")
    return replace(run, trip=trip, spans=[], ended_spans=[], turns=[])


def _overflow(count: int) -> None:
    why = "trace metadata is arriving faster than it can be stored."
    faults.lost("metadata_dropped", why, count)


_recorders: dict[Path, Recorder] = {}


def recorder_for(home: Path) -> Recorder:
    """The one recorder of this process for `home`. It touches no file until there is a run."""
    return _recorders.get(home) or _recorders.setdefault(home, Recorder(home))


def flush_recorder(home: Path, timeout: float) -> None:
    """Store what this process has recorded for `home`, if anything."""
    if home in _recorders:
        _recorders[home].flush(timeout)
