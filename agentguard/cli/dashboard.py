"""`agentguard dashboard`."""

from contextlib import suppress

import click

from agentguard.cli.output import say
from agentguard.payloads.retention import keep_erasing
from agentguard.runtime.extras import needs_extra
from agentguard.settings import load


@click.command("dashboard")
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=8347,
    show_default=True,
    help="0 takes any free port.",
)
def command(port: int) -> None:
    """Serve a read-only view of the stored runs, to this machine alone."""
    settings = load()
    with needs_extra("dashboard"):
        from agentguard.dashboard.server import Server

        server = Server(settings, port)
    keep_erasing(settings.home, settings.payload_ttl)
    with suppress(KeyboardInterrupt):
        say(f"The dashboard is at {server.address}/ and shows {settings.home}. Ctrl+C stops it.")
        server.run()
