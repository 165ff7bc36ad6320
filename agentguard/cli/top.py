"""`agentguard top`."""

import time
from contextlib import suppress
from decimal import Decimal

import click

from agentguard.cli.output import Cell, Column, console, json_option, print_json, print_table, say
from agentguard.cli.pause import label_option, service_option
from agentguard.control import Controller
from agentguard.settings import load
from agentguard.store.filters import RunFilter, parse_labels
from agentguard.store.live import LiveRun
from agentguard.views import display

_REFRESH_SECONDS = 1.0
_OTHER_LINES = 6

_COLUMNS = (
    Column("Run", wraps=False),
    Column("Name", optional=2),
    Column("Service", optional=5),
    Column("Time", numeric=True, optional=3),
    Column("Steps", numeric=True, optional=1),
    Column("Cost", numeric=True),
    Column("A minute", numeric=True),
    Column("Tool"),
    Column("Labels", optional=4),
)


@click.command("top")
@label_option
@service_option
@click.option("--once", is_flag=True, help="Print once, as it does to a pipe.")
@json_option
def command(label: tuple[str, ...], service: str | None, once: bool, as_json: bool) -> None:
    """Watch the live runs, the fastest spender first. Ctrl-C ends it."""
    settings, terminal = load(), console()
    controller = Controller(settings)
    where = RunFilter.of(labels=parse_labels(label), service=service)
    if as_json:
        return print_json(controller.top(where))
    if once or not terminal.is_terminal:
        return _show(controller.top(where), None, settings.location)
    with suppress(KeyboardInterrupt), terminal.screen():
        while True:
            runs = controller.top(where)
            terminal.clear()
            _show(runs, max(1, console().height - _OTHER_LINES), settings.location)
            time.sleep(_REFRESH_SECONDS)


def _show(runs: list[LiveRun], most: int | None, location: object) -> None:
    if not runs:
        return say(f"No run is live in {location}.")
    print_table(_COLUMNS, map(_row, runs[:most]))
    rate = display.cost(sum((each.dollars_a_minute for each in runs), Decimal()))
    total = f"{display.counted(len(runs), 'live run')}, at {rate} a minute."
    return say(f"{total} To stop one: agentguard stop RUN", "dim")


def _row(live: LiveRun) -> list[Cell]:
    run = live.run
    return [
        run.id,
        run.name,
        run.service or "",
        display.duration(live.seconds),
        display.count(run.steps),
        display.cost(run.cost, run),
        display.cost(live.dollars_a_minute),
        live.tool or "",
        display.labels(run.labels),
    ]
