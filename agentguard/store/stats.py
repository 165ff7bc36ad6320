"""Sums and exact percentiles over the runs that a filter selects. Costliest first, or by time."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

import orjson

from agentguard.db.protocol import marks
from agentguard.runtime.errors import UserError
from agentguard.store.figures import SpendRow, StatRow, TaskRow, ToolRow, TripRow
from agentguard.store.filters import ALL_RUNS, SUCCEEDED, RunFilter, enforced_sql, live_sql, one_of
from agentguard.store.queries import NO_LIMIT, Store
from agentguard.store.rows import DAY_NS, to_datetime

GROUPINGS = ("tool", "model", "agent", "span", "label", "day")

Choice = Callable[[Iterable[Any]], list[Any]]
"""Picks the rows to keep as they are made. Holding a row for each id costs more than making it."""

_PERIODS = (1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 86_400, 7 * 86_400, 30 * 86_400)

_ERRORS = "sum(CAST(runs.outcome = 'error' AS INTEGER))"
_PRICED = "sum(runs.nanos), max(runs.estimated), max(runs.assumed)"


def statistics(
    store: Store,
    by: str = "tool",
    where: RunFilter = ALL_RUNS,
    *,
    key: str | None = None,
    limit: int | None = None,
    choose: Choice = list,
) -> Sequence[StatRow]:
    """One row for each name. By label, that is each `key=value`, or each value of `key`.

    `limit` keeps the costliest rows, or the latest days. Where a label may be an id, give one, or
    else `choose` among its rows.
    """
    by = one_of("by", by, GROUPINGS)
    if key is not None and by != "label":
        raise UserError(f"A label's key does not go with statistics by {by}.")
    if by == "tool":
        return tools(store, where)[:limit]
    if by == "day":
        rows = _over_runs(store, where, f"runs.started_ns / {DAY_NS}", _run_sums(store))
        rows = rows[-limit:] if limit else rows
        return [_stat(f"{to_datetime(day * DAY_NS):%Y-%m-%d}", *sums) for day, *sums in rows]
    if by == "label":
        return choose(starmap(_stat, _over_labels(store, where, key, _run_sums(store), limit)))
    found = [_stat(*row) for row in _over_tallies(store, where, by)]
    if by == "agent":
        found = _with_runs_as_calls(store, where, found)
    return sorted(found, key=lambda row: (-row.nanos, row.name))[:limit]


def tools(
    store: Store, where: RunFilter = ALL_RUNS, *, also: str = "TRUE", median: bool = True
) -> list[ToolRow]:
    """`statistics` by tool, with each one's three costs.

    `also` is a further condition on runs. Without the `median`, few latencies need sorting.
    """
    found = []
    extra = ", sum(turn_nanos), sum(choosing_nanos), sum(carrying_nanos)"
    for *sums, turn, choosing, carrying in _over_tallies(store, where, "tool", extra, also):
        fields = _stat_fields(*sums, median=median)
        inside = fields.pop("nanos")
        found.append(
            ToolRow(
                **fields,
                nanos=choosing + inside + carrying,
                turn_nanos=turn,
                choosing_nanos=choosing,
                inside_nanos=inside,
                carrying_nanos=carrying,
            )
        )
    return sorted(found, key=lambda row: (-row.nanos, row.name))


def tasks(
    store: Store,
    where: RunFilter = ALL_RUNS,
    *,
    key: str | None = None,
    limit: int | None = None,
    choose: Choice = list,
) -> list[TaskRow]:
    """Economics by the name of the run, or by the values of the label `key`."""
    if key is None:
        rows = _over_runs(store, where, "runs.name", _task_sums(), order=_costliest(limit))
    else:
        rows = _over_labels(store, where, key, _task_sums(), limit)
    return choose(starmap(_task, rows))


def totals(store: Store, where: RunFilter = ALL_RUNS) -> TaskRow:
    """The economics of all the selected runs together."""
    return _task("all", *_over_runs(store, where, None, _task_sums())[0])


def trips(store: Store, where: RunFilter = ALL_RUNS) -> list[TripRow]:
    """Trips by reason, the commonest first."""
    sums = f"count(*), sum(1 - {enforced_sql(store.dialect)}), {_PRICED}"
    rows = _over_runs(store, where, "trip_reason", sums, also="trip_reason IS NOT NULL")
    found = [
        TripRow(reason=reason, runs=runs, observed=observed, **_priced(*priced))
        for reason, runs, observed, *priced in rows
    ]
    return sorted(found, key=lambda row: (-row.runs, row.reason))


def spend(store: Store, where: RunFilter = ALL_RUNS, *, periods: int = 60) -> list[SpendRow]:
    """Spend in at most about `periods` round periods, empty ones included; none if no run is.

    They cover the filter's times as far as now; where it has none, the first run to the last.
    """
    condition, parameters = store.condition(where)
    edges = f"SELECT min(started_ns), max(started_ns) FROM runs WHERE {condition}"
    if where.by_time_alone:  # Asked for apart, each is one step in the index.
        edge = f"(SELECT {{}}(started_ns) FROM runs WHERE {condition})"
        edges, parameters = f"SELECT {edge.format('min')}, {edge.format('max')}", parameters * 2
    with store.read() as connection:
        first, last = connection.execute(edges, parameters).fetchone()
    if first is None:
        return []
    if where.since_ns:
        first, last = where.since_ns, max(last, min(where.until_ns - 1, time.time_ns()))
    least = (last - first) // 10**9 // max(periods, 1)
    seconds = next((size for size in _PERIODS if size >= least), (least // 86_400 + 1) * 86_400)
    size = seconds * 10**9
    sums = f"count(*), count(trip_reason), {_PRICED}"
    found = {row[0]: row[1:] for row in _over_runs(store, where, f"started_ns / {size}", sums)}
    rows = []
    for period in range(first // size, last // size + 1):
        runs, tripped, *priced = found.get(period, (0, 0, 0, 0, 0))
        start = to_datetime(period * size)
        rows += [
            SpendRow(start=start, seconds=seconds, runs=runs, trips=tripped, **_priced(*priced))
        ]
    return rows


def percentile(ordered: Sequence[int], share: float) -> float | None:
    """In seconds, interpolated as by DuckDB's `quantile_cont` and NumPy's default."""
    if not ordered:
        return None
    if len(ordered) == 1:  # As in each of the many rows of a label that is an id.
        return ordered[0] / 1e9
    index, fraction = divmod((len(ordered) - 1) * share, 1)
    low, high = ordered[int(index)], ordered[min(int(index) + 1, len(ordered) - 1)]
    return (low + (high - low) * fraction) / 1e9


def sorted_tail(values: list[int]) -> list[int]:
    """As `sorted` from the P95 up. Below it there may be zeros."""
    sample = sorted(values[::20])
    least = sample[len(sample) * 9 // 10] if sample else 0
    tail = sorted([value for value in values if value >= least])
    if len(tail) < len(values) / 20 + 2:  # The sample was misleading.
        return sorted(values)
    return [0] * (len(values) - len(tail)) + tail


def finished_sql() -> str:
    """Not a run that is live or waits for a person, unless `run.mark` has judged it."""
    return f"NOT ((runs.outcome = 'interrupted' OR {live_sql()}) AND runs.success IS NULL)"


def _task_sums() -> str:
    unfinished = f"CASE WHEN NOT {finished_sql()} THEN runs.nanos END"
    return f"""count(*), count({unfinished}), sum({unfinished}), sum({SUCCEEDED}),
        {_ERRORS}, count(runs.trip_reason), sum(runs.revenue_nanos * {SUCCEEDED}), {_PRICED}"""


def _run_sums(store: Store) -> str:
    latencies = store.dialect.joined.format("runs.ended_ns - runs.started_ns", ",")
    return f"{_ERRORS}, sum(runs.input_tokens), sum(runs.output_tokens), {_PRICED}, {latencies}"


def _over_tallies(
    store: Store, where: RunFilter, dimension: str, extra: str = "", also: str = "TRUE"
) -> list[Any]:
    condition, parameters = "TRUE", list[object]()
    if not where.by_time_alone or also != "TRUE":
        condition, parameters = store.condition(where)
        condition = f"+run IN (SELECT key FROM runs WHERE {condition} AND {also})"
    latencies = store.dialect.joined.format("latencies", "")
    query = f"""SELECT name, sum(errors), sum(input_tokens), sum(output_tokens), sum(nanos),
        max(estimated), max(assumed), {latencies} {extra} FROM tallies
        WHERE dimension = ? AND started_ns BETWEEN ? AND ? AND {condition} GROUP BY name"""
    times = (where.since_ns, where.until_ns - 1)
    with store.read() as connection:
        return connection.execute(query, (dimension, *times, *parameters)).fetchall()


def _over_runs(
    store: Store,
    where: RunFilter,
    group: str | None,
    sums: str,
    *,
    also: str = "TRUE",
    order: str = "1",
) -> list[Any]:
    condition, parameters = store.condition(where)
    columns, grouping = (
        (f"{group}, {sums}", f"GROUP BY 1 ORDER BY {order}") if group else (sums, "")
    )
    query = f"SELECT {columns} FROM runs WHERE {condition} AND {also} {grouping}"
    with store.read() as connection:
        return connection.execute(query, parameters).fetchall()


def _over_labels(
    store: Store, where: RunFilter, key: str | None, sums: str, limit: int | None
) -> list[Any]:
    condition, parameters = store.condition(where)
    name = "label || '=' || value"
    if key is not None:
        forms = store.forms(key)
        name, condition = "value", f"{condition} AND label IN ({marks(forms)})"
        parameters += forms
    query = f"""SELECT {name}, {sums} FROM labels CROSS JOIN runs WHERE runs.key = labels.run
        AND {condition} GROUP BY label, value ORDER BY {_costliest(limit)}"""
    with store.read() as connection:
        return connection.execute(query, parameters).fetchall()


def _costliest(limit: int | None) -> str:
    return (
        f"sum(runs.nanos) DESC, 1 LIMIT {NO_LIMIT if limit is None else min(int(limit), NO_LIMIT)}"
    )


def _with_runs_as_calls(store: Store, where: RunFilter, agents: list[StatRow]) -> list[StatRow]:
    """Work outside any agent span goes by its run's name, so its calls are those runs."""
    if all(agent.calls for agent in agents):
        return agents
    runs = {row[0]: row for row in _over_runs(store, where, "runs.name", _run_sums(store))}
    for index, agent in enumerate(agents):
        if not agent.calls and agent.name in runs:
            run = _stat(*runs[agent.name])
            agents[index] = replace(
                agent, calls=run.calls, errors=run.errors, p50=run.p50, p95=run.p95, p99=run.p99
            )
    return agents


