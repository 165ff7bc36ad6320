"""`agentguard stats`."""

from collections.abc import Sequence
from typing import Any

import click

from agentguard.cli.options import demo_option, filter_options, no_runs, open_runs
from agentguard.cli.output import Column, json_option, print_json, print_table, say
from agentguard.reports import grouped, parse_grouping
from agentguard.store import stats
from agentguard.store.figures import TaskRow
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store
from agentguard.views.columns import TOOL_COSTS, TOOL_NOTE, Figure, figures, heading
from agentguard.views.display import cost, counted, legend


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
@demo_option
@json_option
def command(by: str, where: RunFilter, limit: int | None, demo: bool, as_json: bool) -> None:
    """Calls, errors, latency, tokens and cost, of the runs that the filters select."""
    store = open_runs(demo, as_json)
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
    title = heading(grouping, key)
    _print(title, figures(grouping), rows)
    if grouping == "tool":
        say()
        _print(title, TOOL_COSTS, rows)
        say(TOOL_NOTE, "dim")


def _print(title: str, shown: list[Figure], rows: Sequence[Any]) -> None:
    columns = [Column(each.title, numeric=True, optional=each.optional) for each in shown]
    cells = ([row.name, *(each.cell(row) for each in shown)] for row in rows)
    print_table([Column(title), *columns], cells)


def _no_rows(store: Store, grouping: str, key: str | None) -> str:
    if key and (keys := store.label_keys()):
        return f"None of these runs has the label {key}. Stored labels: {', '.join(keys[:20])}."
    if key or grouping == "label":
        return 'These runs have no labels. Give some with guard.run(labels={"customer": "acme"}).'
    return f"These runs have no {grouping} calls. Try --by task."


def _summary(totals: TaskRow) -> str:
    averages = {"run": totals.cost_per_run, "success": totals.cost_per_success}
    each = [f"{cost(mean, totals)} a {unit}" for unit, mean in averages.items() if mean is not None]
    ends = f"{totals.successes:,} succeeded, {totals.trips:,} tripped"
    if totals.unfinished:
        ends += f", {totals.unfinished:,} unfinished"
    text = f"{counted(totals.runs, 'run')} ({ends}) cost {cost(totals.cost, totals)}"
    text += f": {', '.join(each)}." if each else "."
    if totals.revenue is not None:
        text += f" Revenue {cost(totals.revenue)}, margin {cost(totals.margin, totals)}."
    return text
