"""How an agent's process learns of controls. A thread polls the store, and steps read its copy."""

import math
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from agentguard.cost.budgets import Amounts
from agentguard.db.location import Location
from agentguard.engine.trips import Verdict
from agentguard.ledger.client import note_reset
from agentguard.ledger.protocol import Account
from agentguard.privacy.labels import pseudonym, pseudonyms_for
from agentguard.privacy.shapes import PSEUDONYM_PREFIX
from agentguard.runtime import faults
from agentguard.runtime.batch_worker import BatchWorker
from agentguard.runtime.errors import UserError
from agentguard.runtime.state import on_event_loop
from agentguard.store.controls import Control, ControlTables, Target

POLL_SECONDS = 1.0
IDLE_SECONDS = 60.0
"""A process that has made no call for this long stops polling, and reads before its next."""
READ_SECONDS = 2.0
"""The longest that a call waits for that reading."""
ANSWER_SECONDS = 0.3
"""While an event loop waits for it, a store that leaves a question unanswered this long is down."""

_STOPPED = Verdict(
    "stopped", "it was stopped from outside", "`agentguard controls` shows who did that."
)
_PAUSED = Verdict(
    "paused",
    "runs like it are paused",
    "`agentguard controls` shows the pause, and `agentguard resume` ends it.",
)


@dataclass(frozen=True, slots=True)
class Orders:
    """The controls that are in force."""

    stopped: frozenset[str] = frozenset()
    paused: Sequence[tuple[Target, float]] = ()
    """Each with the time, on this host's clock, at which it ends."""
    amounts: Amounts = field(default_factory=dict)
    key: bytes = b""
    """Of the pseudonyms in the pauses."""

    def verdict(
        self, run_id: str, labels: Mapping[str, str], service: str | None
    ) -> Verdict | None:
        if run_id in self.stopped:
            return _STOPPED
        for target, until in self.paused:
            is_covered = target.service in (None, service) and self._has(labels, target.labels)
            if is_covered and time.time() < until:
                return _PAUSED
        return None

    def _has(self, labels: Mapping[str, str], stored: Mapping[str, str]) -> bool:
        pairs = list(labels.items())  # The copy is atomic, and another thread may add a label.
        return all(
            any(self._is(key, stored_key) and self._is(value, stored_value) for key, value in pairs)
            for stored_key, stored_value in stored.items()
        )

    def _is(self, text: str, stored: str) -> bool:
        return text == stored or (
            stored.startswith(PSEUDONYM_PREFIX) and pseudonym(self.key, text) == stored
        )


def amounts_in(controls: Iterable[Control]) -> Amounts:
    return {
        (each.target.budget, *each.target.account): each.nanos
        for each in controls
        if each.target.budget and each.nanos is not None
    }


class OrdersWatcher:
    """A store that cannot be read changes nothing: what was last seen stays in force."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._tables = ControlTables(location, timeout=READ_SECONDS)
        self._impatient = ControlTables(location, timeout=ANSWER_SECONDS)
        self._orders = Orders()
        self._revision: object = None
        self._poller = BatchWorker(
            "agentguard-controls", self._poll, delay=POLL_SECONDS, reset=self._start_afresh
        )
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._reading = threading.Lock()
        self._is_failing = self._loop_waits = False
        self._asked_at = self._waking_at = -math.inf

    def orders(self) -> Orders:
        if time.monotonic() > self._asked_at + IDLE_SECONDS:
            self._waking_at = time.monotonic()
            self._loop_waits = on_event_loop()
            self._poller.wake()
            self._poller.hurry().wait(0 if self._is_failing else READ_SECONDS)
            self._loop_waits = False
        self._asked_at = time.monotonic()
        return self._orders

    def amounts(self) -> Amounts:
        return self.orders().amounts

    def refresh(self) -> None:
        tables = self._impatient if self._loop_waits else self._tables
        try:
            with self._reading:
                if (revision := tables.revision()) != self._revision:
                    self._orders, self._revision = self._read(tables), revision
            self._is_failing = False
        except UserError as error:
            if not self._is_failing:
                message = f"{error} The stops and pauses that were already seen stay in force."
                faults.lost("control_outages", message)
            self._is_failing = True

    def _poll(self) -> None:
        # It goes on a little longer than `orders` counts on, so that no call falls in between.
        if time.monotonic() < max(self._asked_at, self._waking_at) + IDLE_SECONDS + READ_SECONDS:
            self._poller.wake()
            self.refresh()

    def _read(self, tables: ControlTables) -> Orders:
        controls, their_time = tables.latest()
        for target in (each.target for each in controls if each.action == "reset"):
            per, epoch = target.page
            note_reset(Account(str(target.budget), per, *target.account), epoch)
        skew = time.time() - their_time
        paused = [
            (each.target, each.until.timestamp() + skew if each.until else math.inf)
            for each in controls
            if each.action == "pause"
        ]
        return Orders(
            frozenset(each.target.run for each in controls if each.target.run),
            paused,
            amounts_in(controls),
            pseudonyms_for(self._location).key if paused else b"",
        )


_watchers: dict[Location, OrdersWatcher] = {}


def stop_polling() -> None:
    """Until the next call. For tests, whose stores go away."""
    for watcher in list(_watchers.values()):
        watcher._asked_at = watcher._waking_at = -math.inf


def watcher_for(location: Location) -> OrdersWatcher:
    """The one watcher of this process for a store. It reads nothing until there is a call."""
    return _watchers.get(location) or _watchers.setdefault(location, OrdersWatcher(location))
