"""Starting a process of our own for a `home`, so that the host never notices it."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

# It is the child of a process that ends at once. The host then has no child to wait for.
# A session of its own keeps Ctrl-C for the agent.
_DETACH = (
    "import os, subprocess, sys; "
    "child = subprocess.Popen(sys.argv[1:], cwd=os.sep, start_new_session=True); os._exit(0)"
)
_MAIN = "import sys; sys.path[:] = sys.argv[2:]; from {} import main; main(sys.argv[1])"

# What Python needs to start. The host's keys and settings, AGENTGUARD among them, stay behind.
_INHERITED = (
    *("PATH", "HOME", "LANG", "LC_", "LD_LIBRARY_PATH", "DYLD_", "PYTHONHOME", "PYTHONUTF8"),
    *("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"),
    *("SYSTEMROOT", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP"),
)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def command(module: str, home: Path, *options: str) -> list[str]:
    """Calls `main(home)` of `module` in a new Python, which finds the packages that we find."""
    return [_interpreter(), "-P", *options, "-c", _MAIN.format(module), str(home), *_import_path()]


def start(arguments: list[str], secrets: Mapping[str, str] = {}) -> None:
    """`secrets` go in its environment, since every user of the host can read a command line."""
    inherited = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    subprocess.run(
        [_interpreter(), "-P", "-S", "-c", _DETACH, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**inherited, **_ONE_THREAD, **secrets},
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
