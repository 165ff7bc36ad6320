"""Starting the worker so that the host never notices it."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from agentguard.payloads.endpoint import BROKEN, LOCK_NAME, Endpoint
from agentguard.payloads.link import Link
from agentguard.runtime.home import private_file

_START_SECONDS = 15.0
_RELAUNCH_SECONDS = 5.0

# The worker is the child of a process that ends at once. The host then has no child to wait for.
# A session of its own keeps Ctrl-C for the agent.
_DETACH = (
    "import os, subprocess, sys; "
    "worker = subprocess.Popen(sys.argv[1:], cwd=os.sep, start_new_session=True); os._exit(0)"
)
_WORK = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from agentguard.payloads.worker import main; main(sys.argv[1])"
)

# What Python needs to start. The host's keys and settings, AGENTGUARD among them, stay behind.
_INHERITED = (
    *("PATH", "HOME", "LANG", "LC_", "LD_LIBRARY_PATH", "DYLD_", "PYTHONHOME", "PYTHONUTF8"),
    *("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"),
    *("SYSTEMROOT", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP"),
)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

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
    python = _interpreter()
    inherited = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    worker = [python, "-P", "-c", _WORK, str(home), *_import_path()]
    subprocess.run(
        [python, "-P", "-S", "-c", _DETACH, *worker],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=inherited | _ONE_THREAD,
        # This lets Python use posix_spawn, which a fork in another thread cannot hang.
        close_fds=sys.platform == "win32",
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _interpreter() -> str:
    # Under uWSGI, or in a frozen application, `sys.executable` would start the host again.
    if Path(sys.executable or "").name.lower().startswith("python"):
        return sys.executable
    return str(Path(sys.prefix, "python.exe" if sys.platform == "win32" else "bin/python3"))


def _import_path() -> list[str]:
    """The host's path without its own folders, where an `email.py` would hide the real one."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    own = {Path(script).resolve().parent} if script else set()
    with suppress(FileNotFoundError):
        own.add(Path.cwd())
    folders = [Path(entry) for entry in sys.path if Path(entry).is_absolute()]
    # Last comes the folder that holds us: on Lambda it is the host's own, with every package in it.
    return [*(str(f) for f in folders if f.resolve() not in own), str(Path(__file__).parents[2])]


def _bury_predecessor(home: Path, pid: int) -> None:
    # The first process of a container adopts every orphan, and nobody else can reap them.
    previous, _last_worker[home] = _last_worker.get(home, pid), pid
    if sys.platform != "win32" and os.getpid() == 1 and previous != pid:
        with suppress(ChildProcessError):
            os.waitpid(previous, os.WNOHANG)
