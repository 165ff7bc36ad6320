"""Which process of a host or a fleet alerts for a cause that they all meet, such as a budget."""

import hashlib
import time
from contextlib import suppress

from agentguard.db.location import Location, database_at
from agentguard.db.protocol import ERRORS, Schema, upsert
from agentguard.engine.trips import Trip

CLAIM_SECONDS = 300.0
"""Longer than all the retries. If its alert was not delivered by then, the next trip sends it."""

_CLOSED_SECONDS = 32 * 86_400.0  # Longer than any window.
_MIGRATIONS = ["CREATE TABLE incidents (key BLOB PRIMARY KEY, until REAL NOT NULL) WITHOUT ROWID"]
_CLAIM = "INSERT INTO incidents VALUES (?, ?) ON CONFLICT DO NOTHING"
_CLOSE = upsert("incidents", "key", "until")


def alert_id(trip: Trip) -> str:
    """Shared by the trips that make one alert. A budget that was raised and spent again is news."""
    return _key(f"{trip.incident or trip.run_id} {trip.limit} {trip.enforced}").hex()


class Incidents:
    def __init__(self, location: Location) -> None:
        self._database = database_at(location, Schema("alerts", _MIGRATIONS), timeout=0.5)
        self._closed: set[bytes] = set()

    def claim(self, incident: str) -> bool:
        """Whether it falls to us. When in doubt it does: two alerts are better than none."""
        key, now = _key(incident), time.time()
        try:
            with self._database.write() as db:
                db.execute("DELETE FROM incidents WHERE until < ?", (now,))
                row = (key, now + CLAIM_SECONDS)
                return db.execute(_CLAIM, row).rowcount > 0
        except ERRORS:
            return key not in self._closed

    def close(self, incident: str) -> None:
        """Its alert was delivered."""
        key = _key(incident)
        self._closed.add(key)
        with suppress(*ERRORS), self._database.write() as db:
            db.insert(_CLOSE, [(key, time.time() + _CLOSED_SECONDS)])
            self._closed.discard(key)


def _key(incident: str) -> bytes:
    return hashlib.sha256(incident.encode(errors="replace")).digest()[:16]
