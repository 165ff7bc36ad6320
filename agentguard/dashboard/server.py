"""Serving the dashboard: to this machine, or to a team."""

import errno
import secrets
import socket
from urllib.parse import quote

import uvicorn

from agentguard.dashboard.app import create_app
from agentguard.runtime.errors import UserError
from agentguard.settings import Settings

_LOOPBACK = "127.0.0.1"
_EVERY_INTERFACE = ("0.0.0.0", "::")


class Server:
    """It listens from the start, so `address` can be opened before `run` is called."""

    def __init__(
        self, settings: Settings, port: int, host: str | None = None, *, demo: bool = False
    ) -> None:
        if host is not None and settings.dashboard_token is None:
            raise UserError(
                "--host lets others reach the dashboard, so it needs a token that your team "
                "knows. Set AGENTGUARD_DASHBOARD_TOKEN to a long random text, such as that of "
                "`openssl rand -hex 24`."
            )
        self.token = settings.dashboard_token or secrets.token_urlsafe(24)
        config = uvicorn.Config(
            create_app(settings, self.token, local=host is None, demo=demo),
            log_level="warning",
            access_log=False,  # An address may hold the token, or a filter that names a person.
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)
        self._listener = _listen((host or _LOOPBACK).strip("[]"), port)
        self.address = _address(*self._listener.getsockname()[:2])

    @property
    def sign_in_address(self) -> str:
        return f"{self.address}/?token={quote(self.token, safe='', errors='replace')}"

    def run(self) -> None:
        with self._listener:
            self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise UserError(_refusal(getattr(error, "errno", None), host, port)) from None
    # Without it, each small page waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _refusal(code: int | None, host: str, port: int) -> str:
    another = "Choose another with --port, or any with --port 0."
    if code == errno.EADDRINUSE:
        return f"Port {port} is in use, perhaps by another dashboard. {another}"
    if code == errno.EACCES:
        return f"Port {port} is not open to this user. {another}"
    return f"--host takes an address of this machine, or 0.0.0.0 for all of them, not {host!r}."


def _address(host: str, port: int) -> str:
    if host in _EVERY_INTERFACE:
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
