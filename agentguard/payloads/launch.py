"""Finding a store's worker on this host, or starting one."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from agentguard.db.location import Location, Server, folder_of
from agentguard.payloads import detach
from agentguard.payloads.endpoint import BROKEN, LOCK_NAME, Endpoint
from agentguard.payloads.link import Link
from agentguard.runtime.home import private_file

_START_SECONDS = 15.0
_RELAUNCH_SECONDS = 5.0

_URL, _KEY = "WORKER_STORE", "WORKER_STORE_KEY"
_READ_BY_LIBPQ = ("PG", "SSL_CERT_", "KRB5")

_last_worker: dict[Path, int] = {}


def reach_worker(location: Location) -> Link:
    """Connect to this host's worker for a store, and start one if none answers."""
    home = folder_of(location)
    started, launches = time.monotonic(), 0
    while (waited := time.monotonic() - started) < _START_SECONDS:
        if endpoint := Endpoint.find(home):
            with suppress(*BROKEN):
                connection = endpoint.connect()
                _bury_predecessor(home, endpoint.pid)
                return connection
        if waited >= launches * _RELAUNCH_SECONDS:
            _launch(location)
            launches += 1
        time.sleep(0.02 + waited / 20)
    raise TimeoutError(0, f"it did not start within {_START_SECONDS:.0f} seconds")


def _launch(location: Location) -> None:
    home, secrets = folder_of(location), {}
    if isinstance(location, Server):
        secrets = {
            name: text for name, text in os.environ.items() if name.startswith(_READ_BY_LIBPQ)
        }
        secrets |= {_URL: location.url, _KEY: location.key.hex()}
        home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A home that we cannot write to fails here, and not after the wait for a worker.
    private_file(home / LOCK_NAME).open("a").close()
    detach.start(detach.command("agentguard.payloads.worker", home), secrets)


def own_location(home: Path) -> Location:
    """In the worker: the store that it was launched for."""
    if _URL not in os.environ:
        return home
    return Server(os.environ[_URL], bytes.fromhex(os.environ[_KEY]), home)


def _bury_predecessor(home: Path, pid: int) -> None:
    # The first process of a container adopts every orphan, and nobody else can reap them.
    previous, _last_worker[home] = _last_worker.get(home, pid), pid
    if sys.platform != "win32" and os.getpid() == 1 and previous != pid:
        with suppress(ChildProcessError):
            os.waitpid(previous, os.WNOHANG)
