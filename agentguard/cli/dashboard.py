"""`agentguard dashboard`."""

from contextlib import suppress

import click

from agentguard.cli.options import demo_option
from agentguard.cli.output import say
from agentguard.payloads.retention import keep_erasing
from agentguard.runtime.extras import needs_extra
from agentguard.settings import load

_SHORT_TOKEN = 16


@click.command("dashboard")
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=8347,
    show_default=True,
    help="0 takes any free port.",
)
@click.option(
    "--host",
    metavar="ADDRESS",
    help="Serve a team, on this address (0.0.0.0 for all). It needs the dashboard_token setting.",
)
@demo_option
def command(port: int, host: str | None, demo: bool) -> None:
    """Serve the dashboard, and print the address that signs you in."""
    settings = load()
    with needs_extra("dashboard"):
        from agentguard.dashboard.server import Server

        server = Server(settings, port, host, demo=demo)
    keep_erasing(settings.location, settings.payload_ttl)
    with suppress(KeyboardInterrupt):
        # A server's output goes to logs, which a team's lasting token must stay out of.
        address = server.sign_in_address if host is None else f"{server.address}/?token=..."
        click.echo(f"The dashboard is at {address}")
        if host is not None and len(server.token) < _SHORT_TOKEN:
            say(f"A token of under {_SHORT_TOKEN} characters can be guessed.", "yellow")
        shown = "the demo's runs" if demo else settings.location
        say(f"It shows {shown}. Ctrl+C stops it.")
        server.run()
