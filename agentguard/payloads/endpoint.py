"""Where the worker of a `home` listens. Only those who can read that folder can talk to it."""

import hmac  # noqa: F401  # The handshake would import it on a thread, which a fork can interrupt.
import json
import os
import secrets
import sys
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Listener, answer_challenge, deliver_challenge
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

from agentguard.payloads.link import Link, open_link
from agentguard.runtime.home import private_file

LOCK_NAME = "worker.lock"
_CARD_NAME = "worker.json"
_SOCKET_NAME = "worker.sock"

BROKEN = (OSError, EOFError, AuthenticationError)
"""What a connection raises when the other end is gone, or is not who it should be."""


class Endpoint(NamedTuple):
    address: str
    key: str
    """Each end proves that it knows this: outside `home`, anyone could take an old address."""
    pid: int

    @classmethod
    def find(cls, home: Path) -> Self | None:
        try:
            return cls(*json.loads((home / _CARD_NAME).read_bytes()))
        except (OSError, ValueError):
            return None

    def connect(self) -> Link:
        link: Any = open_link(self.address)
        answer_challenge(link, self.key.encode())
        deliver_challenge(link, self.key.encode())
        return cast(Link, link)


def listen(home: Path) -> tuple[Listener, Endpoint]:
    """For the holder of the lock: open an address, and publish it."""
    listener = None
    if sys.platform != "win32":
        with suppress(OSError):  # The path is too long, or the file system has no sockets.
            (home / _SOCKET_NAME).unlink(missing_ok=True)
            listener = Listener(str(home / _SOCKET_NAME), backlog=128)
            (home / _SOCKET_NAME).chmod(0o600)
    listener = listener or Listener(backlog=128)  # A private temporary folder, or a named pipe.
    endpoint = Endpoint(str(listener.address), secrets.token_hex(32), os.getpid())
    private_file(home / _CARD_NAME).write_text(json.dumps(endpoint))
    return listener, endpoint


def withdraw(home: Path) -> None:
    with suppress(OSError):
        (home / _CARD_NAME).unlink()


def worker_pid(home: Path) -> int | None:
    """The process id of the worker, if one is listening."""
    endpoint = Endpoint.find(home)
    if endpoint is None:
        return None
    try:
        open_link(endpoint.address).close()
    except OSError:
        return None
    return endpoint.pid
