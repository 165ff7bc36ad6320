"""The process that scrubs and stores the text of all that share a `home` and a store."""

import os
import signal
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from agentguard.db.location import Location, Server, folder_of
from agentguard.db.protocol import ERRORS, Unreachable
from agentguard.payloads import protocol, waiter
from agentguard.payloads.endpoint import LOCK_NAME, Endpoint, listen, withdraw
from agentguard.payloads.inbox import Batch, Inbox
from agentguard.payloads.launch import own_location
from agentguard.payloads.memory import RUN_MEMORY_SECONDS, RunScrubber
from agentguard.payloads.texts import Entry, Texts
from agentguard.payloads.transcript import Reason
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError

IDLE_SECONDS = 60.0
"""With no sender connected. While one is, its runs may go on, and need their placeholders."""

_TICK_SECONDS = 0.5
_OUTAGE_SECONDS = 120.0
_WAITER_CHECK_SECONDS = 10.0


class _HomeDeleted(Exception):
    pass


class Worker:
    def __init__(self, location: Location, endpoint: Endpoint, inbox: Inbox) -> None:
        self._location = location
        self._home = folder_of(location)
        self._endpoint = endpoint
        self._inbox = inbox
        self._texts = Texts(location)
        self._scrubber = RunScrubber(self._texts)
        self._queue: deque[Batch] = deque()
        # Why the texts that the store calls pending will never come.
        self._stranded: Reason | None = "worker_died"
        self._waiter_due = 0.0
        self._unreachable_since: float | None = None
        self.asked_to_leave = False

    def work(self) -> None:
        self._tidy()
        busy_at = time.monotonic()
        while True:
            self._admit(0 if self._queue else _TICK_SECONDS)
            if self._queue:
                self._scrub(self._queue[0])
                batch = self._queue.popleft()
                self._tidy()  # Before a sender that waits is told that its text is safe.
                self._inbox.finish(batch)
                busy_at = time.monotonic()
                continue
            self._tidy()
            patience = RUN_MEMORY_SECONDS if self._inbox.clients else IDLE_SECONDS
            idle = self.asked_to_leave or time.monotonic() - busy_at > patience
            if idle and self._inbox.close():
                return

    def _tidy(self) -> None:
        self._check_home()
        with suppress(*ERRORS):  # The next tick tries again.
            self._texts.erase_expired()
            self._scrubber.look_back()
            if self._stranded and not self._queue:
                self._texts.give_up_pending(self._stranded)
                self._stranded = None
            if not isinstance(self._location, Server):
                self._keep_a_waiter()
        self._scrubber.forget_old_runs()

    def _keep_a_waiter(self) -> None:
        """It starts with the first text, since we may be killed and not leave in good order."""
        # A service manager that has signalled all our processes would wait for a new one in vain.
        if self.asked_to_leave or time.monotonic() < self._waiter_due:
            return
        if self._texts.next_expiry_ns() is not None:
            self._waiter_due = time.monotonic() + _WAITER_CHECK_SECONDS
            waiter.ensure(self._home)

    def _admit(self, timeout: float) -> None:
        """Queue what has come, and tell readers that it is on its way."""
        arrived = self._inbox.take(timeout)
        self._queue += arrived
        if arrived:
            texts = (text for batch in arrived for text in batch.texts)
            self._check_home()
            with suppress(*ERRORS):
                self._texts.write(
                    Entry(*place, reason=protocol.reason_of(payload)) for place, payload in texts
                )

    def _scrub(self, batch: Batch) -> None:
        entries: list[Entry] = []
        written_at = time.monotonic()
        for place, payload in batch.texts:
            if protocol.reason_of(payload) is None:
                entries.append(self._entry(batch, place, payload))
            if time.monotonic() - written_at > _TICK_SECONDS:
                self._write(batch, entries)
                self._tidy()
                self._admit(0)
                entries, written_at = [], time.monotonic()
        self._write(batch, entries)

    def _entry(self, batch: Batch, place: protocol.Place, payload: bytes) -> Entry:
        reason: Reason = "no_model"
        try:
            self._scrubber.load(batch.options)
            reason = "failed"
            return Entry(*place, self._scrubber.scrub(batch.options, place[0], payload))
        except Exception as error:
            # Only a failure to load is sure to quote no text.
            told = reason == "no_model" and isinstance(error, UserError)
            problem = str(error) if told else f"the scrubber failed ({type(error).__name__})."
            batch.client.problems[reason] = problem
            batch.withheld[reason] += 1
            return Entry(*place, reason=reason)

    def _write(self, batch: Batch, entries: list[Entry]) -> None:
        if not entries:
            return
        self._check_home()
        try:
            self._scrubber.forget(self._write_patiently(entries))
        except ERRORS as error:
            where = self._location
            why = str(error) if isinstance(error, UserError) else f"{faults.describe(error)}."
            batch.client.problems["not_written"] = f"it could not be written to {where}: {why}"
            batch.withheld["not_written"] += sum(entry.payload is not None for entry in entries)
            self._stranded = "not_written"

    def _write_patiently(self, entries: list[Entry]) -> set[str]:
        """Wait out a restart of the server. The senders hold what comes meanwhile."""
        while True:
            try:
                refused = self._texts.write(entries)
            except Unreachable:
                since = self._unreachable_since = self._unreachable_since or time.monotonic()
                if self.asked_to_leave or time.monotonic() - since > _OUTAGE_SECONDS:
                    raise
                time.sleep(_TICK_SECONDS)
                self._check_home()
            else:
                self._unreachable_since = None
                return refused

    def _check_home(self) -> None:
        if Endpoint.find(self._home) != self._endpoint:
            raise _HomeDeleted


def main(folder: str) -> None:
    home = Path(folder)
    if not home.exists():
        return
    if sys.platform != "win32":
        import resource

        os.umask(0o077)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would hold raw text.
    sys.setswitchinterval(0.001)  # A script that is exiting waits for the threads that listen.
    # The wait is for a predecessor on its way out.
    with suppress(Timeout, _HomeDeleted), FileLock(home / LOCK_NAME, timeout=0.25, mode=0o600):
        listener, endpoint = listen(home)
        worker = Worker(own_location(home), endpoint, Inbox(listener, endpoint.key))
        # A service manager signals every process of a service, and then waits for them.
        signal.signal(signal.SIGTERM, lambda *_: setattr(worker, "asked_to_leave", True))
        worker.work()
        withdraw(home)
        listener.close()
