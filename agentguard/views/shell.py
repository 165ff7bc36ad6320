"""Commands as their reader can type them. A virtual environment is often not on the PATH."""

import shlex
import shutil
import sys
from pathlib import Path


def runnable(command: str) -> str:
    """Spell out a leading `agentguard` or `python` if the PATH would not find this one."""
    program, space, rest = command.partition(" ")
    if program == "python" and not _is_on_path(program):
        program = shlex.quote(sys.executable)
    elif program == "agentguard" and not _is_on_path(program):
        program = runnable("python -m agentguard")
    return program + space + rest


def _is_on_path(program: str) -> bool:
    found = shutil.which(program)
    if found and program != "python":  # pipx links to a script; a link to Python leaves its venv.
        found = str(Path(found).resolve())
    return found is not None and Path(found).parent.samefile(Path(sys.executable).parent)
