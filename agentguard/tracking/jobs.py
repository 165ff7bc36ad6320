"""Attempts at one job: the runs with one key share `max_cost`, and rest after a trip."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agentguard.cost.budgets import hash_label
from agentguard.cost.caps import SpendLimits, job_limits
from agentguard.engine.trips import LOOPS, Verdict
from agentguard.ledger.client import LedgerClient, client_for
from agentguard.ledger.protocol import INTERNAL, Account, LedgerDown
from agentguard.ledger.windows import end_of, lasting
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
        self.limits = self.limits or job_limits(self._policy.spend_limits)
        run.budget.join(self.limits)
        if (seconds := self._policy.settings.cooldown) is None:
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
                    client.mark(cooldown)


def _check(client: LedgerClient, cooldown: Account, seconds: float) -> Verdict | None:
    """If the ledger is down, the attempt's first paid call follows `ledger_down`."""
    with suppress(LedgerDown):
        for mark in client.ledger.balances(cooldown) if client.outage is None else ():
            ends = end_of(cooldown.per, mark.window)
            advice = f"Retry after {ends:%Y-%m-%d %H:%M:%S} UTC, or shorten cooldown."
            return Verdict("cooldown", "an earlier run with this key tripped", advice, seconds)
    return None
