"""Limits on what runs spend together."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from agentguard.engine.money import Dollars, parse_dollars
from agentguard.ledger.protocol import Account
from agentguard.ledger.windows import Period
from agentguard.runtime.errors import SettingsError

_DEFAULT_NAMES: dict[Period | None, str] = {
    "minute": "per-minute",
    "hour": "hourly",
    "day": "daily",
    "month": "monthly",
    None: "total",
}
_KEYS = ("amount", "per", "by", "name")


@dataclass(frozen=True, slots=True, init=False)
class Budget:
    """Dollars that runs share in each UTC minute, hour, day or month.

    Without `per`, it covers the Guard's life, in memory. With `by`, each value of that label has
    the amount to itself. `name`, `per` and `by` identify it: changing the amount keeps the spend.
    """

    amount: Decimal
    per: Period | None
    by: str | None
    name: str

    def __init__(
        self,
        amount: Dollars,
        per: Period | None = None,
        by: str | None = None,
        name: str | None = None,
    ) -> None:
        try:
            dollars = parse_dollars(amount)
        except ValueError as error:
            raise SettingsError(f"a budget's amount: {error}") from None
        period = None if per is None else str(per).strip().lower()
        if period not in _DEFAULT_NAMES:
            raise SettingsError(f"a budget's per is minute, hour, day or month, not {per!r}")
        by, name = _word("by", by), _word("name", name)
        name = name or _DEFAULT_NAMES[period] + (f"-by-{by}" if by else "")
        for field, value in zip(_KEYS, (dollars, period, by, name), strict=True):
            object.__setattr__(self, field, value)

    def account(self, labels: Mapping[str, object]) -> Account:
        """Where a run with these labels is charged. Runs that lack the label share one account."""
        value = labels.get(self.by) if self.by else None
        return Account(self.name, self.per, self.by or "", hash_label(value))


def hash_label(value: object) -> str:
    """A label's value as ledgers hold it, the same on every host."""
    if value is None or value == "":
        return ""
    text = f"agentguard label {value}".encode(errors="backslashreplace")
    return hashlib.sha256(text).hexdigest()[:20]


def _word(key: str, value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise SettingsError(f"a budget's {key} is one name, such as 'customer', not {value!r}")
    return value.strip()


def parse_budgets(value: object) -> tuple[Budget, ...]:
    """Read one budget or a list of them, each a `Budget` or a table of its arguments."""
    return tuple(map(_parse_budget, value if isinstance(value, list | tuple | set) else [value]))


def _parse_budget(value: object) -> Budget:
    if isinstance(value, Budget):
        return value
    if not isinstance(value, Mapping):
        raise ValueError(f"expected Budget(50, per='day') or a [[budgets]] table, not {value!r}")
    for key in value:
        if key not in _KEYS:
            raise ValueError(
                f"a budget has no {key!r}: each [[budgets]] table takes {', '.join(_KEYS)}"
            )
    if "amount" not in value:
        raise ValueError("a budget needs an amount")
    return Budget(**value)
