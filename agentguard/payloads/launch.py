"""Finding the worker of a `home`, or starting one."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from agentguard.payloads import detach
from agentguard.payloads.endpoint import BROKEN, LOCK_NAME, Endpoint
from agentguard.payloads.link import Link
from agentguard.runtime.home import private_file

_START_SECONDS = 15.0
_RELAUNCH_SECONDS = 5.0

_last_worker: dict[Path, int] = {}


def reach_worker(home: Path) -> Link:
    """Connect to the worker of `home`, and start one if none answers."""
    started, launches = time.monotonic(), 0
    while (waited := time.monotonic() - started) < _START_SECONDS:
        if endpoint := Endpoint.find(home):
            with suppress(*BROKEN):
                connection = endpoint.connect()
                _bury_predecessor(home, endpoint.pid)
                return connection
        if waited >= launches * _RELAUNCH_SECONDS:
            _launch(home)
            launches += 1
        time.sleep(0.02 + waited / 20)
    raise TimeoutError(0, f"it did not start within {_START_SECONDS:.0f} seconds")


def _launch(home: Path) -> None:
    # A home that we cannot write to fails here, and not after the wait for a worker.
    private_file(home / LOCK_NAME).open("a").close()
    detach.start(detach.command("agentguard.payloads.worker", home))


def _bury_predecessor(home: Path, pid: int) -> None:
    # The first process of a container adopts every orphan, and nobody else can reap them.
    previous, _last_worker[home] = _last_worker.get(home, pid), pid
    if sys.platform != "win32" and os.getpid() == 1 and previous != pid:
        with suppress(ChildProcessError):
            os.waitpid(previous, os.WNOHANG)
