"""The secret behind stored hashes and pseudonyms.

It is kept beside the store, so a copy of the database or an export cannot be searched by guessing.
"""

import os
from pathlib import Path

from agentguard.runtime.home import private_file

_FILE = "store.key"
_SIZE = 32


def existing_key(home: Path) -> bytes | None:
    """The key of `home`, if it has one. For readers, which create nothing."""
    try:
        key = (home / _FILE).read_bytes()[:_SIZE]
    except (FileNotFoundError, NotADirectoryError):
        return None
    return key if len(key) == _SIZE else None


def store_key(home: Path) -> bytes:
    """The key of `home`, made on first need. Raises `OSError` if it cannot be kept."""
    while (key := existing_key(home)) is None:
        # Processes that race here all append, and all then read the first one's bytes.
        with private_file(home / _FILE).open("ab") as file:
            file.write(os.urandom(_SIZE))
    return key
