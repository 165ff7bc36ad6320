"""Where a store is: in a home folder, or on the server that a fleet shares."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from agentguard.db.protocol import Database, Schema
from agentguard.db.urls import SQLITE, open_database, without_secrets


@dataclass(frozen=True)
class Server:
    url: str = field(repr=False)
    key: bytes = field(repr=False)
    """It keys hashes and pseudonyms, and is never stored."""
    folder: Path
    """Where this host's scrubbing worker for the server can be found."""

    @classmethod
    def of(cls, url: str, store_key: str, home: Path) -> "Server":
        key = hashlib.sha256(store_key.encode(errors="surrogatepass")).digest()
        name = hashlib.blake2b(url.encode(errors="replace"), key=key, digest_size=4).hexdigest()
        return cls(url, key, home / f"server-{name}")

    def __str__(self) -> str:
        return without_secrets(self.url)


Location = Path | Server
"""Either can be shown to a user."""


def folder_of(location: Location) -> Path:
    return location.folder if isinstance(location, Server) else location


def database_at(location: Location, schema: Schema, *, timeout: float = 10.0) -> Database:
    """In a home, each schema has a file of its own."""
    url = location.url if isinstance(location, Server) else f"{SQLITE}{location / schema.name}.db"
    return open_database(url, schema, timeout=timeout, setting="AGENTGUARD_STORE")
