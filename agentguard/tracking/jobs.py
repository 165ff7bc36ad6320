"""Attempts at one job: the runs with one key share `max_cost`, and rest after a trip."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from agentguard.cost.budgets import hash_label
from agentguard.cost.caps import SpendLimits, job_limits, refuse_a_file_for_each_replica
from agentguard.engine.trips import LOOPS, Verdict
from agentguard.ledger.client import PROBE_SECONDS, STALL_SECONDS, LedgerClient, client_for
from agentguard.ledger.protocol import INTERNAL, Account, Balance, LedgerDown
from agentguard.ledger.windows import end_of, lasting
from agentguard.runtime import waiting
from agentguard.runtime.state import on_event_loop
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run

_STARTS_A_COOLDOWN = LOOPS | {"max_steps", "max_cost", "max_seconds"}
"""Trips that the job caused, and that another attempt would cause again."""


class Jobs:
    """One Guard's. All that it knows is in the ledger, so that every process agrees."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.limits: SpendLimits | None = None
        """Made for the first attempt, since most Guards never need a ledger."""

    @contextmanager
    def attempt(self, run: Run, key: str) -> Iterator[None]:
        """Raise while `key` cools down. The block's calls must carry it as their label `JOB`."""
        if (settings := self._policy.settings).ledger is None and settings.store is None:
            refuse_a_file_for_each_replica("a run's key")
        self.limits = self.limits or job_limits(self._policy.spend_limits)
        run.budget.join(self.limits)
        if (seconds := settings.cooldown) is None:
            yield
            return
        cooldown = Account(f"{INTERNAL}cooldown", lasting(seconds), "key", hash_label(key))
        client = client_for(self.limits.ledger)
        if verdict := _check(client, cooldown, seconds):
            run.apply(self._policy.own(verdict))
        earlier = run.record.trip
        try:
            yield
        finally:
            trip = run.record.trip
            if trip and trip is not earlier and trip.enforced and trip.reason in _STARTS_A_COOLDOWN:
                with suppress(LedgerDown):
                    waiting.off_loop(partial(client.mark, cooldown))


def _check(client: LedgerClient, cooldown: Account, seconds: float) -> Verdict | None:
    for mark in _marks(client, cooldown):
        ends = end_of(cooldown.per, mark.window)
        advice = f"Retry after {ends:%Y-%m-%d %H:%M:%S} UTC, or shorten cooldown."
        return Verdict("cooldown", "an earlier run with this key tripped", advice, seconds)
    return None


def _marks(client: LedgerClient, cooldown: Account) -> list[Balance]:
    """There are none if the ledger is down: the first paid call then follows `ledger_down`."""
    give_up = time.monotonic() + STALL_SECONDS
    while True:
        try:
            return waiting.off_loop(partial(client.balances, cooldown))
        except LedgerDown as error:
            if not error.stalled or on_event_loop() or time.monotonic() > give_up:
                return []
        waiting.sleep(PROBE_SECONDS)
