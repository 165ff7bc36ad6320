"""What a set of limits would have saved and lost over many runs, and which caps would fit them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context, Decimal

from agentguard.cost.reservations import SMALL_MAX_TOKENS
from agentguard.engine.money import to_dollars
from agentguard.replay.stops import Limits, PastRun, Stop, replay_run

PERCENTILE = 99
HEADROOM = 1.5


@dataclass(slots=True)
class Tally:
    """Totals of some runs or, for stops, of what the runs did after them."""

    runs: int = 0
    steps: int = 0
    tool_calls: int = 0
    cost: Decimal | None = None

    def add(self, steps: int, tool_calls: int, cost: Decimal | None) -> None:
        self.runs += 1
        self.steps += steps
        self.tool_calls += tool_calls
        if cost is not None:
            self.cost = (self.cost or 0) + cost


@dataclass(slots=True)
class Group:
    """The runs with one outcome."""

    total: Tally = field(default_factory=Tally)
    stopped: Tally = field(default_factory=Tally)
    by_reason: dict[str, Tally] = field(default_factory=dict)
    went_on: Tally = field(default_factory=Tally)
    """When landing: the runs that had calls refused and were not stopped, with those calls."""

    @property
    def calls_saved(self) -> int:
        return self.stopped.tool_calls + self.went_on.tool_calls

    @property
    def share_stopped(self) -> float | None:
        return self.stopped.runs / self.total.runs if self.total.runs else None

    @property
    def share_of_calls_saved(self) -> float | None:
        return self.calls_saved / self.total.tool_calls if self.total.tool_calls else None


@dataclass(slots=True)
class Report:
    successful: Group = field(default_factory=Group)
    failed: Group = field(default_factory=Group)
    unlabelled: Group = field(default_factory=Group)
    stops: list[Stop] = field(default_factory=list)

    @property
    def groups(self) -> dict[str, Group]:
        return {"successful": self.successful, "failed": self.failed, "unlabelled": self.unlabelled}

    @property
    def runs(self) -> int:
        return sum(group.total.runs for group in self.groups.values())


def replay(runs: Iterable[PastRun], limits: Limits) -> Report:
    report = Report()
    groups = {True: report.successful, False: report.failed, None: report.unlabelled}
    for run in runs:
        group = groups[run.success]
        cost = None if run.step_nanos is None else to_dollars(sum(run.step_nanos.values()))
        group.total.add(run.steps, sum(run.calls), cost)
        stop, calls_refused = replay_run(run, limits)
        if calls_refused:
            group.went_on.add(0, calls_refused, None)
        if stop is not None:
            report.stops.append(stop)
            for tally in group.stopped, group.by_reason.setdefault(stop.reason, Tally()):
                tally.add(stop.steps_saved, stop.tool_calls_saved, stop.cost_saved)
    return report


@dataclass(frozen=True, slots=True)
class Suggestion:
    max_steps: int
    max_cost: Decimal | None
    """None where the runs have no cost."""
    successful_runs: int


def suggest(runs: Iterable[PastRun], output_rate: float = 0) -> Suggestion | None:
    """Caps that leave room above nearly all the successful runs. None if there are no such runs.

    A cap also has to admit what a call reserves, which in a cheap run is more than the run spends.
    `output_rate` is the price of an output token in nano-dollars.
    """
    sizes = [
        (run.longest_line, sum((run.step_nanos or {}).values())) for run in runs if run.success
    ]
    if not sizes:
        return None
    steps, nanos = (HEADROOM * _percentile(column) for column in zip(*sizes, strict=True))
    cost = None
    if nanos:
        # A live call sets its output aside before it is sent.
        exact = to_dollars(math.ceil(nanos + SMALL_MAX_TOKENS * output_rate))
        cost = Decimal(f"{Context(prec=2, rounding=ROUND_CEILING).plus(exact):f}")
    return Suggestion(max(math.ceil(steps), 1), cost, len(sizes))


def _percentile(values: Sequence[int]) -> int:
    return sorted(values)[math.ceil(len(values) * PERCENTILE / 100) - 1]
