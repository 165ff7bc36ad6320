"""The columns of each table of statistics, the same in every reader."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from agentguard.views.display import cost, count, duration, percent


class Figure(NamedTuple):
    title: str
    optional: int
    """Where room is short, columns are left out from the highest number down. 0 always stays."""
    cell: Callable[[Any], str]


TOOL_COSTS = [
    Figure("Choosing", 0, lambda row: cost(row.choosing_cost, row)),
    Figure("Inside", 0, lambda row: cost(row.inside_cost, row)),
    Figure("Carrying", 0, lambda row: cost(row.carrying_cost, row)),
    Figure("Cost", 1, lambda row: cost(row.cost, row)),
]
TOOL_NOTE = (
    "Choosing: the turns that proposed the tool, less what they paid for carrying.\n"
    "Inside: its fee and the calls that it made.\n"
    "Carrying: sending its results again in later prompts."
)
_TASK = [
    Figure("Runs", 0, lambda row: count(row.runs)),
    Figure("Success", 2, lambda row: percent(row.success_rate)),
    Figure("Trips", 5, lambda row: count(row.trips)),
    Figure("Cost", 4, lambda row: cost(row.cost, row)),
    Figure("Per run", 1, lambda row: cost(row.cost_per_run, row)),
    Figure("Per success", 0, lambda row: cost(row.cost_per_success, row)),
    Figure("Revenue", 3, lambda row: cost(row.revenue)),
    Figure("Margin", 0, lambda row: cost(row.margin, row)),
    Figure("Margin %", 6, lambda row: percent(row.margin_rate)),
]


def aligned(cells: Iterable[str]) -> list[str]:
    """Pad amounts with spaces as wide as a digit, so that a column's decimal points line up."""
    places = [(cell, len(cell.partition(".")[2]) if "$" in cell else 0) for cell in cells]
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
        Figure(f"{unit.title()}s", 0, lambda row: count(row.calls)),
        Figure("Errors", 2, lambda row: percent(row.error_rate)),
        Figure("P50", 3, lambda row: duration(row.p50)),
        Figure("P95", 0, lambda row: duration(row.p95)),
        Figure("P99", 4, lambda row: duration(row.p99)),
        Figure("Tokens in", 5, lambda row: count(row.input_tokens)),
        Figure("Tokens out", 5, lambda row: count(row.output_tokens)),
        Figure("Cost", 1, lambda row: cost(row.cost, row)),
        Figure(f"Per {unit}", 0, lambda row: cost(row.cost_per_call, row)),
    ]
