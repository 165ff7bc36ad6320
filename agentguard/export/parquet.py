"""The store's metadata as Parquet: one file of runs and one of spans for each day.

A day's files are named after the first run stored on that day. So exporting again replaces
them, while other hosts that export to the same place add files of their own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import orjson

from agentguard.export.lake import Lake
from agentguard.runtime.extras import needs_extra
from agentguard.store import flat
from agentguard.store.queries import Store
from agentguard.store.rows import to_datetime

with needs_extra("parquet"):
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.parquet as pq  # type: ignore[import-untyped]

_FORMAT = 2
_REVISION = b"agentguard.revision"
_BATCH_ROWS = 8_192
_BATCHES_PER_GROUP = 8

_TYPES: dict[flat.Type, Any] = {
    "text": pa.string(),
    "whole": pa.int64(),
    "real": pa.float64(),
    "flag": pa.bool_(),
    "time": pa.timestamp("us", "UTC"),  # Spark and Athena read no finer.
    "texts": pa.list_(pa.string()),
    "text by text": pa.map_(pa.string(), pa.string()),
    "whole by text": pa.map_(pa.string(), pa.int64()),
}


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
    total, done = flat.count_spans(store), 0

    def advance(spans: int) -> None:
        nonlocal done
        done += spans
        progress(done, total)

    for day in flat.days(store):
        with lake.explaining_errors():
            if _is_newer(lake, day, day.spans) or _is_newer(lake, day, day.runs):
                export.spans += _write(lake, day, day.spans, advance)
                export.runs += _write(lake, day, day.runs, lambda _: None)
                export.days += 1
            else:
                advance(day.count_spans())
                export.unchanged_days += 1
    return export


def _file(day: flat.Day, table: flat.Table) -> str:
    return f"{table.name}/date={to_datetime(day.start_ns):%Y-%m-%d}/{day.first_id}.parquet"


def _is_newer(lake: Lake, day: flat.Day, table: flat.Table) -> bool:
    """False also where the store is a backup that knows less than the export does."""
    exported: list[int] = orjson.loads(lake.footer(_file(day, table)).get(_REVISION, b"[]"))
    return [*day.revision, _FORMAT] > exported


def _write(lake: Lake, day: flat.Day, table: flat.Table, advance: Callable[[int], None]) -> int:
    """Write the table's file, and return its number of rows."""
    fields = [(column.name, _TYPES[column.type]) for column in table.columns]
    schema = pa.schema(fields, {_REVISION: orjson.dumps([*day.revision, _FORMAT])})
    unwritten = iter(day.rows(table))
    with (
        lake.replacing(_file(day, table)) as path,
        pq.ParquetWriter(path, schema, compression="zstd") as writer,
    ):
        group, written = [], 0
        while rows := list(islice(unwritten, _BATCH_ROWS)):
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
    if pa.types.is_boolean(type_):
        return pa.array(values, pa.int8()).cast(type_)
    if pa.types.is_nested(type_):
        values = [value and orjson.loads(value) for value in values]
    return pa.array(values, type_)
