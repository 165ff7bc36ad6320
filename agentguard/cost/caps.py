"""One Guard's limits on money, and how those of several Guards combine for a run."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal

from agentguard.cost import refusals
from agentguard.cost.budgets import Amounts, Budget, amount_set_for, hash_label
from agentguard.engine.money import to_dollars, to_nanos
from agentguard.engine.trips import Verdict
from agentguard.ledger.client import LedgerClient, client_for
from agentguard.ledger.memory import MemoryLedger
from agentguard.ledger.protocol import INTERNAL, Account, LedgerDown, Limit
from agentguard.ledger.windows import lasting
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
        amounts: Callable[[], Amounts] = dict,
    ) -> None:
        """`ledger` is the located URL of the ledger that keeps the budgets with a `per`.

        `amounts` gives those that were set from outside, with no query.
        """
        self.ledger, self.amounts = ledger, amounts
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


class _JobCap(Budget):
    """`max_cost`, as shared for a day by the calls that have one value of the label `JOB`."""

    def applies_to(self, labels: Mapping[str, object]) -> bool:
        return refusals.JOB in labels

    def account(self, labels: Mapping[str, object]) -> Account:
        return Account(refusals.JOB, lasting(86_400), "key", hash_label(labels[refusals.JOB]))


def job_limits(of: SpendLimits) -> SpendLimits:
    """What a Guard adds to its limits for the runs that have a key."""
    cap = [] if of.max_nanos is None else [_JobCap(to_dollars(of.max_nanos), per="day")]
    return SpendLimits(None, cap, of.ledger, enforced=of.enforced, needs_ledger=of.needs_ledger)


def refuse_a_file_for_each_replica(limit: str) -> None:
    """Call it where `limit` is kept in the ledger, and none was chosen."""
    for variable, platform in _FLEETS.items():
        if os.environ.get(variable):
            raise SettingsError(
                f"On {platform}, {limit} needs the setting ledger: with a local "
                "file, every replica could spend all of it. Set AGENTGUARD_STORE to a "
                "postgresql:// URL, or AGENTGUARD_LEDGER to a redis:// URL, or to 'sqlite' if a "
                "limit for each replica is what you want."
            )


@dataclass(slots=True)
class Charges:
    """What a run's calls are charged to in one ledger."""

    client: LedgerClient
    limits: dict[Account, Limit] = field(default_factory=dict)
    enforced: dict[Account, Budget] = field(default_factory=dict)
    observed: dict[Account, Budget] = field(default_factory=dict)
    warning: list[tuple[Account, Budget]] = field(default_factory=list)
    refuse_if_down: bool = False
    report_if_down: bool = False

    def left(self) -> int | None:
        """The least that an enforced budget has left, as last heard from the ledger."""
        limits = self.limits.items()
        left = [limit.nanos - self.client.used(each) for each, limit in limits if limit.enforced]
        return max(0, min(left)) if left else None

    def warnings(self) -> Iterator[Verdict]:
        """For the budgets that have passed their `warn_at`, unless any process has said so."""
        for account, budget in self.warning:
            page, amount = self.client.tally(account).heard, to_nanos(budget.amount)
            spent = page.charged - page.forgiven
            if spent and spent >= round(amount * (budget.warn_at or 1)):
                # A total has one window, so each reset of it begins another round.
                resets = page.forgiven if account.per == "total" else 0
                cause = f"{INTERNAL}warned {account.name} {amount} {budget.warn_at} {resets}"
                with suppress(LedgerDown):
                    if self.client.mark(account._replace(name=cause)):
                        yield refusals.nearly_spent(
                            budget, account, spent, f"{cause} {page.window}"
                        )

    def _add(self, budget: Budget, account: Account, guard: SpendLimits) -> None:
        """Budgets with one identity become one account, with the lowest of their amounts."""
        limit = Limit(to_nanos(budget.amount), guard.enforced)
        if (nanos := amount_set_for(account, guard.amounts())) is not None:
            limit = Limit(nanos, guard.enforced, declared=limit.nanos)
            budget = replace(budget, amount=to_dollars(nanos))
        self.limits[account] = min(limit, self.limits.get(account, limit), key=_strictness)
        lowest = self.enforced if guard.enforced else self.observed
        if budget.amount <= lowest.get(account, budget).amount:
            lowest[account] = budget
        if budget.warn_at is not None:
            self.warning.append((account, budget))
        self.refuse_if_down |= guard.needs_ledger and guard.enforced
        self.report_if_down |= guard.needs_ledger and not guard.enforced


def _strictness(limit: Limit) -> tuple[bool, int, int]:
    return not limit.enforced, limit.nanos, limit.declared or 0


def charges_for(guards: Iterable[SpendLimits], labels: Mapping[str, object]) -> list[Charges]:
    merged: dict[LedgerClient, Charges] = {}
    for guard in guards:
        for client, budgets in guard.by_client.items():
            for budget in budgets:
                if budget.applies_to(labels):
                    charges = merged.get(client) or merged.setdefault(client, Charges(client))
                    charges._add(budget, budget.account(labels), guard)
    return list(merged.values())
