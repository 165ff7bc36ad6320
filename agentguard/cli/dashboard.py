"""`agentguard dashboard`."""

import errno
import socket
from contextlib import suppress

import click

from agentguard.cli.output import say
from agentguard.runtime.errors import UserError
from agentguard.runtime.extras import needs_extra
from agentguard.settings import load

_LOOPBACK = "127.0.0.1"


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
        from agentguard.dashboard.app import create_server

        server = create_server(settings)
    with _listen(port) as listener, suppress(KeyboardInterrupt):
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/"
        say(f"The dashboard is at {address} and shows {settings.home}. Ctrl+C stops it.")
        server.run([listener])


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        problem = (
            f"Port {port} is in use, perhaps by another dashboard"
            if error.errno == errno.EADDRINUSE
            else f"Port {port} is not open to this user"
        )
        raise UserError(f"{problem}. Choose another with --port, or any with --port 0.") from None
