"""The secret behind stored hashes and pseudonyms.

It is kept beside the store, or a fleet's in a setting, so a copy of the database or an export
cannot be searched by guessing.
"""

import os

from agentguard.db.location import Location, Server
from agentguard.runtime.home import private_file

_FILE = "store.key"
_SIZE = 32


def existing_key(location: Location) -> bytes | None:
    """The store's key, if it has one. For readers, which create nothing."""
    if isinstance(location, Server):
        return location.key
    try:
        key = (location / _FILE).read_bytes()[:_SIZE]
    except (FileNotFoundError, NotADirectoryError):
        return None
    return key if len(key) == _SIZE else None


def store_key(location: Location) -> bytes:
    """The store's key, made on first need. Raises `OSError` if it cannot be kept."""
    if isinstance(location, Server):
        return location.key
    while (key := existing_key(location)) is None:
        # Processes that race here all append, and all then read the first one's bytes.
        with private_file(location / _FILE).open("ab") as file:
            file.write(os.urandom(_SIZE))
    return key
