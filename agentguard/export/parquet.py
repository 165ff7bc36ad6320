"""The store's metadata as Parquet: one file of runs and one of spans for each day.

A day's files are named after the first run stored on that day. So exporting again replaces
them, while other hosts that export to the same place add files of their own.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from agentguard.engine.records import Usage
from agentguard.export.lake import Lake
from agentguard.runtime.extras import needs_extra
from agentguard.store.filters import SUCCEEDED, live_sql, outcome_sql
from agentguard.store.queries import Store
from agentguard.store.rows import DAY_NS, to_datetime

with needs_extra("parquet"):
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.parquet as pq  # type: ignore[import-untyped]

_FORMAT = 1
_REVISION = b"agentguard.revision"
_BATCH_ROWS = 8_192
_BATCHES_PER_GROUP = 8

_TEXT, _WHOLE, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_TIME = pa.timestamp("us", "UTC")  # Spark and Athena read no finer.
_OF_THE_DAY = "runs.started_ns >= :start AND runs.started_ns < :end"
_COUNT_SPANS = """SELECT coalesce(sum((SELECT max(id) + 1 FROM spans WHERE run = runs.key)), 0)
    FROM runs WHERE {}"""


class _Column(NamedTuple):
    name: str
    type: Any
    sql: str


class _Table(NamedTuple):
    name: str
    source: str
    columns: list[_Column]


def _stored(table: str, type_: Any, *names: str) -> list[_Column]:
    return [_Column(name, type_, f"{table}.{name}") for name in names]


def _shared(table: str) -> list[_Column]:
    return [
        *_stored(table, _TEXT, "name", "error_type"),
        _Column("started_at", _TIME, f"{table}.started_ns / 1000"),
        _Column("ended_at", _TIME, f"{table}.ended_ns / 1000"),
        _Column("latency_seconds", _REAL, f"({table}.ended_ns - {table}.started_ns) / 1e9"),
        _Column("cost_usd", _REAL, f"{table}.nanos / 1e9"),
        _Column("cost_nanos", _WHOLE, f"{table}.nanos"),
        *_stored(table, _FLAG, "estimated", "assumed"),
    ]


def _tables(live: str) -> list[_Table]:
    runs = [
        _Column("run_id", _TEXT, "runs.id"),
        *_shared("runs"),
        _Column("outcome", _TEXT, outcome_sql(live)),
        _Column("succeeded", _FLAG, SUCCEEDED),
        *_stored("runs", _WHOLE, "steps", "input_tokens", "output_tokens"),
        _Column("revenue_usd", _REAL, "runs.revenue_nanos / 1e9"),
        _Column("labels", pa.map_(_TEXT, _TEXT), "runs.labels"),
        *_stored("runs", _TEXT, "trip_reason"),
        _Column("trip_tool", _TEXT, "json_extract(runs.trip, '$.tool')"),
        _Column("trip_enforced", _FLAG, "json_extract(runs.trip, '$.enforced')"),
    ]
    outcome = f"iif(spans.outcome = 'running' AND NOT {live}, 'abandoned', spans.outcome)"
    spans = [
        _Column("run_id", _TEXT, "runs.id"),
        _Column("span_id", _WHOLE, "spans.id"),
        *_stored("spans", _WHOLE, "parent_id"),
        *_stored("spans", _TEXT, "kind"),
        *_shared("spans"),
        _Column("outcome", _TEXT, outcome),
        *_stored("spans", _TEXT, "agent", "provider", "service_tier"),
        *_stored("spans", _WHOLE, "step", *Usage._fields[:-1], "context_window", "chosen_by"),
        _Column("input_cost_nanos", _WHOLE, "spans.input_nanos"),
        _Column("proposed", pa.list_(_TEXT), "spans.proposed"),
        _Column("carried_nanos", pa.map_(_TEXT, _WHOLE), "spans.carried"),
    ]
    return [
        _Table("spans", "runs CROSS JOIN spans ON spans.run = runs.key", spans),
        _Table("runs", "runs", runs),
    ]


@dataclass(slots=True)
class Export:
    """What one export wrote."""

    destination: str
    runs: int = 0
    spans: int = 0
    days: int = 0
    unchanged_days: int = 0


def export_parquet(
    store: Store, destination: str, progress: Callable[[int, int], object] = lambda *_: None
) -> Export:
    """Bring `destination` up to date. `progress` hears how many spans are done, and of how many."""
    lake = Lake(destination)
    export = Export(lake.shown)
    with store.read() as connection:
        (total,) = connection.execute(_COUNT_SPANS.format("1")).fetchone()
    done = 0

    def advance(spans: int) -> None:
        nonlocal done
        done += spans
        progress(done, total)

    for start in _days(store):
        # One view for both files, so that a day's spans add up to its runs.
        with store.read() as connection, lake.explaining_errors():
            day = _Day(connection, start)
            spans, runs = _tables(day.live)
            if day.is_newer(lake, spans) or day.is_newer(lake, runs):
                export.spans += day.write(lake, spans, advance)
                export.runs += day.write(lake, runs, lambda _: None)
                export.days += 1
            else:
                advance(day.count_spans())
                export.unchanged_days += 1
    return export


def _days(store: Store) -> Iterator[int]:
    """The first nanosecond of each day that has runs."""
    start = 0
    while True:
        with store.read() as connection:
            query = "SELECT min(started_ns) FROM runs WHERE started_ns >= ?"
            (first,) = connection.execute(query, (start,)).fetchone()
        if first is None:
            return
        yield (start := first - first % DAY_NS)
        start += DAY_NS


class _Day:
    def __init__(self, connection: sqlite3.Connection, start: int) -> None:
        self._connection = connection
        self._times = {"start": start, "end": start + DAY_NS}
        self.live = live_sql()
        query = f"""SELECT sum(revision), sum({self.live}), min(key), id
            FROM runs WHERE {_OF_THE_DAY}"""
        writes, live, _, first_id = connection.execute(query, self._times).fetchone()
        # It only rises: with each write to a run, and when a live one turns out to be abandoned.
        self._revision = [writes, -live, _FORMAT]
        self._file = f"date={to_datetime(start):%Y-%m-%d}/{first_id}.parquet"

    def is_newer(self, lake: Lake, table: _Table) -> bool:
        """False also where the store is a backup that knows less than the export does."""
        exported = lake.footer(f"{table.name}/{self._file}").get(_REVISION, b"[]")
        return bool(self._revision > orjson.loads(exported))

    def count_spans(self) -> int:
        query = _COUNT_SPANS.format(_OF_THE_DAY)
        return int(self._connection.execute(query, self._times).fetchone()[0])

    def write(self, lake: Lake, table: _Table, advance: Callable[[int], None]) -> int:
        """Write the table's file, and return its number of rows."""
        fields = [(column.name, column.type) for column in table.columns]
        schema = pa.schema(fields, {_REVISION: orjson.dumps(self._revision)})
        selected = ", ".join(column.sql for column in table.columns)
        cursor = self._connection.execute(
            f"SELECT {selected} FROM {table.source} WHERE {_OF_THE_DAY} ORDER BY runs.started_ns",
            self._times,
        )
        with (
            lake.replacing(f"{table.name}/{self._file}") as path,
            pq.ParquetWriter(path, schema, compression="zstd") as writer,
        ):
            group, written = [], 0
            while rows := cursor.fetchmany(_BATCH_ROWS):
                arrays = map(_array, zip(*rows, strict=True), schema.types)
                group.append(pa.record_batch(list(arrays), schema=schema))
                if len(group) == _BATCHES_PER_GROUP:
                    writer.write_table(pa.Table.from_batches(group))
                    group.clear()
                written += len(rows)
                advance(len(rows))
            if group:
                writer.write_table(pa.Table.from_batches(group))
        return written


def _array(values: Sequence[Any], type_: Any) -> Any:
    if type_ == _FLAG:
        return pa.array(values, pa.int8()).cast(_FLAG)
    if pa.types.is_nested(type_):
        values = [value and orjson.loads(value) for value in values]
    return pa.array(values, type_)
