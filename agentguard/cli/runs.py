"""`agentguard runs`."""

import click
from rich.text import Text

from agentguard.cli.options import demo_option, filter_options, no_runs, open_runs
from agentguard.cli.output import Cell, Column, json_option, print_json, print_table, say, styled
from agentguard.db.location import Server
from agentguard.store.filters import RunFilter
from agentguard.store.queries import ORDERS
from agentguard.store.rows import RunRow
from agentguard.views import display, wording

OUTCOME_STYLES = {
    "ok": "green",
    "running": "cyan",
    "error": "red",
    "tripped": "bold red",
    "landed": "yellow",
    "refused": "yellow",
    "abandoned": "yellow",
}

_COLUMNS = (
    Column("Run", wraps=False),
    Column("Started (UTC)", wraps=False, optional=3),
    Column("Name", optional=1),
    Column("Outcome"),
    Column("Steps", numeric=True, optional=2),
    Column("Tokens", numeric=True, optional=6),
    Column("Cost", numeric=True),
    Column("Time", numeric=True, optional=4),
    Column("Labels", optional=5),
)
_ORIGIN = (Column("Service", optional=2), Column("Host", optional=4))

# Ten characters of an id are its time. Four more tell apart runs of one millisecond.
_SHORT_ID = 14


@click.command("runs")
@filter_options
@click.option("--sort", type=click.Choice(list(ORDERS)), default="newest", show_default=True)
@click.option("-n", "--limit", type=click.IntRange(min=1), default=20, help="Runs on a page [20].")
@click.option("--page", type=click.IntRange(min=1), default=1, help="The page to show [1].")
@demo_option
@json_option
def command(where: RunFilter, sort: str, limit: int, page: int, demo: bool, as_json: bool) -> None:
    """List stored runs, newest first."""
    store = open_runs(demo, as_json)
    offset = (page - 1) * limit
    runs = store.runs(where, limit=limit, offset=offset, order=sort)
    if as_json:
        return print_json(runs)
    total = store.count(where)
    if not runs:
        return say(f"The last page is {-(-total // limit)}." if total else no_runs(store))
    if isinstance(store.location, Server) or any(run.service for run in runs):
        rows = ([*_row(run), run.service or "", run.host or ""] for run in runs)
        print_table((*_COLUMNS, *_ORIGIN), rows)
    else:
        print_table(_COLUMNS, map(_row, runs))
    for line in display.legend(runs):
        say(line, "dim")
    more = f" Next: --page {page + 1}." if offset + len(runs) < total else ""
    shown = f"{offset + 1:,}-{offset + len(runs):,} of {display.counted(total, 'run')}."
    return say(f"{shown}{more} To open one: agentguard show{' --demo' * demo} RUN", "dim")


def outcome(run: RunRow) -> Text:
    return styled(wording.outcome(run), OUTCOME_STYLES.get(run.outcome, ""))


def _row(run: RunRow) -> list[Cell]:
    return [
        run.id[:_SHORT_ID],
        f"{run.started_at:%Y-%m-%d %H:%M}",
        run.name,
        outcome(run),
        display.count(run.steps),
        display.count(run.input_tokens + run.output_tokens),
        display.cost(run.cost, run),
        display.duration(run.latency),
        display.labels(run.labels),
    ]
