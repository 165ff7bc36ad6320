"""Whether a process of this host has ended, which spares others the wait for its lease."""

import os
from functools import cache
from pathlib import Path

_PID_BITS = 23


@cache
def _namespace() -> int:
    """Containers that share a file cannot see each other's processes."""
    try:
        return Path("/proc/self/ns/pid").stat().st_ino
    except OSError:
        return 0


def this() -> int:
    return _namespace() << _PID_BITS | os.getpid()


def has_ended(process: int) -> bool:
    """False unless it is certain."""
    namespace, pid = divmod(process, 1 << _PID_BITS)
    if os.name != "posix" or namespace != _namespace():
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
