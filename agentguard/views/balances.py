"""Each budget's present window, with the label values that this host's traces can name."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from agentguard.cost.budgets import hash_label
from agentguard.engine.money import to_dollars, to_nanos
from agentguard.ledger.protocol import INTERNAL, Account, Balance, Ledger
from agentguard.ledger.windows import end_of, window_at
from agentguard.runtime.errors import UserError
from agentguard.settings import Settings
from agentguard.store.queries import Store


@dataclass(frozen=True)
class BalanceRow:
    name: str
    per: str
    by: str | None
    label: str | None
    """Its value if this host has stored it, or else `#` and its hash."""
    amount: Decimal
    spent: Decimal
    reserved: Decimal
    left: Decimal
    reopens: datetime | None

    @property
    def whose(self) -> str:
        if self.by is None:
            return ""
        return f"{self.by}={self.label}" if self.label else f"(no {self.by})"


def current_balances(ledger: Ledger, settings: Settings) -> list[Balance]:
    """Those in the ledger, with the amounts that are set now, and those that are still unused."""
    amounts: dict[Account, int] = {}
    for budget in sorted(settings.all_budgets, key=lambda budget: -budget.amount):
        if budget.per is not None:
            amounts[budget.account({})] = to_nanos(budget.amount)
    used = [
        balance._replace(limit=amounts.get(balance.account._replace(label=""), balance.limit))
        for balance in ledger.balances()
        if not balance.account.name.startswith(INTERNAL)
    ]
    seen = {balance.account._replace(label="") for balance in used}
    unused = [
        Balance(account, window_at(account.per, time.time()), 0, 0, amount)
        for account, amount in amounts.items()
        if account not in seen
    ]
    return used + unused


def balance_rows(
    chosen: list[Balance], store: Store, known: Iterable[str] = ()
) -> list[BalanceRow]:
    """In the order given. `known` are label values that the caller can name."""
    keys = {each.account.by for each in chosen}
    values = {hash_label(value): value for value in (*_label_values(store, keys), *known)}
    rows = []
    for (name, per, by, hashed), window, spent, reserved, limit, *_ in chosen:
        assert per is not None
        row = BalanceRow(
            name,
            per,
            by or None,
            label=values.get(hashed, f"#{hashed}") if hashed else None,
            amount=to_dollars(limit),
            spent=to_dollars(spent),
            reserved=to_dollars(reserved),
            left=to_dollars(max(0, limit - spent - reserved)),
            reopens=end_of(per, window),
        )
        rows.append(row)
    return rows


def _label_values(store: Store, keys: Iterable[str]) -> list[str]:
    try:
        return [value for key in keys for value in store.label_values(key)]
    except UserError:
        return []
