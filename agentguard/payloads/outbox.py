"""Raw text on its way from the agent to the worker. It is only ever in memory and in the pipe."""

import itertools
import math
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

import orjson

from agentguard.db.location import Location, folder_of
from agentguard.payloads import protocol
from agentguard.payloads.endpoint import BROKEN, LOCK_NAME
from agentguard.payloads.launch import reach_worker
from agentguard.payloads.link import Link
from agentguard.payloads.retention import keep_erasing
from agentguard.payloads.snapshot import snapshot
from agentguard.payloads.transcript import REASONS, Reason
from agentguard.runtime import faults
from agentguard.runtime.batch_worker import BatchWorker

MAX_QUEUED_BYTES = 16 << 20
_NOTE_BYTES = 1 << 20  # Past the limit, room to say which texts were dropped.
_BATCH_BYTES = 1 << 20
_MAX_HANDOVERS = 2  # A text that kills the worker must not do so for ever.
_REPLY_SECONDS = 60.0
_REST_SECONDS = 10.0


@dataclass(slots=True, eq=False)
class _Batch:
    number: int
    data: bytes
    size: int
    handovers: int = 0
    with_worker: bool = False

    @property
    def texts(self) -> int:
        return protocol.count_texts(self.data)


class Outbox:
    """Holds each batch until the worker has stored it, so a worker that dies loses nothing."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._home = folder_of(location)
        self.shortest_ttl = math.inf
        self._numbers = itertools.count()
        self._connection: Link | None = None
        self._start_afresh()
        self._batch_worker = BatchWorker(
            "agentguard-text", self._drain, delay=0.5, reset=self._start_afresh
        )

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # A signal handler or a finalizer may interrupt the holder.
        self._batches: dict[int, _Batch] = {}
        self._loose: defaultdict[str, list[bytes]] = defaultdict(list)
        """The lines that are in no batch yet, by scrub options."""
        self._size = 0
        self._full_at = 0  # The worker starts while the agent works, and not as it exits.
        self._awaited = False
        self._losses = self._losses_reported = 0
        self._problems: dict[Reason, str] = {}
        self._rest_until = 0.0
        self._disconnect()

    def put(self, options: str, place: protocol.Place, value: object) -> None:
        room = MAX_QUEUED_BYTES - self._size
        if room < -_NOTE_BYTES:
            self._lose("overload", 1)
            return
        try:
            line = protocol.write_text(place, snapshot(value)) if room > 0 else b""
            if len(line) >= room:
                line = self._withhold(place, "overload")
        except Exception:  # Such as a dict that another thread is changing.
            line = self._withhold(place, "failed")
        with self._lock:
            self._loose[options].append(line)
            self._size += len(line)
        self._batch_worker.wake()
        if self._size > self._full_at:
            self._seal()
            self._batch_worker.hurry()

    def _withhold(self, place: protocol.Place, reason: Reason) -> bytes:
        self._lose(reason, 1)
        return protocol.write_text(place, protocol.instead(reason))

    def flush(self, timeout: float | None) -> bool:
        """Whether all text since the last flush is now scrubbed and on disk."""
        reported = self._losses_reported
        if not self.wait_for(self.backlog(), timeout):
            return False
        self._losses_reported = self._losses
        return self._losses == reported

    def backlog(self) -> list[int]:
        with self._lock:
            self._seal()
            return list(self._batches)

    def wait_for(self, backlog: list[int], timeout: float | None) -> bool:
        """Wait until each text in `backlog` is stored or withheld."""
        deadline = None if timeout is None else time.monotonic() + timeout
        pause = 0.04
        while not self._batches.keys().isdisjoint(backlog):
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                return False
            self._awaited = True
            self._batch_worker.wake()
            if self._batch_worker.flush(left) and not self._batches.keys().isdisjoint(backlog):
                time.sleep(pause if left is None else min(pause, left))
                pause = min(pause * 2, 0.25)  # Each look costs the agent's process two wake-ups.
        return True

    def _seal(self) -> None:
        """Put the loose texts in batches."""
        with self._lock:
            while self._loose:
                options, lines = self._loose.popitem()
                number = next(self._numbers)
                data = protocol.write_batch(number, options, lines)
                self._batches[number] = _Batch(number, data, sum(map(len, lines)))
            self._full_at = self._size + _BATCH_BYTES

    def _drain(self) -> None:
        keep_erasing(self._location, self.shortest_ttl)
        with self._lock:
            self._seal()
            batches = list(self._batches.values())
        awaited, self._awaited = self._awaited, False
        for _ in range(_MAX_HANDOVERS + 1):
            batches = [batch for batch in batches if batch.number in self._batches]
            if not batches or not self._connect():
                break
            try:
                unsent = [batch for batch in batches if not batch.with_worker]
                for batch in unsent:
                    self._exchange(batch, awaited=awaited and batch is unsent[-1])
                if not unsent:
                    self._exchange(None)
            except BROKEN:
                self._take_back(batches)
            else:
                if self._batches:  # To hear that they are stored, or that the worker is gone.
                    self._batch_worker.wake()
                return
        for batch in batches:
            self._settle(batch.number, {"worker_died": batch.texts})

    def _connect(self) -> bool:
        if self._connection is None and time.monotonic() >= self._rest_until:
            try:
                self._connection = reach_worker(self._location)
                self._problems.clear()
            except OSError as error:
                self._rest_until = time.monotonic() + _REST_SECONDS
                why = faults.describe(error)
                self._problems["worker_died"] = f"no worker could run in {self._home} ({why})."
        return self._connection is not None

    def _exchange(self, batch: _Batch | None, *, awaited: bool = False) -> None:
        assert self._connection is not None
        request = b"" if batch is None else batch.data
        self._connection.send_bytes(request + protocol.AWAITED if awaited else request)
        if not self._connection.poll(_REPLY_SECONDS):
            raise TimeoutError
        reply = protocol.Reply(*orjson.loads(self._connection.recv_bytes()))
        if batch is not None:
            batch.with_worker = True
            batch.handovers += 1
        self._problems |= reply.problems
        for reason in reply.problems:  # A short script is gone before its batch is done.
            faults.warn_once(f"text_{reason}", self._explain(reason))
        for number, withheld in reply.done:
            self._settle(number, withheld)

    def _take_back(self, batches: list[_Batch]) -> None:
        self._disconnect()
        deleted = not (self._home / LOCK_NAME).exists()
        for batch in batches:
            if batch.with_worker and deleted:  # Sending it again would undo the deletion.
                self._losses += batch.texts
                self._settle(batch.number, {})
            elif batch.handovers >= _MAX_HANDOVERS:
                self._settle(batch.number, {"worker_died": batch.texts})
            batch.with_worker = False

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _settle(self, number: int, withheld: dict[Reason, int]) -> None:
        if number in self._batches:
            for reason, count in withheld.items():
                self._lose(reason, count)
            with self._lock:
                size = self._batches.pop(number).size
                self._size -= size
                self._full_at -= size

    def _lose(self, reason: Reason, count: int) -> None:
        self._losses += count
        faults.lost(f"text_{reason}", self._explain(reason), count)

    def _explain(self, reason: Reason) -> str:
        why = self._problems.get(reason, f"{REASONS[reason]}.")
        return f"text is being withheld from traces, and the guard works on: {why}"


_outboxes: dict[Location, Outbox] = {}


def outbox_for(location: Location) -> Outbox:
    return _outboxes.get(location) or _outboxes.setdefault(location, Outbox(location))
