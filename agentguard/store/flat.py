"""Runs and spans as flat tables, a day at a time, for export."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agentguard.db.protocol import Connection, Dialect, Row
from agentguard.engine.records import Usage
from agentguard.store.filters import SUCCEEDED, enforced_sql, live_sql, outcome_sql
from agentguard.store.queries import Store
from agentguard.store.rows import DAY_NS

Type = Literal["text", "whole", "real", "flag", "time", "texts", "text by text", "whole by text"]
"""A flag is 0 or 1, a time is in microseconds, and the last three are JSON."""

_BETWEEN = "runs.started_ns >= ? AND runs.started_ns < ?"
_COUNT_SPANS = """SELECT coalesce(sum((SELECT max(id) + 1 FROM spans WHERE run = runs.key)), 0)
    FROM runs WHERE {}"""


class Column(NamedTuple):
    name: str
    type: Type
    sql: str


class Table(NamedTuple):
    name: str
    source: str
    columns: list[Column]


@dataclass(frozen=True)
class Day:
    """One view of the runs that began on a day, so that their spans add up to them."""

    _connection: Connection
    start_ns: int
    first_id: str
    """Of the first run that was stored."""
    revision: tuple[int, int]
    """It rises with each write to a run, and when a live one turns out to be abandoned."""
    spans: Table
    runs: Table

    def count_spans(self) -> int:
        query = _COUNT_SPANS.format(_BETWEEN)
        return int(self._connection.execute(query, _times(self.start_ns)).fetchone()[0])

    def rows(self, table: Table) -> Iterable[Row]:
        selected = ", ".join(column.sql for column in table.columns)
        query = f"SELECT {selected} FROM {table.source} AND {_BETWEEN} ORDER BY runs.started_ns"
        return self._connection.stream(query, _times(self.start_ns))


def count_spans(store: Store) -> int:
    with store.read() as db:
        return int(db.execute(_COUNT_SPANS.format("TRUE")).fetchone()[0])


def days(store: Store) -> Iterator[Day]:
    """Each day that has runs. It can be read until the next is asked for."""
    start = 0
    while True:
        with store.read() as db:
            query = "SELECT min(started_ns) FROM runs WHERE started_ns >= ?"
            (first,) = db.execute(query, (start,)).fetchone()
            if first is None:
                return
            start, live = first - first % DAY_NS, live_sql()
            query = f"""SELECT sum(revision), sum(CAST({live} AS INTEGER)), min(key)
                FROM runs WHERE {_BETWEEN}"""
            writes, alive, key = db.execute(query, _times(start)).fetchone()
            query = """SELECT coalesce((SELECT first_id FROM days WHERE start_ns = ?), id)
                FROM runs WHERE key = ?"""
            (first_id,) = db.execute(query, (start, key)).fetchone()
            yield Day(
                db, start, first_id, (writes, -alive), _spans(live), _runs(store.dialect, live)
            )
        start += DAY_NS


def _times(start_ns: int) -> Row:
    return start_ns, start_ns + DAY_NS


def _stored(table: str, type_: Type, *names: str) -> list[Column]:
    return [Column(name, type_, f"{table}.{name}") for name in names]


def _billionths(name: str, whole: str) -> Column:
    return Column(name, "real", f"CAST({whole} AS DOUBLE PRECISION) / 1e9")


def _shared(table: str) -> list[Column]:
    return [
        *_stored(table, "text", "name", "error_type"),
        Column("started_at", "time", f"{table}.started_ns / 1000"),
        Column("ended_at", "time", f"{table}.ended_ns / 1000"),
        _billionths("latency_seconds", f"{table}.ended_ns - {table}.started_ns"),
        _billionths("cost_usd", f"{table}.nanos"),
        Column("cost_nanos", "whole", f"{table}.nanos"),
        *_stored(table, "flag", "estimated", "assumed"),
    ]


def _runs(dialect: Dialect, live: str) -> Table:
    columns = [
        Column("run_id", "text", "runs.id"),
        *_shared("runs"),
        Column("outcome", "text", outcome_sql(dialect, live)),
        Column("succeeded", "flag", SUCCEEDED),
        *_stored("runs", "whole", "steps", "input_tokens", "output_tokens"),
        _billionths("revenue_usd", "runs.revenue_nanos"),
        Column("labels", "text by text", "runs.labels"),
        *_stored("runs", "text", "trip_reason"),
        Column("trip_tool", "text", dialect.json_text.format("runs.trip", "tool")),
        Column("trip_enforced", "flag", enforced_sql(dialect)),
        *_stored("runs", "text", "service", "host"),
    ]
    return Table("runs", "runs WHERE TRUE", columns)


def _spans(live: str) -> Table:
    outcome = f"""CASE WHEN spans.outcome = 'running' AND NOT {live} THEN 'abandoned'
        ELSE spans.outcome END"""
    columns = [
        Column("run_id", "text", "runs.id"),
        Column("span_id", "whole", "spans.id"),
        *_stored("spans", "whole", "parent_id"),
        *_stored("spans", "text", "kind"),
        *_shared("spans"),
        Column("outcome", "text", outcome),
        *_stored("spans", "text", "agent", "provider", "service_tier"),
        *_stored("spans", "whole", "step", *Usage._fields[:-1], "context_window", "chosen_by"),
        Column("input_cost_nanos", "whole", "spans.input_nanos"),
        Column("proposed", "texts", "spans.proposed"),
        Column("carried_nanos", "whole by text", "spans.carried"),
    ]
    return Table("spans", "runs CROSS JOIN spans WHERE spans.run = runs.key", columns)
