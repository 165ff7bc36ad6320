"""`agentguard stats`."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from agentguard.cli.options import filter_options, no_runs
from agentguard.cli.output import Column, json_option, print_json, print_table, say
from agentguard.reports import grouped, parse_grouping
from agentguard.settings import load
from agentguard.store import stats
from agentguard.store.display import cost, count, counted, duration, legend, percent
from agentguard.store.figures import TaskRow
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store

Figure = tuple[str, int, Callable[[Any], str]]
"""A column's title, its `Column.optional`, and its cell."""

_TOOL_COSTS: list[Figure] = [
    ("Choosing", 0, lambda row: cost(row.choosing_cost, row)),
    ("Inside", 0, lambda row: cost(row.inside_cost, row)),
    ("Carrying", 0, lambda row: cost(row.carrying_cost, row)),
    ("Cost", 1, lambda row: cost(row.cost, row)),
]
_TASK: list[Figure] = [
    ("Runs", 0, lambda row: count(row.runs)),
    ("Success", 2, lambda row: percent(row.success_rate)),
    ("Trips", 5, lambda row: count(row.trips)),
    ("Cost", 4, lambda row: cost(row.cost, row)),
    ("Per run", 1, lambda row: cost(row.cost_per_run, row)),
    ("Per success", 0, lambda row: cost(row.cost_per_success, row)),
    ("Revenue", 3, lambda row: cost(row.revenue)),
    ("Margin", 0, lambda row: cost(row.margin, row)),
    ("Margin %", 6, lambda row: percent(row.margin_rate)),
]
_TOOL_NOTE = (
    "Choosing: the turns that proposed the tool, less what they paid for carrying.\n"
    "Inside: its fee and the calls that it made.\n"
    "Carrying: sending its results again in later prompts."
)


def _figures(unit: str) -> list[Figure]:
    return [
        (f"{unit.title()}s", 0, lambda row: count(row.calls)),
        ("Errors", 2, lambda row: percent(row.error_rate)),
        ("P50", 3, lambda row: duration(row.p50)),
        ("P95", 0, lambda row: duration(row.p95)),
        ("P99", 4, lambda row: duration(row.p99)),
        ("Tokens in", 5, lambda row: count(row.input_tokens)),
        ("Tokens out", 5, lambda row: count(row.output_tokens)),
        ("Cost", 1, lambda row: cost(row.cost, row)),
        (f"Per {unit}", 0, lambda row: cost(row.cost_per_call, row)),
    ]


@click.command("stats")
@click.option(
    "--by",
    default="tool",
    metavar="WHAT",
    help="tool (the default), model, agent, span, day, label or label:KEY; "
    "for revenue and margin, task or task:KEY.",
)
@filter_options
@click.option(
    "-n", "--limit", type=click.IntRange(min=1), help="Rows to show [50; with --json, all]."
)
@json_option
def command(by: str, where: RunFilter, limit: int | None, as_json: bool) -> None:
    """Calls, errors, latency, tokens and cost, of the runs that the filters select."""
    store = Store(load().home)
    grouping, key = parse_grouping(by)
    if as_json:
        return print_json(grouped(store, by, where, limit))
    most = limit or 50
    found = grouped(store, by, where, most + 1)
    rows = found[-most:] if grouping == "day" else found[:most]
    totals = stats.totals(store, where)
    if not totals.runs:
        return say(no_runs(store))
    if rows:
        _print_rows(grouping, key, rows)
    else:
        say(_no_rows(store, grouping, key))
    if len(rows) < len(found):
        say(f"There are more than {most:,} rows. To see them, raise --limit.", "dim")
    say()
    say(_summary(totals))
    for line in legend([*rows, totals]):
        say(line, "dim")
    return None


def _print_rows(grouping: str, key: str | None, rows: Sequence[Any]) -> None:
    unit = "run" if grouping in ("label", "day") else "call"
    title = key or ("Day (UTC)" if grouping == "day" else grouping.title())
    _print(title, _TASK if grouping == "task" else _figures(unit), rows)
    if grouping == "tool":
        say()
        _print(title, _TOOL_COSTS, rows)
        say(_TOOL_NOTE, "dim")


def _print(title: str, figures: list[Figure], rows: Sequence[Any]) -> None:
    columns = [Column(name, numeric=True, optional=optional) for name, optional, _ in figures]
    cells = ([row.name, *(cell(row) for _, _, cell in figures)] for row in rows)
    print_table([Column(title), *columns], cells)


def _no_rows(store: Store, grouping: str, key: str | None) -> str:
    if key and (keys := store.label_keys()):
        return f"None of these runs has the label {key}. Stored labels: {', '.join(keys[:20])}."
    if key or grouping == "label":
        return 'These runs have no labels. Give some with guard.run(labels={"customer": "acme"}).'
    return f"These runs have no {grouping} calls. Try --by task."


def _summary(totals: TaskRow) -> str:
    each = f"{cost(totals.cost_per_run, totals)} a run"
    if totals.successes:
        each += f", {cost(totals.cost_per_success, totals)} a success"
    text = (
        f"{counted(totals.runs, 'run')} ({totals.successes:,} succeeded, {totals.trips:,} tripped) "
        f"cost {cost(totals.cost, totals)}: {each}."
    )
    if totals.revenue is not None:
        text += f" Revenue {cost(totals.revenue)}, margin {cost(totals.margin, totals)}."
    return text
