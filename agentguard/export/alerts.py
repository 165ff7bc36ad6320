"""Which trips alert, and their delivery off the agent's path."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from agentguard.cost.refusals import GUARDS_OWN
from agentguard.db.location import Location
from agentguard.engine.records import RunRecord
from agentguard.engine.sinks import Sink
from agentguard.engine.trips import Trip
from agentguard.export.destinations import Callback, Destination, PagerDuty, Webhook
from agentguard.export.grouping import Alert, Groups
from agentguard.export.incidents import CLAIM_SECONDS, Incidents, alert_id
from agentguard.runtime import faults, shutdown
from agentguard.runtime.batch_worker import BatchWorker

if TYPE_CHECKING:
    from agentguard.settings import Settings

MAX_QUEUED = 1000
_MAX_REMEMBERED = 10_000
_LOOK_SECONDS = 5.0

_EXPECTED = ("cooldown", "stopped", "paused")
"""Someone has heard of these already, or asked for them."""


class _Channel:
    """A destination with its own thread, so that a slow one holds up no other."""

    def __init__(self, destination: Destination, location: Location) -> None:
        self._destination = destination
        self._location = location
        self._incidents = Incidents(location)
        self._reset()
        self._batch_worker = BatchWorker(
            "agentguard-alerts", self._drain, delay=0, reset=self._reset
        )
        # It lives while a group does, since no thread can start at exit. A flush ignores it.
        self._summariser = BatchWorker(
            "agentguard-summaries", self._summarise, delay=_LOOK_SECONDS, reset=self._reset
        )

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._queue: deque[Alert] = deque()
        self._groups = Groups()
        self.is_exiting = False
        self._quiet_until: dict[str, float] = {}
        self._thread: threading.Thread | None = None
        self._losses = self._losses_reported = 0

    def put(self, run: RunRecord, trip: Trip) -> None:
        reaches_people = not isinstance(self._destination, Callback)
        if reaches_people and trip.reason in _EXPECTED:
            return
        causes, now = [alert_id(trip)], time.monotonic()
        if trip.reason != "budget_warning":  # After that, the run may still trip.
            causes.append(f"{trip.run_id} {trip.enforced}")
        with self._lock:
            if any(now < self._quiet_until.get(cause, 0) for cause in causes):
                return
            if len(self._queue) >= MAX_QUEUED:
                self._lose(f"{MAX_QUEUED:,} are waiting already")
                return
            if len(self._quiet_until) >= _MAX_REMEMBERED:
                self._quiet_until.clear()
            self._quiet_until.update(dict.fromkeys(causes, now + CLAIM_SECONDS))
            is_grouped = reaches_people and not trip.incident
            if not (is_grouped and self._groups.hold(run, trip, now)):
                self._queue.append(Alert(run, trip, alert_id(trip)))
        if self._queue:
            self._batch_worker.wake()
        if is_grouped:
            shutdown.before_exit(_end_all_groups, first=True)
            self._summariser.wake()

    def flush(self, timeout: float | None) -> bool:
        if threading.current_thread() is self._thread:  # An `on_trip` cannot wait for itself.
            return True
        reported = self._losses_reported
        if not self._batch_worker.flush(timeout):
            return False
        self._losses_reported = self._losses
        return self._losses == reported

    def _drain(self) -> None:
        self._thread = threading.current_thread()
        while self._queue:
            alert = self._queue.popleft()
            trip = alert.trip
            incident = trip.incident and f"{self._destination.identity} {alert_id(trip)}"
            if incident and not self._incidents.claim(incident):
                continue
            if problem := self._destination.send(alert, self._location):
                self._lose(problem)
            elif incident and trip.reason != "ledger_down":  # An outage may come again.
                self._incidents.close(incident)

    def _summarise(self) -> None:
        with self._lock:
            due = self._groups.summaries(math.inf if self.is_exiting else time.monotonic())
        for summary in due:
            if problem := self._destination.send(summary, self._location):
                self._lose(problem)
        if self._groups:
            self._summariser.wake()

    def _lose(self, why: str) -> None:
        self._losses += 1
        faults.counts["alerts_lost"] += 1
        message = f"an alert did not reach {self._destination.name}: {why}."
        faults.warn_once(message, message)


class Alerts(Sink):
    def __init__(self, channels: Sequence[_Channel]) -> None:
        self._channels = channels
        self._guard = os.urandom(8).hex()

    def tripped(self, run: RunRecord, trip: Trip) -> None:
        if trip.incident and trip.incident.startswith(GUARDS_OWN):
            trip = replace(trip, incident=f"{trip.incident}:{self._guard}:{os.getpid()}")
        for channel in self._channels:
            channel.put(run, trip)

    def flush(self, timeout: float | None) -> bool:
        started, delivered = time.monotonic(), True
        for channel in self._channels:
            left = None if timeout is None else max(0.0, started + timeout - time.monotonic())
            delivered &= channel.flush(left)
        return delivered


_channels: WeakValueDictionary[tuple[Destination, Location], _Channel] = WeakValueDictionary()


def _end_all_groups() -> None:
    """It comes before every worker's last drain."""
    for channel in list(_channels.values()):
        channel.is_exiting = True


def alerts_for(settings: "Settings") -> Sink:
    destinations: list[Destination] = [
        Callback(function, position) for position, function in enumerate(settings.on_trip)
    ]
    if settings.webhook:
        destinations.append(Webhook(settings.webhook))
    if settings.pagerduty_key:
        destinations.append(PagerDuty(settings.pagerduty_url, settings.pagerduty_key))
    return Alerts([_channel(destination, settings.location) for destination in destinations])


def _channel(destination: Destination, location: Location) -> _Channel:
    """Guards that see one run, and alert the same place, share a channel and so alert once."""
    key = destination, location
    return _channels.get(key) or _channels.setdefault(key, _Channel(*key))
