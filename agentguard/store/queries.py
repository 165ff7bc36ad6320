"""Reading runs from the store. `store.stats` has the sums over them."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import orjson

from agentguard.engine.records import Usage
from agentguard.engine.trips import Trip
from agentguard.engine.turns import Turn
from agentguard.runtime.errors import UserError
from agentguard.store.filters import ALL_RUNS, SUCCEEDED, RunFilter, live_sql, one_of, outcome_sql
from agentguard.store.rows import Loss, Recording, RunRow, SpanRow, Trace, to_datetime
from agentguard.store.schema import FILE, MIGRATIONS, open_store

ORDERS = {
    "newest": "runs.started_ns DESC, runs.key DESC",
    "oldest": "runs.started_ns, runs.key",
    "cost": "runs.nanos DESC, runs.key DESC",
    "latency": "runs.ended_ns - runs.started_ns DESC, runs.key DESC",
}

_SPANS = f"""SELECT name, started_ns, ended_ns, outcome, error_type, nanos, estimated, assumed,
    id, parent_id, kind, agent, step, provider, input_nanos, context_window, chosen_by, proposed,
    carried, {", ".join(Usage._fields)} FROM spans WHERE run = ? ORDER BY id"""


class RunNotFound(UserError):
    """No stored run has that id, or several begin with that prefix."""


class Store:
    """A view of the store in `home`, for any thread. A home without one reads as empty."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.path = home / FILE
        self._database = open_store(home)

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """One consistent view, which creates nothing."""
        try:
            with self._open() as connection:
                yield connection
        except sqlite3.DatabaseError as error:
            raise UserError(f"Cannot read the traces in {self.path}: {error}.") from error

    def _open(self) -> AbstractContextManager[sqlite3.Connection]:
        if not self._exists():
            connection = sqlite3.connect(":memory:")
            connection.executescript(";".join(MIGRATIONS))
            return closing(connection)
        # SQLite cannot make its log in a backup or on a read-only mount. With no log there,
        # no writer is at work, and the file is whole.
        if not os.access(self.home, os.W_OK) and not Path(f"{self.path}-wal").exists():
            connection = sqlite3.connect(f"{self.path.absolute().as_uri()}?immutable=1", uri=True)
            if connection.execute("PRAGMA user_version").fetchone()[0] == len(MIGRATIONS):
                return closing(connection)
            connection.close()
        return self._database.read()

    def _exists(self) -> bool:
        try:
            return self.path.stat().st_size > 0
        except FileNotFoundError:
            return False
        except OSError as error:
            raise UserError(f"Cannot read the traces in {self.home}: {error.strerror}.") from None

    def close(self) -> None:
        self._database.close()

    def runs(
        self,
        where: RunFilter = ALL_RUNS,
        *,
        limit: int | None = 50,
        offset: int = 0,
        order: str = "newest",
    ) -> list[RunRow]:
        """One page of runs. `order` is a key of `ORDERS`."""
        if offset < 0 or (limit or 0) < 0:
            raise UserError("limit and offset cannot be negative.")
        condition, parameters = where.sql(self.home)
        sorting = ORDERS[one_of("order", order, tuple(ORDERS))]
        page = [-1 if limit is None else min(limit, 2**62), min(offset, 2**62)]
        # Sorting keys alone is several times quicker on a far page.
        keys = f"SELECT key FROM runs WHERE {condition} ORDER BY {sorting} LIMIT ? OFFSET ?"
        with self.read() as connection:
            found = _select_runs(
                connection, f"key IN ({keys}) ORDER BY {sorting}", parameters + page
            )
            return [run for _, run in found]

    def count(self, where: RunFilter = ALL_RUNS) -> int:
        condition, parameters = where.sql(self.home)
        return int(self._column(f"SELECT count(*) FROM runs WHERE {condition}", parameters)[0])

    def run_ids(self, where: RunFilter = ALL_RUNS) -> list[str]:
        """Every run that `where` selects, oldest first, as for an erasure request by label."""
        condition, parameters = where.sql(self.home)
        return self._column(f"SELECT id FROM runs WHERE {condition} ORDER BY key", parameters)

    def run(self, reference: str) -> RunRow:
        """The run with this id or unique prefix, in any case; `last` is the newest."""
        with self.read() as connection:
            return self._find(connection, reference)[1]

    def trace(self, reference: str) -> Trace:
        """That run with its spans."""
        with self.read() as connection:
            key, run = self._find(connection, reference)
            return Trace(run, tuple(_span(row, run) for row in connection.execute(_SPANS, (key,))))

    def recordings(self, where: RunFilter = ALL_RUNS) -> Iterator[Recording]:
        """The turns and step costs of each run, oldest first, one run in memory at a time."""
        condition, parameters = where.sql(self.home)
        selection = f"{condition} ORDER BY {ORDERS['oldest']}"
        with self.read() as connection:
            for key, run in _select_runs(connection, selection, parameters):
                yield _recording(connection, key, run)

    def any_live(self) -> bool:
        return bool(self._column(f"SELECT 1 FROM runs WHERE {live_sql()} LIMIT 1"))

    def is_empty(self) -> bool:
        return not self._column("SELECT 1 FROM runs LIMIT 1")

    def label_keys(self) -> list[str]:
        return self._column("SELECT DISTINCT label FROM labels ORDER BY label")

    def losses(self) -> list[Loss]:
        with self.read() as connection:
            rows = connection.execute("SELECT kind, count, last_ns FROM losses ORDER BY kind")
            return [Loss(kind, count, to_datetime(last_ns)) for kind, count, last_ns in rows]

    def nothing_stored(self) -> str:
        """What to tell somebody who looks at an empty store."""
        return (
            f"No runs are stored in {self.home}. Run an agent with an AgentGuardHandler, try "
            "`agentguard demo`, or set AGENTGUARD_HOME to the folder that your agent uses."
        )

    def _column(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self.read() as connection:
            return [value for (value,) in connection.execute(query, parameters)]

    def _find(self, connection: sqlite3.Connection, reference: str) -> tuple[int, RunRow]:
        # An id is often pasted from a message, with the punctuation that follows it.
        prefix = reference.strip(" \t\n:.,'\"").encode(errors="replace").decode().upper()
        if prefix == "LAST":
            found = list(_select_runs(connection, f"1 ORDER BY {ORDERS['newest']} LIMIT 1", ()))
        else:
            selection = "id >= ? AND id < ? ORDER BY id LIMIT 4"
            found = list(_select_runs(connection, selection, (prefix, prefix and prefix + "~")))
        if len(found) == 1:
            return found[0]
        if found:
            some = ", ".join(run.id for _, run in found[:3]) + (", ..." if found[3:] else "")
            raise RunNotFound(f"Several runs begin with {prefix}: {some}. Give more of the id.")
        if self.is_empty():
            raise RunNotFound(self.nothing_stored())
        raise RunNotFound(f"No run in {self.home} has the id {reference!r}. See `agentguard runs`.")


def _select_runs(
    connection: sqlite3.Connection, selection: str, parameters: Sequence[object]
) -> Iterator[tuple[int, RunRow]]:
    live = live_sql()
    cursor = connection.cursor()
    cursor.row_factory = sqlite3.Row
    query = f"""SELECT *, {outcome_sql(live)} AS outcome_now, {live} AS live,
        {SUCCEEDED} AS succeeded FROM runs WHERE {selection}"""
    for row in cursor.execute(query, parameters):
        yield row["key"], _run(row)


def _run(row: sqlite3.Row) -> RunRow:
    return RunRow(
        id=row["id"],
        name=row["name"],
        labels=orjson.loads(row["labels"]),
        started_ns=row["started_ns"],
        ended_ns=row["ended_ns"],
        seen_ns=row["seen_ns"],
        live=bool(row["live"]),
        outcome=row["outcome_now"],
        error_type=row["error_type"],
        steps=row["steps"],
        input_tokens=row["input_tokens"],
        output_tokens=row["output_tokens"],
        nanos=row["nanos"],
        estimated=bool(row["estimated"]),
        assumed=bool(row["assumed"]),
        revenue_nanos=row["revenue_nanos"],
        success=None if row["success"] is None else bool(row["success"]),
        succeeded=bool(row["succeeded"]),
        trip=_trip(row) if row["trip"] else None,
    )


def _trip(row: sqlite3.Row) -> Trip:
    trip = orjson.loads(row["trip"])
    limit = trip["limit"]
    return Trip(
        run_id=row["id"],
        reason=row["trip_reason"],
        message=trip["message"],
        tool=trip["tool"],
        limit=Decimal(limit) if isinstance(limit, str) else limit,
        steps=trip["steps"],
        cost=Decimal(trip["cost"]),
        enforced=trip["enforced"],
        span_ids=tuple(trip["span_ids"]),
    )


def _span(row: tuple[Any, ...], run: RunRow) -> SpanRow:
    name, started_ns, ended_ns, outcome, error_type, nanos, estimated, assumed = row[:8]
    span_id, parent_id, kind, agent, step, provider = row[8:14]
    input_nanos, context_window, chosen_by, proposed, carried = row[14:19]
    return SpanRow(
        id=span_id,
        parent_id=parent_id,
        kind=kind,
        name=name,
        agent=agent,
        started_ns=started_ns,
        ended_ns=ended_ns,
        outcome="abandoned" if outcome == "running" and not run.live else outcome,
        error_type=error_type,
        step=step,
        provider=provider,
        usage=Usage(*row[19:]),
        nanos=nanos,
        input_nanos=input_nanos,
        estimated=bool(estimated),
        assumed=bool(assumed),
        context_window=context_window,
        chosen_by=chosen_by,
        proposed=tuple(orjson.loads(proposed)) if proposed else (),
        carried=orjson.loads(carried) if carried else {},
    )


def _recording(connection: sqlite3.Connection, key: int, run: RunRow) -> Recording:
    costs: Counter[int] = Counter()
    latest = 0
    for step, nanos in connection.execute(
        "SELECT step, nanos FROM spans WHERE run = ? ORDER BY id", (key,)
    ):
        latest = latest if step is None else step
        costs[latest] += nanos
    turns = connection.execute(
        "SELECT data FROM turns WHERE run = ? ORDER BY span_id, agent", (key,)
    )
    return Recording(run, tuple(Turn.from_bytes(data) for (data,) in turns), dict(costs))
