"""Turns what has happened in runs into rows. Every name and label is judged on its way in."""

import socket
from collections.abc import Mapping
from decimal import Decimal
from operator import attrgetter
from typing import NamedTuple

import orjson
from msgspec.structs import replace

from agentguard.cost.budgets import hash_label
from agentguard.db.protocol import Connection, Row, batches, marks, upsert
from agentguard.engine.records import RunRecord, SpanRecord, Usage
from agentguard.engine.trips import Trip
from agentguard.privacy.labels import Pseudonyms
from agentguard.store import keys, tallies
from agentguard.store.changes import Changes

_AS_THEY_ARE = """parent_id kind name agent started_ns ended_ns outcome error_type step chosen_by
    nanos input_nanos provider context_window"""
_as_they_are = attrgetter(*_AS_THEY_ARE.split())
_names = attrgetter("name", "agent", "error_type", "provider", "usage.service_tier", "proposed")
_USAGE = " ".join(Usage._fields)

_PUT_RUNS = upsert(
    "runs",
    "key",
    """id started_ns ended_ns seen_ns outcome nanos input_tokens output_tokens estimated assumed
    success revenue_nanos trip_reason name steps error_type revision labels trip service host""",
    input_tokens="runs.input_tokens + excluded.input_tokens",
    output_tokens="runs.output_tokens + excluded.output_tokens",
    revision="runs.revision + 1",
)
_PUT_SPANS = upsert(
    "spans", "run id", f"{_AS_THEY_ARE} estimated assumed proposed carried {_USAGE}"
)
_PUT_TURNS = upsert("turns", "run span_id agent", "data")


class _Stored(NamedTuple):
    key: int
    labels: str = "{}"
    erased_labels: str | None = None


def write_runs(
    db: Connection, batch: Mapping[RunRecord, Changes], names: Pseudonyms, now_ns: int
) -> None:
    """A few statements for the whole batch, in which no two runs share an id."""
    stored = _find(db, [run.id for run in batch])
    runs: list[Row] = []
    labels: list[Row] = []
    spans: list[Row] = []
    turns: dict[Row, bytes] = {}
    sums: list[Row] = []
    for run, changes in batch.items():
        key = stored[run.id].key
        own_labels = _labels(run, stored[run.id], names)
        aliases = _aliases(run, own_labels, names)
        labels += [(*row, aliases.get(row[0])) for row in _relabel(db, stored[run.id], own_labels)]
        runs.append((key, *_run_row(run, changes, own_labels, names, now_ns)))
        # Copies, or a span could take a new name, or propose a tool, after its names are judged.
        judged = _as_stored([*map(replace, (*changes.opened, *changes.ended))], names)
        spans += [_span_row(key, span) for span in judged]
        for turn in changes.turns:
            turns[key, turn.span_id, turn.agent] = turn.to_bytes(names.key, names.name)
        added = tallies.Tallies(run.spans, names)
        for span in judged[len(changes.opened) :]:
            added.add(span)
        sums += added.rows(key, run.started_ns)
    db.insert(_PUT_RUNS, runs)
    db.insert("INSERT INTO labels VALUES {} ON CONFLICT DO NOTHING", labels)
    db.insert(_PUT_SPANS, spans)
    db.insert(_PUT_TURNS, [(*place, data) for place, data in turns.items()])
    db.insert(tallies.ADD, sums)


def _find(db: Connection, ids: list[str]) -> dict[str, _Stored]:
    """What is stored of each run. A new one gets its key."""
    found: dict[str, _Stored] = {}
    for some in batches(ids):
        query = f"SELECT id, key, labels, erased_labels FROM runs WHERE id IN ({marks(some)})"
        found |= {id_: _Stored(*rest) for id_, *rest in db.execute(query, some)}
    if new := [id_ for id_ in ids if id_ not in found]:
        found |= zip(new, map(_Stored, db.new_keys("runs", "key", len(new))), strict=True)
    return found


def _labels(run: RunRecord, stored: _Stored, names: Pseudonyms) -> dict[str, str]:
    labels = names.labels(run.labels)
    for label in orjson.loads(stored.erased_labels or "[]"):  # Purged while the run was going.
        labels.pop(label, None)
    return labels


def _aliases(run: RunRecord, stored: dict[str, str], names: Pseudonyms) -> dict[str, str]:
    """By key, for the values that are stored as pseudonyms."""
    given = ((names.name(key), str(value)) for key, value in dict(run.labels).items())
    return {
        key: keys.alias(names.key, hash_label(value))
        for key, value in given
        if stored.get(key, value) != value
    }


def _relabel(db: Connection, stored: _Stored, labels: dict[str, str]) -> list[Row]:
    """Delete the labels that the run no longer has, and return the rows of its new ones."""
    old = orjson.loads(stored.labels).items()
    for pair in old - labels.items():
        db.send("DELETE FROM labels WHERE (label, value, run) = (?, ?, ?)", (*pair, stored.key))
    return [(*pair, stored.key) for pair in labels.items() - old]


def _run_row(
    run: RunRecord, changes: Changes, labels: dict[str, str], names: Pseudonyms, now_ns: int
) -> Row:
    trip = run.trip
    return (
        run.id,
        run.started_ns,
        changes.ended_ns,
        now_ns,
        changes.outcome,
        changes.nanos,
        sum([span.usage.input_tokens for span in changes.ended]),
        sum([span.usage.output_tokens for span in changes.ended]),
        int(run.estimated),
        int(run.assumed),
        None if run.success is None else int(bool(run.success)),
        run.revenue_nanos,
        trip.reason if trip else None,
        names.name(run.name),
        run.steps,
        run.error_type and names.name(run.error_type),
        1,
        _json(labels),
        _trip_json(run, trip, names) if trip else None,
        run.service,
        socket.gethostname(),
    )


def _span_row(run: int, span: SpanRecord) -> Row:
    return (
        run,
        span.id,
        *_as_they_are(span),
        int(span.estimated),
        int(span.assumed),
        _json(span.proposed) if span.proposed else None,
        _json(span.carried) if span.carried else None,
        *span.usage,
    )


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
