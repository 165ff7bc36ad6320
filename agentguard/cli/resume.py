"""`agentguard resume`."""

import click

from agentguard.cli.output import safe, say
from agentguard.cli.pause import all_option, label_option, service_option
from agentguard.control import Controller
from agentguard.settings import load
from agentguard.store.controls import listed
from agentguard.store.filters import parse_labels


@click.command("resume")
@label_option
@service_option
@all_option
def command(label: tuple[str, ...], service: str | None, every: bool) -> None:
    """End the pause that was given the same way or, with --all, every pause."""
    controller = Controller(load())
    ended = controller.resume(parse_labels(label), service, all=every)
    say(safe(f"Resumed {listed(ended)}.") if ended else "Nothing was paused.")
    if left := controller.in_force("pause"):
        say(safe(f"Still paused: {listed(left)}."))
