"""One Guard's limits on money, and how those of several Guards combine for a run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from agentguard.cost.budgets import Budget
from agentguard.engine.money import to_nanos
from agentguard.ledger.client import LedgerClient, client_for
from agentguard.ledger.memory import MemoryLedger
from agentguard.ledger.protocol import Account
from agentguard.runtime.errors import SettingsError

_FLEETS = {"KUBERNETES_SERVICE_HOST": "Kubernetes", "AWS_LAMBDA_FUNCTION_NAME": "Lambda"}


class SpendLimits:
    def __init__(
        self,
        max_cost: Decimal | None,
        budgets: Sequence[Budget],
        ledger: str,
        *,
        enforced: bool,
        needs_ledger: bool,
    ) -> None:
        """`ledger` is the located URL of the ledger that keeps the budgets with a window."""
        self.enforced, self.needs_ledger = enforced, needs_ledger
        self.max_nanos = None if max_cost is None else to_nanos(max_cost)
        self.by_client: dict[LedgerClient, list[Budget]] = {}
        if lifelong := [budget for budget in budgets if budget.per is None]:
            self.by_client[LedgerClient(MemoryLedger())] = lifelong
        if windowed := [budget for budget in budgets if budget.per is not None]:
            self.by_client[client_for(ledger)] = windowed

    def flush(self, timeout: float | None) -> bool:
        """Try to write spend that waits for a ledger, and say whether none is left."""
        return all([client.flush(timeout) for client in self.by_client])  # noqa: C419


def refuse_a_file_for_each_replica(budgets: Sequence[Budget]) -> None:
    """Call it where no ledger was chosen."""
    budget = next((each for each in budgets if each.per is not None), None)
    for variable, platform in _FLEETS.items():
        if budget is not None and os.environ.get(variable):
            raise SettingsError(
                f"On {platform}, the budget {budget.name!r} needs the setting ledger: with a local "
                "file, every replica could spend all of it. Set AGENTGUARD_LEDGER to a redis:// "
                "URL, or to 'sqlite' if a budget for each replica is what you want."
            )


@dataclass(slots=True)
class Charges:
    """What a run's calls are charged to in one ledger."""

    client: LedgerClient
    limits: dict[Account, tuple[int, bool]] = field(default_factory=dict)
    enforced: dict[Account, Budget] = field(default_factory=dict)
    observed: dict[Account, Budget] = field(default_factory=dict)
    refuse_if_down: bool = False
    report_if_down: bool = False


def charges_for(guards: Iterable[SpendLimits], labels: Mapping[str, object]) -> list[Charges]:
    """Budgets with one identity become one account, with the lowest of their amounts."""
    merged: dict[LedgerClient, Charges] = {}
    for caps in guards:
        for client, budgets in caps.by_client.items():
            charges = merged.setdefault(client, Charges(client))
            charges.refuse_if_down |= caps.needs_ledger and caps.enforced
            charges.report_if_down |= caps.needs_ledger and not caps.enforced
            lowest = charges.enforced if caps.enforced else charges.observed
            for budget in budgets:
                account = budget.account(labels)
                if budget.amount <= lowest.get(account, budget).amount:
                    lowest[account] = budget
    for charges in merged.values():
        for account, budget in (charges.observed | charges.enforced).items():
            charges.limits[account] = to_nanos(budget.amount), account in charges.enforced
    return list(merged.values())