def _priced(nanos: int | None, estimated: int | None, assumed: int | None) -> dict[str, Any]:
    return {"nanos": nanos or 0, "estimated": bool(estimated), "assumed": bool(assumed)}


def _stat_fields(*row: Any, median: bool = True) -> dict[str, Any]:
    name, errors, input_tokens, output_tokens, *priced, latencies = row
    ordered = orjson.loads(f"[{(latencies or '').removeprefix(',')}]")
    if median:
        ordered.sort()
    else:
        ordered = sorted_tail(ordered)
    return {
        "name": name,
        "calls": len(ordered),
        "errors": errors,
        "p50": percentile(ordered, 0.5) if median else None,
        "p95": percentile(ordered, 0.95),
        "p99": percentile(ordered, 0.99),
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        **_priced(*priced),
    }


def _stat(*row: Any) -> StatRow:
    return StatRow(**_stat_fields(*row))


def _task(*row: Any) -> TaskRow:
    name, runs, unfinished, unfinished_nanos, successes, errors, tripped, revenue, *priced = row
    return TaskRow(
        name=name,
        runs=runs,
        unfinished=unfinished,
        unfinished_nanos=unfinished_nanos or 0,
        successes=successes or 0,
        errors=errors or 0,
        trips=tripped,
        revenue_nanos=revenue,
        **_priced(*priced),
    )
