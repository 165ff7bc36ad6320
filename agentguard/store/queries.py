"""Reading runs from the store. `store.stats` has the sums over them."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple

import orjson

from agentguard.cost.budgets import hash_label
from agentguard.db.location import Location, Server, folder_of
from agentguard.db.protocol import Connection, Row, marks
from agentguard.engine.records import Usage
from agentguard.engine.trips import Trip
from agentguard.engine.turns import Turn
from agentguard.privacy.keys import existing_key
from agentguard.privacy.labels import pseudonym
from agentguard.runtime.errors import UserError
from agentguard.store import keys
from agentguard.store.filters import ALL_RUNS, SUCCEEDED, RunFilter, live_sql, one_of, outcome_sql
from agentguard.store.rows import Loss, Recording, RunRow, SpanRow, Trace, to_datetime
from agentguard.store.schema import FILE, open_store


class Order(NamedTuple):
    by: str
    descending: bool = True

    def sql(self, *, reverse: bool = False) -> str:
        direction = "ASC" if self.descending == reverse else "DESC"
        return f"{self.by} {direction}, runs.key {direction}"


ORDERS = {
    "newest": Order("runs.started_ns"),
    "oldest": Order("runs.started_ns", descending=False),
    "cost": Order("runs.nanos"),
    "latency": Order("coalesce(runs.ended_ns - runs.started_ns, -1)"),
    "steps": Order("runs.steps"),
    "tokens": Order("runs.input_tokens + runs.output_tokens"),
    "name": Order("lower(runs.name)", descending=False),
    "outcome": Order("runs.outcome || coalesce(runs.trip_reason, '')", descending=False),
    "service": Order("coalesce(runs.service, '') || coalesce(runs.host, '')", descending=False),
    "labels": Order("runs.labels", descending=False),
}

NO_LIMIT = 2**62

_QUERY_SECONDS = 60.0

_RUN_COLUMNS = """key id name labels started_ns ended_ns seen_ns error_type steps input_tokens
    output_tokens nanos estimated assumed revenue_nanos success trip_reason trip service
    host"""
_RUN_FIELDS = (*_RUN_COLUMNS.split(), "outcome", "live", "succeeded")
_SPANS = f"""SELECT name, started_ns, ended_ns, outcome, error_type, nanos, estimated, assumed,
    id, parent_id, kind, agent, step, provider, input_nanos, context_window, chosen_by, proposed,
    carried, {", ".join(Usage._fields)} FROM spans WHERE run = ? ORDER BY id"""


class RunNotFound(UserError):
    """No stored run has that id, or several begin with that prefix."""


class Store:
    """A view of a store, for any thread. A home without one reads as empty."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.database = open_store(location, timeout=_QUERY_SECONDS)
        self.dialect = self.database.dialect

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent view, which creates nothing."""
        try:
            with self.database.read() as connection:
                if isinstance(self.location, Server):
                    keys.check(connection, self.location)
                yield connection
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"Cannot read the traces in {folder_of(self.location) / FILE}: {error}."
            ) from error
        except (PermissionError, NotADirectoryError) as error:
            raise UserError(
                f"Cannot read the traces in {self.location}: {error.strerror}."
            ) from None

    def condition(self, where: RunFilter) -> tuple[str, list[object]]:
        """The filter as SQL on the table `runs`, and its parameters."""
        return where.sql(self.dialect, self.forms)

    def forms(self, text: str) -> list[str]:
        """The ways in which a name or a label may be stored: as it is, and as pseudonyms.

        Searching for them all finds what was stored under other rules, or imported.
        """
        forms = [text.encode(errors="replace").decode()]
        if key := existing_key(self.location):
            with self.read() as connection:
                forms += [
                    pseudonym(each, text) for each in (key, *keys.imported_keys(connection, key))
                ]
        return forms

    def close(self) -> None:
        self.database.close()

    def runs(
        self,
        where: RunFilter = ALL_RUNS,
        *,
        limit: int | None = 50,
        offset: int = 0,
        order: str = "newest",
        reverse: bool = False,
    ) -> list[RunRow]:
        """One page of runs. `order` is a key of `ORDERS`."""
        if offset < 0 or (limit or 0) < 0:
            raise UserError("limit and offset cannot be negative.")
        condition, parameters = self.condition(where)
        sorting = ORDERS[one_of("order", order, tuple(ORDERS))].sql(reverse=reverse)
        page = [NO_LIMIT if limit is None else min(limit, NO_LIMIT), min(offset, NO_LIMIT - 1)]
        # Sorting keys alone is several times quicker on a far page.
        page_keys = f"SELECT key FROM runs WHERE {condition} ORDER BY {sorting} LIMIT ? OFFSET ?"
        with self.read() as connection:
            query = self._select(f"key IN ({page_keys}) ORDER BY {sorting}")
            return [_run(row) for row in connection.execute(query, parameters + page)]

    def count(self, where: RunFilter = ALL_RUNS) -> int:
        condition, parameters = self.condition(where)
        return int(self._column(f"SELECT count(*) FROM runs WHERE {condition}", parameters)[0])

    def run_ids(self, where: RunFilter = ALL_RUNS) -> list[str]:
        """Every run that `where` selects, oldest first, as for an erasure request by label."""
        condition, parameters = self.condition(where)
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
        condition, parameters = self.condition(where)
        selection = f"{condition} ORDER BY {ORDERS['oldest'].sql()}"
        with self.read() as connection:
            for row in connection.stream(self._select(selection), parameters):
                yield _recording(connection, row[0], _run(row))

    def any_live(self) -> bool:
        return bool(self._column(f"SELECT 1 FROM runs WHERE {live_sql()} LIMIT 1"))

    def is_empty(self) -> bool:
        return not self._column("SELECT 1 FROM runs LIMIT 1")

    def label_keys(self) -> list[str]:
        # It steps from key to key in the index, and so reads one row of each.
        return self._column("""WITH RECURSIVE found (label) AS (
            SELECT min(label) FROM labels UNION ALL
            SELECT (SELECT min(label) FROM labels WHERE label > found.label)
            FROM found WHERE label IS NOT NULL
        ) SELECT label FROM found WHERE label IS NOT NULL ORDER BY label""")

    def label_values(self, key: str) -> list[str]:
        return self._column("SELECT DISTINCT value FROM labels WHERE label = ?", (key,))

    def has_label(self, key: str, value: str) -> bool:
        """Whether a run is stored with just this value, and not with another form of it."""
        query = "SELECT 1 FROM labels WHERE label = ? AND value = ? LIMIT 1"
        return bool(self._column(query, (key, value)))

    def name_hashes(self, label: str, hashes: Iterable[str]) -> dict[str, str]:
        """For these hashes of a ledger, the label's values as runs show them, where one has it."""
        forms, key = self.forms(label), existing_key(self.location) or b""
        query = f"SELECT DISTINCT value, alias FROM labels WHERE label IN ({marks(forms)})"
        with self.read() as connection:
            rows = connection.execute(query, forms).fetchall()
        values = {alias or hash_label(value): value for value, alias in rows}
        found = {each: values.get(each) or values.get(keys.alias(key, each)) for each in hashes}
        return {hashed: value for hashed, value in found.items() if value}

    def losses(self) -> list[Loss]:
        with self.read() as connection:
            rows = connection.execute("SELECT kind, count, last_ns FROM losses ORDER BY kind")
            return [Loss(kind, count, to_datetime(last_ns)) for kind, count, last_ns in rows]

    def nothing_stored(self) -> str:
        """What to tell somebody who looks at an empty store."""
        remedy = (
            "AGENTGUARD_STORE to the database"
            if isinstance(self.location, Server)
            else "AGENTGUARD_HOME to the folder"
        )
        return (
            f"No runs are stored in {self.location}. Run an agent with an AgentGuardHandler, try "
            f"`agentguard demo`, or set {remedy} that your agent uses."
        )

    def _column(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self.read() as connection:
            return [value for (value,) in connection.execute(query, parameters)]

    def _find(self, connection: Connection, reference: str) -> tuple[int, RunRow]:
        # An id is often pasted from a message, with the punctuation that follows it.
        prefix = reference.strip(" \t\n:.,'\"").encode(errors="replace").decode().upper()
        if prefix == "LAST":
            newest = ORDERS["newest"].sql()
            rows = connection.execute(self._select(f"TRUE ORDER BY {newest} LIMIT 1"))
        else:
            query = self._select("id >= ? AND id < ? ORDER BY id LIMIT 4")
            rows = connection.execute(query, (prefix, prefix and prefix + "~"))
        found = [(row[0], _run(row)) for row in rows]
        if len(found) == 1:
            return found[0]
        if found:
            some = ", ".join(run.id for _, run in found[:3]) + (", ..." if found[3:] else "")
            raise RunNotFound(f"Several runs begin with {prefix}: {some}. Give more of the id.")
        if self.is_empty():
            raise RunNotFound(self.nothing_stored())
        raise RunNotFound(
            f"No run in {self.location} has the id {reference!r}. See `agentguard runs`."
        )

    def _select(self, selection: str) -> str:
        live = live_sql()
        columns = *_RUN_COLUMNS.split(), outcome_sql(self.dialect, live), live, SUCCEEDED
        return f"SELECT {', '.join(columns)} FROM runs WHERE {selection}"


def _run(values: Row) -> RunRow:
    row = dict(zip(_RUN_FIELDS, values, strict=True))
    return RunRow(
        id=row["id"],
        name=row["name"],
        labels=orjson.loads(row["labels"]),
        started_ns=row["started_ns"],
        ended_ns=row["ended_ns"],
        seen_ns=row["seen_ns"],
        live=bool(row["live"]),
        outcome=row["outcome"],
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
        service=row["service"],
        host=row["host"],
        trip=_trip(row) if row["trip"] else None,
    )


def _trip(row: dict[str, Any]) -> Trip:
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


def _recording(connection: Connection, key: int, run: RunRow) -> Recording:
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
