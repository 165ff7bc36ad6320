"""`agentguard pause`."""

import click

from agentguard.cli.output import safe, say
from agentguard.control import Controller
from agentguard.settings import load
from agentguard.store.filters import RunFilter, parse_labels
from agentguard.views import display

label_option = click.option(
    "--label", multiple=True, metavar="KEY=VALUE", help="Repeat to require several."
)
service_option = click.option("--service", metavar="NAME", help="The runs of this service.")
all_option = click.option("--all", "every", is_flag=True, help="Every run.")


@click.command("pause")
@label_option
@service_option
@all_option
@click.option("--for", "duration", metavar="TIME", help="End by itself after 30m, 1h or 2d.")
def command(label: tuple[str, ...], service: str | None, every: bool, duration: str | None) -> None:
    """Stop the chosen runs, and refuse new ones until `agentguard resume`."""
    settings, labels = load(), parse_labels(label)
    controller = Controller(settings)
    live = controller.top(RunFilter.of(labels=labels, service=service))
    made = controller.pause(labels, service, all=every, duration=duration)
    end = f"{display.moment(made.until)} UTC" if made.until else "`agentguard resume`"
    stopping = f"That stops {display.counted(len(live), 'live run')} in {settings.location}"
    say(safe(f"Paused {made.target} until {end}. {stopping}."))
