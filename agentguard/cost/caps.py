"""One Guard's limits on money, and how those of several Guards combine for a run."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from agentguard.cost.budgets import Budget
from agentguard.engine.money import to_nanos
from agentguard.ledger.client import Book, book_for
from agentguard.ledger.memory import MemoryLedger
from agentguard.ledger.protocol import Account
from agentguard.ledger.urls import locate
from agentguard.runtime.errors import SettingsError

if TYPE_CHECKING:
    from agentguard.settings import Settings

_FLEETS = {"KUBERNETES_SERVICE_HOST": "Kubernetes", "AWS_LAMBDA_FUNCTION_NAME": "Lambda"}


def budgets_of(settings: "Settings") -> tuple[Budget, ...]:
    daily = () if settings.daily_budget is None else (Budget(settings.daily_budget, per="day"),)
    return tuple(dict.fromkeys((*settings.budgets, *daily)))


class Caps:
    def __init__(self, settings: "Settings") -> None:
        self.enforced = settings.mode == "enforce"
        self.max_nanos = None if settings.max_cost is None else to_nanos(settings.max_cost)
        self.needs_ledger = settings.ledger_down == "refuse"
        budgets = budgets_of(settings)
        self.label_names = tuple(dict.fromkeys(budget.by for budget in budgets if budget.by))
        """The labels that budgets are kept by."""
        self.books: dict[Book, list[Budget]] = {}
        if lifelong := [budget for budget in budgets if budget.per is None]:
            self.books[Book(MemoryLedger())] = lifelong
        if windowed := [budget for budget in budgets if budget.per is not None]:
            if settings.ledger is None:
                _refuse_a_file_for_each_replica(windowed[0])
            self.books[book_for(locate(settings.ledger, settings.home))] = windowed

    def flush(self, timeout: float | None) -> bool:
        """Try to write spend that waits for a ledger, and say whether none is left."""
        return all([book.flush(timeout) for book in self.books])  # noqa: C419


def _refuse_a_file_for_each_replica(budget: Budget) -> None:
    for variable, platform in _FLEETS.items():
        if os.environ.get(variable):
            raise SettingsError(
                f"On {platform}, the budget {budget.name!r} needs the setting ledger: with a local "
                "file, every replica could spend all of it. Set AGENTGUARD_LEDGER to a redis:// "
                "URL, or to 'sqlite' if a budget for each replica is what you want."
            )


@dataclass(slots=True)
class Charges:
    """What a run's calls are charged to in one ledger."""

    book: Book
    limits: dict[Account, tuple[int, bool]] = field(default_factory=dict)
    enforced: dict[Account, Budget] = field(default_factory=dict)
    observed: dict[Account, Budget] = field(default_factory=dict)
    refuse_if_down: bool = False
    report_if_down: bool = False


def charges_for(guards: Iterable[Caps], labels: Mapping[str, object]) -> list[Charges]:
    """Budgets with one identity become one account, with the lowest of their amounts."""
    by_book: dict[Book, Charges] = {}
    for caps in guards:
        for book, budgets in caps.books.items():
            charges = by_book.setdefault(book, Charges(book))
            charges.refuse_if_down |= caps.needs_ledger and caps.enforced
            charges.report_if_down |= caps.needs_ledger and not caps.enforced
            lowest = charges.enforced if caps.enforced else charges.observed
            for budget in budgets:
                account = budget.account(labels)
                if budget.amount <= lowest.get(account, budget).amount:
                    lowest[account] = budget
    for charges in by_book.values():
        for account, budget in (charges.observed | charges.enforced).items():
            charges.limits[account] = to_nanos(budget.amount), account in charges.enforced
    return list(by_book.values())
