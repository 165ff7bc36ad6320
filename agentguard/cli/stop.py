"""`agentguard stop`."""

import click

from agentguard.cli.output import say
from agentguard.control import Controller
from agentguard.settings import load
from agentguard.store.filters import RunFilter
from agentguard.views import display


@click.command("stop")
@click.argument("run")
def command(run: str) -> None:
    """Stop RUN before its next call, or in mid-stream. RUN is an id, a prefix of one, or `last`."""
    controller = Controller(load())
    found = controller.stop(run)
    if controller.top(RunFilter(ids=[found.id])):
        say(f"Stopping run {found.id}, which has cost {display.cost(found.cost, found)}.")
    else:
        say(f"Run {found.id} has already ended ({found.outcome}). It will not be continued.")
