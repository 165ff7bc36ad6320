"""What one Guard brings to each run that it sees."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from agentguard.cost.caps import SpendLimits, refuse_a_file_for_each_replica
from agentguard.cost.prices import PriceBook
from agentguard.engine.sinks import Sink
from agentguard.engine.trips import Verdict
from agentguard.ledger.urls import locate
from agentguard.settings import Settings
from agentguard.store.orders import watcher_for


class Policy:
    def __init__(
        self,
        settings: Settings,
        sinks: Sequence[Sink] = (),
        text_sink: Sink | None = None,
        clock: Callable[[], int] = time.time_ns,
    ) -> None:
        self.settings = settings
        self.enforces = settings.mode == "enforce"
        self.loop_limits = settings.loop_limits
        self.fees = {name: rule.fee_nanos for name, rule in settings.tools.items() if rule.fee}
        self.label_keys = {*settings.label_keys, *(b.by for b in settings.budgets if b.by)}
        self.prices = PriceBook(settings.prices)
        self.spend_limits = spend_limits(settings)
        self.sinks = sinks
        self.controls = watcher_for(settings.location) if sinks else None
        """None for a watchdog, whose runs are in no store."""
        self.text_sink = text_sink
        self.text_seconds = settings.payload_ttl if text_sink else 0
        self.stores_alone = False
        """If set, its runs stay out of the stores of other Guards, as a test's do."""
        self.clock = clock

    def own(self, verdict: Verdict) -> Verdict:
        """A verdict under this Guard's limits, which it may only observe."""
        return verdict if self.enforces else replace(verdict, enforced=False)


def spend_limits(settings: Settings) -> SpendLimits:
    for budget in settings.all_budgets:
        if budget.per is not None and settings.ledger is None and settings.store is None:
            refuse_a_file_for_each_replica(f"the budget {budget.name!r}")
    return SpendLimits(
        settings.max_cost,
        settings.all_budgets,
        locate(settings.ledger or settings.store, settings.home),
        enforced=settings.mode == "enforce",
        needs_ledger=settings.ledger_down == "refuse",
        amounts=watcher_for(settings.location).amounts,
    )
