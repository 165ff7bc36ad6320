"""Turns what has happened in runs into rows. Every name and label is judged on its way in."""

import sqlite3
from collections.abc import Iterable, Mapping
from decimal import Decimal

import orjson
from msgspec.structs import replace

from agentguard.engine.spans import NO_USAGE, RunRecord, Span
from agentguard.engine.trips import Trip
from agentguard.engine.turns import Turn
from agentguard.privacy.labels import Pseudonyms
from agentguard.store import tallies
from agentguard.store.changes import Changes

Row = tuple[object, ...]

_RUN_COLUMNS = """ended_ns, seen_ns, outcome, nanos, input_tokens, output_tokens, estimated,
    assumed, success, revenue_nanos, trip_reason, name, steps, error_type, revision, labels, trip"""
_RUN_VALUES = ", ".join("?" * 17)
_FIND_RUN = """SELECT key, revision, input_tokens, output_tokens, labels, erased_labels
    FROM runs WHERE id = ?"""
_NEW_RUN = (0, 0, 0, 0, "{}", None)
_INSERT_RUN = f"INSERT INTO runs ({_RUN_COLUMNS}, id, started_ns) VALUES ({_RUN_VALUES}, ?, ?)"
_UPDATE_RUN = f"UPDATE runs SET ({_RUN_COLUMNS}) = ({_RUN_VALUES}) WHERE key = ?"

# Binding a column costs more than storing it, and most spans need only the first thirteen.
_PUT_PLAIN_SPAN = f"""REPLACE INTO spans (run, id, parent_id, kind, name, agent, started_ns,
    ended_ns, outcome, error_type, step, chosen_by, nanos) VALUES ({", ".join("?" * 13)})"""
_PUT_METERED_SPAN = f"REPLACE INTO spans VALUES ({', '.join('?' * 29)})"


def write_runs(
    connection: sqlite3.Connection,
    batch: Mapping[RunRecord, Changes],
    names: Pseudonyms,
    now_ns: int,
) -> None:
    plain: list[Row] = []
    metered: list[Row] = []
    turns: list[Row] = []
    sums: list[Row] = []
    for run, changes in batch.items():
        key = _put_run(connection, run, changes, names, now_ns)
        for span in (*changes.opened, *changes.ended):
            if span.usage is NO_USAGE and span.kind not in ("model", "embedding"):
                plain.append(_plain_row(key, span, names))
            else:
                metered.append(_metered_row(key, span, names))
        added = tallies.Tallies(run.spans)
        for span in changes.ended:
            added.add(span)
        sums += added.rows(key, run.started_ns, names)
        turns += (_turn_row(key, turn, names) for turn in changes.turns)
    connection.executemany(_PUT_PLAIN_SPAN, plain)
    connection.executemany(_PUT_METERED_SPAN, metered)
    connection.executemany("REPLACE INTO turns VALUES (?, ?, ?, ?)", turns)
    connection.executemany(tallies.ADD, sums)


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


def _plain_row(run: int, span: Span, names: Pseudonyms) -> Row:
    return (
        run,
        span.id,
        span.parent_id,
        span.kind,
        names.name(span.name),
        names.name(span.agent),
        span.started_ns,
        span.ended_ns,
        span.outcome,
        span.error_type and names.name(span.error_type),
        span.step,
        span.chosen_by,
        span.nanos,
    )


def _metered_row(run: int, span: Span, names: Pseudonyms) -> Row:
    name, carried, tier = names.name, span.carried, span.usage.service_tier
    return (
        *_plain_row(run, span, names),
        span.input_nanos,
        int(span.estimated),
        int(span.assumed),
        span.provider and name(span.provider),
        span.context_window,
        _json([name(tool) for tool in span.proposed]) if span.proposed else None,
        _json({name(tool): nanos for tool, nanos in carried.items()}) if carried else None,
        *span.usage[:-1],
        tier and name(tier),
    )


def _turn_row(run: int, turn: Turn, names: Pseudonyms) -> Row:
    for action in turn.actions:
        if names.name(action.tool) != action.tool:
            actions = [replace(each, tool=names.name(each.tool)) for each in turn.actions]
            turn = replace(turn, actions=actions)
            break
    return run, turn.span_id, turn.agent, turn.to_bytes(names.key)
