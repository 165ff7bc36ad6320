"""The folder where everything is stored, which only its owner can read."""

import os
from pathlib import Path


def private_file(path: Path) -> Path:
    """Create `path` with mode 0600, in a folder of mode 0700, unless it exists."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Opening and closing an existing database would drop this process's SQLite locks on it.
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    return path
