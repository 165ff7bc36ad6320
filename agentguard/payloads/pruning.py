"""Removing the runs that are older than `metadata_ttl`, with any text that they still have."""

import time
from contextlib import closing

from agentguard.db.location import Location
from agentguard.db.protocol import ERRORS
from agentguard.payloads.texts import Texts
from agentguard.runtime import faults
from agentguard.runtime.batch_worker import BatchWorker
from agentguard.runtime.errors import UserError
from agentguard.store.erasure import old_runs, remove_runs
from agentguard.store.queries import Store

_MAX_INTERVAL_SECONDS = 60.0
_SECONDS_AT_ONCE = 1.0  # An agent's process has other work, and may be about to exit.


def prune(location: Location, ttl: float, seconds: float = float("inf")) -> int:
    """Remove old runs for up to about so many seconds, and return how many went."""
    before_ns, give_up = max(0, time.time_ns() - round(ttl * 1e9)), time.monotonic() + seconds
    removed = 0
    with closing(Store(location)) as store, closing(Texts(location)) as texts:
        while time.monotonic() < give_up and (run_ids := old_runs(store, before_ns)):
            texts.forget(run_ids)  # First: without its labels, no erasure request could find it.
            remove_runs(store, run_ids)
            removed += len(run_ids)
    return removed


class _Pruner:
    def __init__(self, location: Location, ttl: float) -> None:
        self._location = location
        self._ttl = ttl
        interval = min(max(ttl / 10, _SECONDS_AT_ONCE), _MAX_INTERVAL_SECONDS)
        self.worker = BatchWorker(
            "agentguard-pruning", self._prune, delay=interval, reset=lambda: None
        )

    def _prune(self) -> None:
        self.worker.wake()
        try:
            prune(self._location, self._ttl, _SECONDS_AT_ONCE)
        except ERRORS as error:
            why = str(error) if isinstance(error, UserError) else faults.describe(error)
            faults.warn_once("not_pruned", f"could not remove old runs: {why}")


_pruners: dict[tuple[Location, float], _Pruner] = {}


def keep_pruning(location: Location, ttl: float) -> None:
    """Prune about once a minute for as long as this process lives, and as it exits."""
    key = location, ttl
    (_pruners.get(key) or _pruners.setdefault(key, _Pruner(location, ttl))).worker.wake()
