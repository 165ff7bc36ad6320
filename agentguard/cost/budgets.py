"""Limits on what runs spend together."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

from agentguard.engine.money import Dollars, parse_dollars
from agentguard.ledger.protocol import INTERNAL, Account
from agentguard.runtime.errors import SettingsError

Period = Literal["minute", "hour", "day", "month", "total"]
Conditions = tuple[tuple[str, tuple[str, ...]], ...]
"""Label keys, each with the values that it may have."""
Amounts = Mapping[tuple[str, str, str], int]
"""Nano-dollars that were set from outside, by an account's name, `by` and label."""

_DEFAULT_NAMES: dict[Period | None, str] = {
    "minute": "per-minute",
    "hour": "hourly",
    "day": "daily",
    "month": "monthly",
    "total": "total",
    None: "total",
}
_PLAIN_WORD = re.compile("[A-Za-z][A-Za-z0-9_]{0,19}")


@dataclass(frozen=True, slots=True, init=False)
class Budget:
    """Dollars that runs share in each UTC minute, hour, day or month, or in `total`.

    Without `per`, it covers the Guard's life, in memory. With `by`, each value of that label has
    the amount to itself. With `where`, it applies only to runs with those labels. `warn_at` is the
    part of the amount at which one alert is sent.

    `name`, `per` and `by` identify it: changing the amount keeps the spend.
    """

    amount: Decimal
    per: Period | None
    by: str | None
    name: str
    where: Conditions
    warn_at: float | None

    def __init__(
        self,
        amount: Dollars,
        per: Period | None = None,
        by: str | None = None,
        name: str | None = None,
        *,
        where: Mapping[str, object] | Conditions | None = None,
        warn_at: float | str | None = None,
    ) -> None:
        period, by, conditions = _period(per), _word("by", by), _conditions(where)
        name = _word("name", name) or _default_name(period, by, conditions)
        if name.startswith(INTERNAL):
            raise SettingsError(f"a budget's name cannot begin with {INTERNAL!r}")
        values = _amount(amount), period, by, name, conditions, _fraction(warn_at)
        for key, value in zip(_KEYS, values, strict=True):
            object.__setattr__(self, key, value)

    def applies_to(self, labels: Mapping[str, object]) -> bool:
        return all(key in labels and str(labels[key]) in values for key, values in self.where)

    def account(self, labels: Mapping[str, object]) -> Account:
        """Where a run with these labels is charged. Runs that lack the label share one account."""
        value = labels.get(self.by) if self.by else None
        return Account(self.name, self.per, self.by or "", hash_label(value))


_KEYS = tuple(field.name for field in fields(Budget))


def amount_set_for(account: Account, amounts: Amounts) -> int | None:
    """An amount for one label value beats one for the whole budget, which has no `by` or label."""
    whole = amounts.get((account.name, "", ""))
    return amounts.get((account.name, account.by, account.label), whole)


def label_text(value: object) -> str:
    """A label's value as everything compares it. `str` would give an enum's class and name."""
    return str(value.value if isinstance(value, Enum) else value)


def label_texts(labels: Mapping[str, object]) -> dict[str, str]:
    return {label_text(key): label_text(value) for key, value in labels.items()}


def hash_label(value: object) -> str:
    """A label's value as ledgers hold it, the same on every host."""
    if value is None or value == "":
        return ""
    text = f"agentguard label {value}".encode(errors="backslashreplace")
    return hashlib.sha256(text).hexdigest()[:20]


def _amount(value: object) -> Decimal:
    try:
        return parse_dollars(value)
    except ValueError as error:
        raise SettingsError(f"a budget's amount: {error}") from None


def _period(value: object) -> Any:
    period = None if value is None else str(value).strip().lower()
    if period not in _DEFAULT_NAMES:
        raise SettingsError(
            f"a budget's per is minute, hour, day or month, or total, not {value!r}"
        )
    return period


def _conditions(where: Any) -> Conditions:
    try:
        given = dict(where or {})
    except (TypeError, ValueError):
        raise SettingsError(
            f"a budget's where is a table of labels, such as {{'plan': 'free'}}, not {where!r}"
        ) from None
    conditions = []
    for key, value in given.items():
        values = value if isinstance(value, list | tuple | set | frozenset) else [value]
        if not values or any(each is None or isinstance(each, Mapping) for each in values):
            raise SettingsError(f"a budget's where needs a value, or a list of them, for {key!r}")
        conditions.append(
            (str(_word("where key", key)), tuple(sorted(set(map(label_text, values)))))
        )
    return tuple(sorted(conditions))


def _fraction(value: object) -> float | None:
    if value is None:
        return None
    text = str(value).strip()
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        fraction = 0
    if not 0 < fraction <= 1:
        raise SettingsError(f"a budget's warn_at is a part of it, such as 0.8, not {value!r}")
    return fraction


def _default_name(per: Period | None, by: str | None, where: Conditions) -> str:
    """It goes into the ledger and into alerts, so a value that is no plain word is hashed."""
    parts = [_DEFAULT_NAMES[per], *(("by", by) if by else ())]
    for key, values in where:
        words = (each if _PLAIN_WORD.fullmatch(each) else hash_label(each)[:8] for each in values)
        parts += "for", key, *words
    return "-".join(parts)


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
