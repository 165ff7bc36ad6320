"""Turns what has happened in runs into rows. Every name and label is judged on its way in."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cache
from operator import attrgetter

import orjson
from msgspec.structs import replace

from agentguard.engine.records import NO_USAGE, RunRecord, SpanRecord
from agentguard.engine.trips import Trip
from agentguard.privacy.labels import Pseudonyms
from agentguard.store import tallies
from agentguard.store.changes import Changes

Row = Sequence[object]

_RUN_COLUMNS = """ended_ns, seen_ns, outcome, nanos, input_tokens, output_tokens, estimated,
    assumed, success, revenue_nanos, trip_reason, name, steps, error_type, revision, labels, trip"""
_RUN_VALUES = ", ".join("?" * 17)
_FIND_RUN = """SELECT key, revision, input_tokens, output_tokens, labels, erased_labels
    FROM runs WHERE id = ?"""
_NEW_RUN = (0, 0, 0, 0, "{}", None)
_INSERT_RUN = f"INSERT INTO runs ({_RUN_COLUMNS}, id, started_ns) VALUES ({_RUN_VALUES}, ?, ?)"
_UPDATE_RUN = f"UPDATE runs SET ({_RUN_COLUMNS}) = ({_RUN_VALUES}) WHERE key = ?"

_PLAIN = "id parent_id kind name agent started_ns ended_ns outcome error_type step chosen_by nanos"
_plain = attrgetter(*_PLAIN.split())
_names = attrgetter("name", "agent", "error_type", "provider", "usage.service_tier", "proposed")

# Binding a column costs more than storing it, and most spans need only the first thirteen.
_PLAIN_SPANS = f"spans (run, {_PLAIN.replace(' ', ', ')})"
_ROWS_AT_ONCE = (32, 8, 2, 1)  # An old SQLite takes 999 values, and each length is compiled apart.


def write_runs(
    connection: sqlite3.Connection,
    batch: Mapping[RunRecord, Changes],
    names: Pseudonyms,
    now_ns: int,
) -> None:
    plain: list[object] = []
    metered: list[object] = []
    turns: list[object] = []
    sums: list[Row] = []
    for run, changes in batch.items():
        key = _put_run(connection, run, changes, names, now_ns)
        # Copies, or a span could take a new name, or propose a tool, after its names are judged.
        for span in _as_stored([*map(replace, (*changes.opened, *changes.ended))], names):
            if span.usage is NO_USAGE and span.kind not in ("model", "embedding"):
                plain.append(key)
                plain += _plain(span)
            else:
                metered += key, *_plain(span), *_metering(span), *span.usage
        for turn in changes.turns:
            turns += key, turn.span_id, turn.agent, turn.to_bytes(names.key, names.name)
        added = tallies.Tallies(run.spans)
        for span in changes.ended:
            added.add(span)
        sums += added.rows(key, run.started_ns, names)
    _replace_into(connection, _PLAIN_SPANS, 13, plain)
    _replace_into(connection, "spans", 29, metered)
    _replace_into(connection, "turns", 4, turns)
    connection.executemany(tallies.ADD, sums)


def _replace_into(connection: sqlite3.Connection, table: str, width: int, values: Row) -> None:
    """`executemany` would give up the GIL at each row, and wait for a busy agent to return it."""
    at = 0
    for rows in _ROWS_AT_ONCE:
        while len(values) - at >= (size := rows * width):
            connection.execute(_statement(table, width, rows), values[at : at + size])
            at += size


@cache
def _statement(table: str, width: int, rows: int) -> str:
    row = f"({', '.join('?' * width)})"
    return f"REPLACE INTO {table} VALUES {', '.join([row] * rows)}"


def _put_run(
    connection: sqlite3.Connection, run: RunRecord, changes: Changes, names: Pseudonyms, now_ns: int
) -> int:
    stored = connection.execute(_FIND_RUN, (run.id,)).fetchone()
    key: int
    key, revision, input_tokens, output_tokens, old_labels, erased = stored or _NEW_RUN
    for span in changes.ended:
        input_tokens += span.usage.input_tokens
        output_tokens += span.usage.output_tokens
    labels = names.labels(run.labels)
    for label in orjson.loads(erased) if erased else ():  # Purged while the run was going.
        labels.pop(label, None)
    new_labels = _json(labels)
    trip = run.trip
    values = (
        changes.ended_ns,
        now_ns,
        changes.outcome,
        changes.nanos,
        input_tokens,
        output_tokens,
        int(run.estimated),
        int(run.assumed),
        None if run.success is None else int(bool(run.success)),
        run.revenue_nanos,
        trip.reason if trip else None,
        names.name(run.name),
        run.steps,
        run.error_type and names.name(run.error_type),
        revision + 1,
        new_labels,
        _trip_json(run, trip, names) if trip else None,
    )
    if stored:
        connection.execute(_UPDATE_RUN, (*values, key))
    else:
        key = connection.execute(_INSERT_RUN, (*values, run.id, run.started_ns)).lastrowid or 0
    if new_labels != old_labels:
        _relabel(connection, key, orjson.loads(old_labels).items(), labels.items())
    return key


def _relabel(
    connection: sqlite3.Connection,
    run: int,
    old: Iterable[tuple[str, str]],
    new: Iterable[tuple[str, str]],
) -> None:
    for pair in old:
        connection.execute("DELETE FROM labels WHERE (label, value, run) = (?, ?, ?)", (*pair, run))
    connection.executemany("INSERT INTO labels VALUES (?, ?, ?)", [(*pair, run) for pair in new])


def _json(value: object) -> str:
    return orjson.dumps(value).decode()


def _trip_json(run: RunRecord, trip: Trip, names: Pseudonyms) -> str:
    return _json(
        {
            "message": names.trip_message(run, trip).encode(errors="replace").decode(),
            "tool": trip.tool and names.name(trip.tool),
            "limit": str(trip.limit) if isinstance(trip.limit, Decimal) else trip.limit,
            "steps": trip.steps,
            "cost": str(trip.cost),
            "enforced": trip.enforced,
            "span_ids": trip.span_ids,
        }
    )


def _as_stored(spans: list[SpanRecord], names: Pseudonyms) -> list[SpanRecord]:
    """`spans` or, if any holds a name that looks personal, copies with pseudonyms."""
    used = {name for *own, tools in set(map(_names, spans)) for name in (*own, *tools)}
    used.update(*filter(None, map(attrgetter("carried"), spans)))
    shown = {name: name and names.name(name) for name in used}
    if all(shown[name] == name for name in used):
        return spans
    return [
        replace(
            span,
            name=shown[span.name],
            agent=shown[span.agent],
            error_type=shown[span.error_type],
            provider=shown[span.provider],
            usage=span.usage._replace(service_tier=shown[span.usage.service_tier]),
            proposed=tuple(shown[tool] for tool in span.proposed),
            carried={shown[tool]: nanos for tool, nanos in (span.carried or {}).items()},
        )
        for span in spans
    ]


def _metering(span: SpanRecord) -> Row:
    return (
        span.input_nanos,
        +span.estimated,
        +span.assumed,
        span.provider,
        span.context_window,
        _json(span.proposed) if span.proposed else None,
        _json(span.carried) if span.carried else None,
    )
