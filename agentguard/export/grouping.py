"""Trips that are alike: the first alerts at once, and the rest come as summaries."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from agentguard.engine.records import RunRecord
from agentguard.engine.trips import Trip
from agentguard.export.incidents import alert_id

SUMMARY_SECONDS = 300.0
MAX_GROUPS = 1_000
"""Past this, as when each run has a name of its own, a trip alerts by itself."""


class Alert(NamedTuple):
    run: RunRecord
    trip: Trip
    group_id: str
    """The `alert_id` of the alert that began its group."""
    runs: int = 1
    """How many runs it reports. `run` and `trip` are the latest."""


@dataclass(slots=True)
class _Group:
    id: str
    due: float
    held: Alert | None = None


class Groups:
    """Its owner locks it. A group ends when a whole period passes with no trip."""

    def __init__(self) -> None:
        self._groups: dict[object, _Group] = {}

    def __bool__(self) -> bool:
        return bool(self._groups)

    def hold(self, run: RunRecord, trip: Trip, now: float) -> bool:
        """Whether the trip waits for a summary."""
        key = trip.reason, trip.tool, run.name, trip.enforced
        if group := self._groups.get(key):
            group.held = Alert(run, trip, group.id, 1 + (group.held.runs if group.held else 0))
        elif len(self._groups) < MAX_GROUPS:
            self._groups[key] = _Group(alert_id(trip), now + SUMMARY_SECONDS)
        return group is not None

    def summaries(self, now: float) -> list[Alert]:
        """Take those that are due by `now`."""
        due = []
        for key, group in list(self._groups.items()):
            if now < group.due:
                continue
            if group.held is None:
                del self._groups[key]
            else:
                due.append(_summary(group.held))
                group.held, group.due = None, now + SUMMARY_SECONDS
        return due


def _summary(held: Alert) -> Alert:
    runs = "1 more run" if held.runs == 1 else f"{held.runs:,} more runs"
    message = f"{runs} tripped in the same way since the last alert. The latest: {held.trip}"
    return held._replace(trip=replace(held.trip, message=message))
