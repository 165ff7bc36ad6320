"""`agentguard controls`."""

import click

from agentguard.cli.output import Column, json_option, print_json, print_table, say
from agentguard.control import Controller
from agentguard.settings import load
from agentguard.store.controls import Control
from agentguard.views import display, wording

_COLUMNS = (Column("When (UTC)", wraps=False), Column("Who"), Column("Control"))


@click.command("controls")
@click.option("-n", "--limit", type=click.IntRange(1, 10**9), default=20, help="Log entries [20].")
@json_option
def command(limit: int, as_json: bool) -> None:
    """Show the pauses and amounts that are in force, and who did what."""
    settings = load()
    controller = Controller(settings)
    in_force, log = controller.in_force(), controller.log(limit)
    if as_json:
        return print_json({"in_force": in_force, "log": log})
    if not log:
        return say(f"Nothing has been stopped, paused or set in {settings.location}.")
    if in_force:
        print_table(_COLUMNS, map(_cells, in_force), title="In force")
    else:
        say("No pause or amount is in force.")
    say()
    return print_table(_COLUMNS, map(_cells, log), title="Log")


def _cells(control: Control) -> list[str]:
    return [display.moment(control.at), control.who, wording.control(control)]
