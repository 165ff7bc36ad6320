"""Raw text on its way from the agent to the worker. It is only ever in memory and in the pipe."""

import itertools
import math
import threading
import time
from collections import deque
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import orjson

from agentguard.privacy import protocol
from agentguard.privacy.endpoint import BROKEN, LOCK_NAME
from agentguard.privacy.launch import reach_worker
from agentguard.privacy.retention import keep_erasing
from agentguard.runtime import faults
from agentguard.runtime.pump import Pump
from agentguard.store.transcript import REASONS, Reason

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
    handovers: int = 0
    with_worker: bool = False

    @property
    def texts(self) -> int:
        return protocol.count_texts(self.data)


class Outbox:
    """Holds each batch until the worker has stored it, so a worker that dies loses nothing.

    A sender takes no lock: it appends a line to its tray, adds the length to `loose`, and calls
    `attend` if that is now past `alarm`.
    """

    def __init__(self, home: Path) -> None:
        self._home = home
        self.shortest_ttl = math.inf
        self._numbers = itertools.count()
        self._connection: Connection | None = None
        self._trays: dict[str, deque[bytes]] = {}
        self._start_afresh()
        self._pump = Pump("agentguard-text", self._drain, delay=1.0, reset=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # A signal handler or a finalizer may interrupt the holder.
        self._batches: dict[int, _Batch] = {}
        for tray in self._trays.values():
            tray.clear()
        self.loose = self.alarm = self._size = 0
        self._full_at = 0  # The worker starts while the agent works, and not as it exits.
        self._awaited = False
        self._losses = self._losses_reported = 0
        self._problems: dict[Reason, str] = {}
        self._rest_until = 0.0
        self._disconnect()

    def tray(self, options: str) -> deque[bytes]:
        """For the lines that are to be scrubbed under `options`, and are in no batch yet."""
        return self._trays.setdefault(options, deque())

    def attend(self) -> None:
        with self._lock:
            if full := self.loose > self._full_at:
                self._seal()
            else:
                self.alarm = self._full_at
        self._pump.wake()
        if full:
            self._pump.hurry()

    def withhold(self, place: protocol.Place, reason: Reason) -> bytes:
        """Count a text as lost, and give the line that says so."""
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
            self._pump.wake()
            if self._pump.flush(left) and not self._batches.keys().isdisjoint(backlog):
                time.sleep(pause if left is None else min(pause, left))
                pause = min(pause * 2, 0.25)  # Each look costs the agent's process two wake-ups.
        return True

    def _seal(self) -> None:
        """Put the loose texts in batches."""
        with self._lock:
            self.loose = self.alarm = 0  # First, so that a line that comes later is attended to.
            self._full_at = _BATCH_BYTES
            for options, tray in list(self._trays.items()):
                tray.append(b"")  # Lines may keep coming, so take those up to this mark.
                lines = list(iter(tray.popleft, b""))
                if self._size + sum(map(len, lines)) > MAX_QUEUED_BYTES:
                    lines = self._ration(lines)
                if lines:
                    number = next(self._numbers)
                    batch = _Batch(number, protocol.write_batch(number, options, lines))
                    self._batches[number] = batch
                    self._size += len(batch.data)

    def _ration(self, lines: list[bytes]) -> list[bytes]:
        kept, room = [], MAX_QUEUED_BYTES - self._size
        for line in lines:
            if len(line) > room and protocol.count_texts(line):
                line = self.withhold(protocol.read_text(line)[0], "overload")
            if room > -_NOTE_BYTES:
                kept.append(line)
                room -= len(line)
        return kept

    def _drain(self) -> None:
        keep_erasing(self._home, self.shortest_ttl)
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
                    self._pump.wake()
                return
        for batch in batches:
            self._settle(batch.number, {"worker_died": batch.texts})

    def _connect(self) -> bool:
        if self._connection is None and time.monotonic() >= self._rest_until:
            try:
                self._connection = reach_worker(self._home)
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
                self._size -= len(self._batches.pop(number).data)

    def _lose(self, reason: Reason, count: int) -> None:
        self._losses += count
        faults.lost(f"text_{reason}", self._explain(reason), count)

    def _explain(self, reason: Reason) -> str:
        why = self._problems.get(reason, f"{REASONS[reason]}.")
        return f"text is being withheld from traces, and the guard works on: {why}"


_outboxes: dict[Path, Outbox] = {}


def outbox_for(home: Path) -> Outbox:
    return _outboxes.get(home) or _outboxes.setdefault(home, Outbox(home))
