"""The `Connection` of PostgreSQL, which makes as few round trips as it can."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from psycopg.pq import Escaping

from agentguard.db._internals import TimedConnection
from agentguard.db.protocol import Cursor, Row, batches, marks

_STREAMED_ROWS = 4096


class Transaction:
    """Statements that need no answer wait, and travel with the next that does.

    Several can travel together only with their values written in. The server logs a statement
    that fails, so text, which must leave no trace, is sent apart from its statement.
    """

    def __init__(self, connection: TimedConnection, begin: str, *, erasable: bool) -> None:
        self.connection = connection
        self._unsent = [begin]
        self._erasable = erasable
        self._escape = Escaping(connection.pgconn).escape_literal
        self._cursors = itertools.count()

    def execute(self, query: str, parameters: Row = ()) -> Cursor:
        if not self._holds_text(parameters):
            self.send(query, parameters)
            return self.exchange()
        if self._unsent:
            self.exchange()
        return self.connection.execute(_template(query), parameters)

    def send(self, query: str, parameters: Row = ()) -> None:
        if not parameters:
            self._unsent.append(query)
        elif self._holds_text(parameters):
            self.execute(query, parameters)
        else:
            self._unsent.append(_template(query) % tuple(map(self._literal, parameters)))

    def stream(self, query: str, parameters: Row = ()) -> Iterator[Any]:
        name = f"rows_{next(self._cursors)}"
        self.send(f"DECLARE {name} NO SCROLL CURSOR FOR {query}", parameters)
        while rows := self.execute(f"FETCH {_STREAMED_ROWS} FROM {name}").fetchall():
            yield from rows

    def insert(self, statement: str, rows: Sequence[Row]) -> None:
        for some in batches(rows):
            values = ", ".join([f"({marks(some[0])})"] * len(some))
            self.send(statement.format(values), [*itertools.chain.from_iterable(some)])

    def new_keys(self, table: str, column: str, count: int) -> list[int]:
        query = "SELECT nextval((SELECT pg_get_serial_sequence(?, ?))) FROM generate_series(1, ?)"
        return [key for (key,) in self.execute(query, (table, column, count))]

    def lock(self, *names: str, shared: bool = False) -> None:
        for name in sorted(names):  # In one order, so that no two writers wait for each other.
            digest = hashlib.sha256(f"agentguard {name}".encode(errors="replace")).digest()
            number = int.from_bytes(digest[:8], signed=True)
            self.send(f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}({number})")

    def now(self) -> float:
        return float(self.execute("SELECT date_part('epoch', clock_timestamp())").fetchone()[0])

    def exchange(self, answer: int = -1) -> Cursor:
        """Send the statements that wait. `answer` is the index of the one whose rows are wanted."""
        script, self._unsent = "\n;".join(self._unsent), []
        return self.connection.execute(script.encode()).set_result(answer)

    def _holds_text(self, parameters: Row) -> bool:
        return self._erasable and any(isinstance(value, bytes) for value in parameters)

    def _literal(self, value: object) -> str:
        if isinstance(value, int):
            return f" {value:d}"  # Two minus signs in a row would begin a comment.
        if value is None:
            return "NULL"
        if isinstance(value, str):
            return bytes(self._escape(value.replace("\0", "\ufffd").encode())).decode()
        if isinstance(value, bytes):
            return f"decode('{value.hex()}', 'hex')"
        if isinstance(value, float):
            return f"'{value}'::float8"
        raise TypeError(f"{type(value).__name__} cannot be stored")


def _template(query: str) -> str:
    return query.replace("%", "%%").replace("?", "%s")
