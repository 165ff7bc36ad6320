"""What every database does. Queries are written once, in SQL that they all accept.

A parameter is `?`. What databases spell differently comes from the `Dialect`. Migrations are
written with SQLite's column types, for which another database puts its own.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from agentguard.runtime.errors import UserError

Row = Sequence[Any]

ERRORS = (OSError, sqlite3.Error, UserError)
"""What a full disk, a damaged file, a newer format or a server that is down raises."""


class DatabaseError(UserError):
    """A server cannot be used. The message names it, without its password."""


class Unreachable(DatabaseError):
    """It may pass by itself: the server is down, busy or failing over."""


class Unconfirmed(Unreachable):
    """No answer came to a commit, so the transaction may have been written."""


class BadValue(DatabaseError):
    """A column cannot hold a value."""


class Schema(NamedTuple):
    """A set of tables with a version of its own: `migrations[n]` makes version n + 1."""

    name: str
    migrations: Sequence[str]
    erasable: bool = False
    """It holds text, which must leave no trace."""


class Dialect(NamedTuple):
    """Templates of SQL expressions, for `str.format`."""

    json_text: str
    """Of a column that holds a JSON object, and a key."""
    json_flag: str
    """Likewise: 1 for true and 0 for false."""
    joined: str
    """Of an expression and a separator: the aggregate that joins its values into one text."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """One transaction."""

    def execute(self, query: str, parameters: Row = (), /) -> Cursor: ...

    def send(self, query: str, parameters: Row = (), /) -> None:
        """Like `execute`, with no round trip of its own. It may fail as late as the commit."""

    def lock(self, *names: str, shared: bool = False) -> None:
        """Keep other writers that lock any of these names waiting, unless both are `shared`."""

    def now(self) -> float:
        """The database's clock, in seconds since 1970."""

    def stream(self, query: str, parameters: Row = (), /) -> Iterable[Any]:
        """The rows of a query that may return more than memory holds."""

    def insert(self, statement: str, rows: Sequence[Row], /) -> None:
        """Send a statement with `VALUES {}` on rows that have distinct keys."""

    def new_keys(self, table: str, column: str, count: int, /) -> Sequence[int]:
        """Unused values for an `INTEGER PRIMARY KEY`. Insert them before asking for more."""


class Database(Protocol):
    """Opens on first use, and brings its tables up to date. Any thread may use it."""

    dialect: Dialect

    def exists(self) -> bool:
        """False if there is plainly nothing to read."""

    def revision(self) -> object:
        """A value that changes whenever the data may have."""

    def read(self) -> AbstractContextManager[Connection]:
        """One consistent view."""

    def write(self) -> AbstractContextManager[Connection]:
        """One transaction, which commits unless the block raises. Writes do not nest."""

    def compact(self, *tables: str) -> bool:
        """Write these tables afresh, without deleted rows. False if a reader kept some there."""

    def abandon(self) -> None:
        """Let go of whatever a KeyboardInterrupt has left this thread holding."""

    def close(self) -> None:
        """Let go of what is open. The next use opens it again."""


def marks(values: Row) -> str:
    """The parameters of `IN (...)`."""
    return ", ".join("?" * len(values)) or "NULL"


def batches(values: Row, size: int = 500) -> Iterator[Row]:
    """Few enough for one statement: an old SQLite takes 999 parameters."""
    return (values[at : at + size] for at in range(0, len(values), size))


def upsert(table: str, key: str, others: str, **merged: str) -> str:
    """A statement for `insert`. A row that exists takes the new values, or else those `merged`."""
    changes = ", ".join(
        f"{name} = {merged.get(name, f'excluded.{name}')}" for name in others.split()
    )
    keys, columns = ", ".join(key.split()), ", ".join(others.split())
    return (
        f"INSERT INTO {table} ({keys}, {columns}) VALUES {{}} "
        f"ON CONFLICT ({keys}) DO UPDATE SET {changes}"
    )
