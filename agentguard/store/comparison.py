"""Two sets of finished runs, side by side."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple

from agentguard.engine.money import to_dollars
from agentguard.runtime.errors import UserError
from agentguard.store import noise, stats
from agentguard.store.figures import ToolRow
from agentguard.store.filters import ALL_RUNS, SUCCEEDED, RunFilter, parse_labels
from agentguard.store.noise import Estimate
from agentguard.store.queries import Store
from agentguard.store.rows import Exported

Labels = str | Mapping[str, object]
"""`version=1.4`, `version=1.4,env=prod` or `{"version": "1.4"}`."""

_NEXT_LABEL = re.compile(r",(?=[^,=]+=)")


@dataclass(frozen=True, slots=True)
class Side(Exported):
    FIELDS = "labels runs unfinished estimated assumed"

    labels: Mapping[str, str]
    runs: int
    """Those that have finished. Every figure is of these."""
    unfinished: int
    estimated: bool
    assumed: bool


@dataclass(frozen=True, slots=True)
class Difference(Exported):
    """One figure on both sides: `Decimal` dollars, or else a float. None where it has no value."""

    FIELDS = "before after change within_noise"

    before: Any
    after: Any
    within_noise: bool | None = None
    """Chance could explain it. None where that is not judged."""

    @property
    def change(self) -> float | None:
        """0.2 is a fifth more."""
        if self.before is None or self.after is None or (self.after and not self.before):
            return None
        return float((self.after - self.before) / self.before) if self.before else 0.0

    def rose_above(self, share: float) -> bool:
        """A rise from nothing is above any share, and so is one to a cost with no success."""
        return self.before is not None and (self.change is None or self.change > share)


@dataclass(frozen=True, slots=True)
class ToolChange(Exported):
    FIELDS = "name calls_per_run cost_per_run p95"

    name: str
    calls_per_run: Difference
    cost_per_run: Difference
    p95: Difference

    @property
    def shift(self) -> tuple[Decimal, float]:
        """How much it changed: in the dollars of a run, and then in its P95."""
        cost, p95 = self.cost_per_run, self.p95
        return abs(cost.after - cost.before), abs((p95.after or 0) - (p95.before or 0))


@dataclass(frozen=True, slots=True)
class Comparison(Exported):
    FIELDS = "before after success_rate cost_per_run cost_per_success steps p95 trip_rate tools"

    before: Side
    after: Side
    success_rate: Difference
    cost_per_run: Difference
    cost_per_success: Difference
    steps: Difference
    p95: Difference
    trip_rate: Difference
    tools: Sequence[ToolChange]
    """The largest change in cost per run first."""

    def dearer_by_more_than(self, share: float) -> bool:
        """Per run or per success, whatever the noise: too few runs must not pass for no change."""
        return self.cost_per_run.rose_above(share) or self.cost_per_success.rose_above(share)


class _Sample(NamedTuple):
    side: Side
    estimates: Mapping[str, Estimate | None]
    tools: Mapping[str, ToolRow]


def compare(store: Store, before: Labels, after: Labels, where: RunFilter = ALL_RUNS) -> Comparison:
    """Among the runs that `where` selects. Raises `UserError` if a side has no finished run."""
    with ThreadPoolExecutor(1) as helper:
        old, new = (_sample(store, read_labels(side), where, helper) for side in (before, after))

    def differ(name: str, unit: Callable[[float], object] = float) -> Difference:
        first, second = old.estimates[name], new.estimates[name]
        values = (each and unit(each.value) for each in (first, second))
        return Difference(next(values), next(values), noise.within_noise(first, second))

    tools = [_tool_change(name, old, new) for name in sorted({*old.tools, *new.tools})]
    return Comparison(
        old.side,
        new.side,
        success_rate=differ("success_rate"),
        cost_per_run=differ("cost_per_run", _dollars),
        cost_per_success=differ("cost_per_success", _dollars),
        steps=differ("steps"),
        p95=differ("p95", lambda nanoseconds: nanoseconds / 1e9),
        trip_rate=differ("trip_rate"),
        tools=sorted(tools, key=lambda tool: tool.shift, reverse=True),
    )


def read_labels(given: Labels) -> dict[str, str]:
    if isinstance(given, str):
        return parse_labels(_NEXT_LABEL.split(given))
    if not given:
        raise UserError("Give each side at least one label, such as version=1.4.")
    return {str(key): str(value) for key, value in given.items()}


def _sample(store: Store, labels: dict[str, str], common: RunFilter, helper: Executor) -> _Sample:
    """The database sums the tools for the `helper`, while this thread goes through the runs."""
    if any(common.labels.get(key, value) != value for key, value in labels.items()):
        raise UserError("A label that tells the sides apart cannot also be a filter on both.")
    where, finished = replace(common, labels={**common.labels, **labels}), stats.finished_sql()
    condition, parameters = store.condition(where)
    query = f"""SELECT nanos, {SUCCEEDED}, steps, ended_ns - started_ns, trip_reason, estimated,
        assumed, {finished} FROM runs WHERE {condition}"""
    tools = helper.submit(stats.tools, store, where, also=finished, median=False)
    with store.read() as connection:
        selected = connection.execute(query, parameters).fetchall()
    if not (rows := [row for row in selected if row[-1]]):
        raise UserError(_no_runs(store, labels))
    nanos, successes, steps, latencies, trips, estimated, assumed, _ = zip(*rows, strict=True)
    ordered = sorted(each for each in latencies if each is not None)
    p95 = stats.percentile(ordered, 0.95)
    estimates = {
        "success_rate": noise.share(sum(successes), len(rows)),
        "cost_per_run": noise.mean(nanos),
        "cost_per_success": noise.ratio(nanos, successes),
        "steps": noise.mean(steps),
        "p95": None if p95 is None else noise.quantile(ordered, 0.95, p95 * 1e9),
        "trip_rate": noise.share(len(rows) - trips.count(None), len(rows)),
    }
    side = Side(labels, len(rows), len(selected) - len(rows), any(estimated), any(assumed))
    return _Sample(side, estimates, {tool.name: tool for tool in tools.result()})


def _no_runs(store: Store, labels: Mapping[str, str]) -> str:
    if store.is_empty():
        return store.nothing_stored()
    asked = ", ".join(f"{key}={value}" for key, value in labels.items())
    key = next(iter(labels))
    what, stored = f"values of {key}", store.label_values(key)
    if not stored:
        what, stored = "labels", store.label_keys()
    some = ", ".join(sorted(stored)[:20]) or "none"
    return f"No finished run has {asked} and passes the filters. Stored {what}: {some}."


def _tool_change(name: str, *samples: _Sample) -> ToolChange:
    calls, costs, latencies = [], [], []
    for side, _, tools in samples:
        tool = tools.get(name)
        calls.append(tool.calls / side.runs if tool else 0.0)
        costs.append(_dollars(tool.nanos / side.runs if tool else 0))
        latencies.append(tool.p95 if tool else None)
    return ToolChange(name, *(Difference(old, new) for old, new in (calls, costs, latencies)))


def _dollars(nanos: float) -> Decimal:
    return to_dollars(round(nanos))
