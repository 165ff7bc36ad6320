"""Writes the metadata of runs to the store, off the agent's path."""

import sqlite3
import time
from collections import defaultdict, deque
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentguard.engine.sinks import Sink
from agentguard.engine.spans import RunRecord, Span
from agentguard.privacy.labels import Pseudonyms, pseudonyms_under
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError
from agentguard.runtime.pump import Pump
from agentguard.store import losses
from agentguard.store.keys import store_key
from agentguard.store.schema import HEARTBEAT_SECONDS, STORE_ERRORS, open_store
from agentguard.store.writing import Changes, write_runs

if TYPE_CHECKING:
    from agentguard.engine.turns import Turn

DELAY_SECONDS = 0.5
RETRY_SECONDS = 30.0

# An event keeps about 500 bytes of metadata alive. Spans give way first, so that a run's
# outcome and cost still get through.
MAX_EVENTS = 100_000
_ROOM_FOR_RUNS = 20_000
_BATCH_EVENTS = 5_000
_PROBE_EVENTS = 100  # While writes fail, each try is cheap.

_CHANGED, _OPENED, _ENDED, _TURN = range(4)
_BAD_VALUE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    sqlite3.IntegrityError,
    sqlite3.ProgrammingError,
)

Event = tuple[int, RunRecord, Any, int]


class Recorder(Sink):
    """Retries a failed write for `RETRY_SECONDS`, and counts what it has to drop."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._database = open_store(home)
        self._reset()
        self._pump = Pump(
            "agentguard-recorder", self._drain, delay=DELAY_SECONDS, reset=self._reset
        )

    def _reset(self) -> None:
        self._queue: deque[Event] = deque()
        self._open: set[RunRecord] = set()
        self._next_heartbeat = 0.0
        self._failing_since: float | None = None

    def run_changed(self, run: RunRecord) -> None:
        self._put((_CHANGED, run, None, run.nanos), MAX_EVENTS + _ROOM_FOR_RUNS)

    def span_started(self, run: RunRecord, span: Span) -> None:
        self._put((_OPENED, run, span, run.nanos), MAX_EVENTS)

    def span_ended(self, run: RunRecord, span: Span) -> None:
        self._put((_ENDED, run, span, run.nanos), MAX_EVENTS)

    def turn_ended(self, run: RunRecord, turn: "Turn") -> None:
        self._put((_TURN, run, turn, run.nanos), MAX_EVENTS)

    def flush(self, timeout: float | None) -> bool:
        return self._pump.flush(timeout) and self._failing_since is None

    def _put(self, event: Event, limit: int) -> None:
        if len(self._queue) < limit:
            self._queue.append(event)
        else:
            faults.lost(
                "metadata_dropped", "trace metadata is arriving faster than it can be stored."
            )
        self._pump.wake()

    def _drain(self) -> None:
        try:
            if self._failing_since is not None:
                self._write(min(len(self._queue), _PROBE_EVENTS))
            self._queue_heartbeats()
            waiting = len(self._queue)
            for done in range(0, waiting, _BATCH_EVENTS):
                self._write(min(waiting - done, _BATCH_EVENTS))
            if losses.unstored():
                self._write(0)
            self._failing_since = None
        except STORE_ERRORS as error:
            self._note_failure(error)
        finally:
            if self._queue or self._open:
                self._pump.wake()

    def _queue_heartbeats(self) -> None:
        # This also stores the outcome of a run whose last events were dropped.
        if (now := time.monotonic()) >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_SECONDS
            self._queue.extend([(_CHANGED, run, None, run.nanos) for run in self._open])

    def _write(self, size: int) -> None:
        """Store the oldest `size` events in one transaction, or put them back."""
        events: list[Event] = []
        try:
            with losses.transaction(self._database) as connection:
                names = pseudonyms_under(store_key(self._home))
                events = [self._queue.popleft() for _ in range(size)]
                batch = _by_run(events)
                # Read before the write: a run that ends during it has another event to come.
                still_open = {run for run in batch if run.ended_ns is None}
                still_open -= _write_apart(connection, batch, names)
        except STORE_ERRORS:
            self._queue.extendleft(reversed(events))
            raise
        self._open = self._open.difference(batch) | still_open

    def _note_failure(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, UserError) else faults.describe(error)
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            faults.lost(
                "store_outages",
                f"traces cannot be stored in {self._home} ({cause}). The agent is still guarded. "
                "To store them elsewhere, set AGENTGUARD_HOME.",
            )
        # A home that is read-only for good must not fill memory with runs that have ended.
        if time.monotonic() - self._failing_since > RETRY_SECONDS and self._queue:
            dropped = [self._queue.popleft() for _ in range(len(self._queue))]
            faults.lost("metadata_dropped", f"dropping trace metadata ({cause}).", len(dropped))


def _by_run(events: list[Event]) -> dict[RunRecord, Changes]:
    batch: defaultdict[RunRecord, Changes] = defaultdict(Changes)
    for what, run, item, nanos in events:
        changes = batch[run]
        if nanos > changes.nanos:
            changes.nanos = nanos
        if what == _OPENED:
            changes.opened[item.id] = item
        elif what == _ENDED:
            changes.opened.pop(item.id, None)
            changes.ended.append(item)
        elif what == _TURN:
            changes.turns.append(item)
    return batch


def _write_apart(
    connection: sqlite3.Connection, batch: dict[RunRecord, Changes], names: Pseudonyms
) -> set[RunRecord]:
    """Write `batch`, less the runs that hold a value which cannot be stored. Returns those."""
    connection.execute("SAVEPOINT batch")
    refused: set[RunRecord] = set()
    try:
        write_runs(connection, batch, names, time.time_ns())
    except _BAD_VALUE as error:
        connection.execute("ROLLBACK TO batch")
        if len(batch) == 1:
            faults.bug("the recorder", error)
            refused.update(batch)
        else:
            for run, changes in batch.items():
                refused |= _write_apart(connection, {run: changes}, names)
    connection.execute("RELEASE batch")
    return refused


_recorders: dict[Path, Recorder] = {}


def recorder_for(home: Path) -> Recorder:
    """The one recorder of this process for `home`. It touches no file until there is a run."""
    return _recorders.get(home) or _recorders.setdefault(home, Recorder(home))


def flush_recorder(home: Path, timeout: float) -> None:
    """Store what this process has recorded for `home`, if anything."""
    if home in _recorders:
        _recorders[home].flush(timeout)
