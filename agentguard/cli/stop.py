"""`agentguard stop`."""

import click

from agentguard.cli.output import say
from agentguard.control import Controller
from agentguard.settings import load
from agentguard.views import display


@click.command("stop")
@click.argument("run")
def command(run: str) -> None:
    """Stop RUN before its next call, or in mid-stream. RUN is an id, a prefix of one, or `last`."""
    found = Controller(load()).stop(run)
    if found.live:
        say(f"Stopping run {found.id}, which has cost {display.cost(found.cost, found)}.")
    else:
        say(f"Run {found.id} has already ended ({found.outcome}). It will not be continued.")
