"""A URL chooses the database."""

from pathlib import Path

from agentguard.db.protocol import Database, Schema
from agentguard.db.sqlite import SqliteDatabase

SQLITE = "sqlite:///"


def open_database(url: str, schema: Schema, *, timeout: float = 10.0) -> Database:
    """Nothing is touched until its first use. A wait of more than `timeout` seconds fails."""
    path = Path(url.removeprefix(SQLITE))
    return SqliteDatabase(path, schema.migrations, erasable=schema.erasable, timeout=timeout)
