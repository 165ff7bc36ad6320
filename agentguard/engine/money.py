"""Money is integer nano-dollars inside, and `Decimal` dollars wherever a user sees it."""

import re
from decimal import Decimal

Dollars = Decimal | float | str

NANOS_PER_DOLLAR = 10**9
MAX_DOLLARS = 1_000_000  # Nano-dollar sums stay exact in the doubles that Redis scripts use.

_AMOUNT = re.compile(
    r"\$?\s*((?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d\d?)?)"
)


def parse_dollars(value: object) -> Decimal:
    """Read `0.5`, `"0.50"` or `"$0.50"`."""
    match = _AMOUNT.fullmatch(str(value).strip())
    if match is None:
        raise ValueError(f"expected dollars, such as 0.50 or '$0.50', not {value!r}")
    amount = Decimal(match[1].replace(",", ""))
    if amount > MAX_DOLLARS:
        raise ValueError(f"expected at most ${MAX_DOLLARS:,}, not {value!r}")
    return amount


def to_nanos(dollars: Decimal) -> int:
    return round(dollars * NANOS_PER_DOLLAR)


def to_dollars(nanos: int) -> Decimal:
    return Decimal(nanos) / NANOS_PER_DOLLAR


def format_dollars(nanos: int) -> str:
    """Cents from a dollar up; below that, enough digits to tell small calls apart."""
    amount = abs(to_dollars(nanos))
    places = 2 if amount >= 1 else max(4, 1 - amount.adjusted())
    whole, fraction = f"{amount:,.{places}f}".split(".")
    return f"{'-' if nanos < 0 else ''}${whole}.{fraction.rstrip('0'):0<2}"
