"""A URL chooses the database."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from agentguard.db.protocol import Database, Schema
from agentguard.db.sqlite import SqliteDatabase

SQLITE = "sqlite:///"

# SQLAlchemy's URLs name a driver too.
_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_HOST = r"(?:\[[\w:.%]+\]|[^\s:,@\[\]]*)(?::\d{1,5})?"
_HOSTS = re.compile(rf"(?:[^@]*@)?{_HOST}(?:,{_HOST})*")
_EXAMPLE = "postgresql://USER:PASSWORD@HOST:5432/DATABASE"


def open_database(
    url: str, schema: Schema, *, timeout: float = 10.0, setting: str = "its URL"
) -> Database:
    """Nothing is touched until its first use. A wait of more than `timeout` seconds fails.

    An error tells the user to check `setting`.
    """
    if is_postgres(url):
        from agentguard.db.postgres import PostgresDatabase

        return PostgresDatabase(url, schema, timeout, setting)
    path = Path(url.removeprefix(SQLITE))
    return SqliteDatabase(path, schema.migrations, erasable=schema.erasable, timeout=timeout)


def is_postgres(url: str) -> bool:
    return _POSTGRES.match(url) is not None


def parse_store(value: object) -> str | None:
    """Check the `store` setting. None stands for the files in `home`."""
    text = value.strip() if isinstance(value, str) else ""
    if value is None or text.lower() in ("sqlite", "none"):
        return None
    if not is_postgres(text):
        raise ValueError(f"expected 'sqlite' or a URL such as {_EXAMPLE}")
    return parse_postgres(text)


def parse_postgres(text: str) -> str:
    """The URL as libpq reads it. No error quotes it, since it may hold a password."""
    url = _POSTGRES.sub("postgresql://", text, count=1)
    try:
        parts = urlsplit(url)
        # Such a character would make part of the password pass for a host, which is shown.
        stray = (
            "#" in url or "@" in parts.path + parts.query or re.search(r"%(?![\dA-Fa-f]{2})", url)
        )
        if not stray and _HOSTS.fullmatch(parts.netloc):
            return url
    except ValueError:
        pass
    raise ValueError(
        f"expected a URL such as {_EXAMPLE}, with any of / ? # @ % [ ] in the password "
        "percent-encoded"
    )


def without_secrets(url: str) -> str:
    """A server's URL as it may be shown."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
