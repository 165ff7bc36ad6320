"""Serving the dashboard on a loopback port."""

import errno
import socket

import uvicorn

from agentguard.dashboard.app import create_app
from agentguard.runtime.errors import UserError
from agentguard.settings import Settings

_LOOPBACK = "127.0.0.1"


class Server:
    """It listens from the start, so `address` can be opened before `run` is called."""

    def __init__(self, settings: Settings, port: int) -> None:
        config = uvicorn.Config(
            create_app(settings),
            log_level="warning",
            access_log=False,  # A filter may name a person.
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)
        self._listener = _listen(port)
        self.address = f"http://{_LOOPBACK}:{self._listener.getsockname()[1]}"

    def run(self) -> None:
        with self._listener:
            self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        problem = (
            f"Port {port} is in use, perhaps by another dashboard"
            if error.errno == errno.EADDRINUSE
            else f"Port {port} is not open to this user"
        )
        raise UserError(f"{problem}. Choose another with --port, or any with --port 0.") from None
    # Without it, each small page waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
