"""Figures as people read them, the same in the terminal, the dashboard and notebooks."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Protocol

from agentguard.engine.money import format_dollars, to_nanos
from agentguard.views.projection import Projection

NOTHING = "-"


class Marked(Protocol):
    @property
    def estimated(self) -> bool: ...
    @property
    def assumed(self) -> bool: ...


def cost(amount: Decimal | None, row: Marked | None = None) -> str:
    """Dollars, after `~` if the tokens of `row` were estimated and `?` if a price was assumed."""
    if amount is None:
        return NOTHING
    marks = "~" * row.estimated + "?" * row.assumed if row and amount else ""
    return format_dollars(to_nanos(amount)).replace("$", f"{marks}$")


def legend(rows: Iterable[Marked]) -> list[str]:
    """What the marks on these rows mean."""
    marks = {(row.estimated, row.assumed) for row in rows}
    lines = []
    if any(estimated for estimated, _ in marks):
        lines += ["~ estimated: the provider reported no usage, so the tokens were counted here."]
    if any(assumed for _, assumed in marks):
        lines += ["? assumed: a model has no known price. Give it one with the `prices` setting."]
    return lines


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if seconds < 0.00995 else 0}f}ms"
    if seconds < 59.95:
        return f"{seconds:.{2 if seconds < 9.995 else 1}f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def count(number: int) -> str:
    """Whole below 100,000, and rounded above."""
    for size, unit in ((10**9, "B"), (10**6, "M")):
        if number >= size * 0.9995:
            return f"{number / size:.1f}{unit}"
    return f"{number:,}" if number < 100_000 else f"{number / 1000:.0f}k"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:,.1%}"


def moment(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S}"


def labels(pairs: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in pairs.items())


def projected(projection: Projection) -> str:
    return (
        f"Projection: unstopped, this run would have cost {cost(projection.cost, projection)}"
        f" by the {projection.context_window:,}-token context limit of {projection.model} "
        f"({counted(projection.turns, 'more turn')}, each {projection.growth:,.0f} tokens longer)."
    )
