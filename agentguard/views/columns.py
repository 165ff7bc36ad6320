"""The columns of each table of statistics, the same in every reader."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from agentguard.views.display import cost, count, duration, percent


class Figure(NamedTuple):
    title: str
    optional: int
    """Where room is short, columns are left out from the highest number down. 0 always stays."""
    cell: Callable[[Any], str]
    field: str = ""
    """The attribute that it shows, and sorts by."""


def _plain(title: str, optional: int, field: str, show: Callable[[Any], str]) -> Figure:
    return Figure(title, optional, lambda row: show(getattr(row, field)), field)


def _money(title: str, optional: int, field: str) -> Figure:
    return Figure(title, optional, lambda row: cost(getattr(row, field), row), field)


TOOL_COSTS = [
    _money("Choosing", 0, "choosing_cost"),
    _money("Inside", 0, "inside_cost"),
    _money("Carrying", 0, "carrying_cost"),
    _money("Cost", 1, "cost"),
]
TOOL_NOTE = (
    "Choosing: the turns that proposed the tool, less what they paid for carrying.\n"
    "Inside: its fee and the calls that it made.\n"
    "Carrying: sending its results again in later prompts."
)
_TASK = [
    _plain("Runs", 0, "runs", count),
    _plain("Success", 2, "success_rate", percent),
    _plain("Trips", 5, "trips", count),
    _money("Cost", 4, "cost"),
    _money("Per run", 1, "cost_per_run"),
    _money("Per success", 0, "cost_per_success"),
    _plain("Revenue", 3, "revenue", cost),
    _money("Margin", 0, "margin"),
    _plain("Margin %", 6, "margin_rate", percent),
]


def aligned(cells: Iterable[str]) -> list[str]:
    """Pad amounts with spaces as wide as a digit, so that a column's decimal points line up."""
    places = [(cell, len(cell.partition(".")[2]) if cell.count("$") == 1 else 0) for cell in cells]
    most = max((digits for _, digits in places), default=0)
    return [cell + "\N{FIGURE SPACE}" * (most - digits if digits else 0) for cell, digits in places]


def cells(rows: Sequence[Any], shown: Sequence[Figure]) -> list[tuple[str, ...]]:
    """The figures of each row, aligned."""
    return list(zip(*(aligned(map(figure.cell, rows)) for figure in shown), strict=True))


def heading(grouping: str, key: str | None) -> str:
    """The title of the column of names."""
    return key or ("Day (UTC)" if grouping == "day" else grouping.title())


def figures(grouping: str) -> list[Figure]:
    if grouping == "task":
        return _TASK
    unit = "run" if grouping in ("label", "day") else "call"
    return [
        _plain(f"{unit.title()}s", 0, "calls", count),
        _plain("Errors", 2, "error_rate", percent),
        _plain("P50", 3, "p50", duration),
        _plain("P95", 0, "p95", duration),
        _plain("P99", 4, "p99", duration),
        _plain("Tokens in", 5, "input_tokens", count),
        _plain("Tokens out", 5, "output_tokens", count),
        _money("Cost", 1, "cost"),
        _money(f"Per {unit}", 0, "cost_per_call"),
    ]


def fields(grouping: str) -> list[str]:
    return [figure.field for figure in figures(grouping)]
