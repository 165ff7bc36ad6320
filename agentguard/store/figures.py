"""The rows of statistics. Latencies are seconds, and amounts `Decimal` dollars."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from agentguard.engine.money import to_dollars
from agentguard.store.rows import Exported


def _per(nanos: int, count: int) -> Decimal | None:
    return to_dollars(round(Decimal(nanos) / count)) if count else None


@dataclass(frozen=True, slots=True, kw_only=True)
class _Priced(Exported):
    nanos: int
    estimated: bool
    """Some of the tokens were counted by us, since the provider reported none."""
    assumed: bool
    """Some of the cost is at an assumed price."""

    @property
    def cost(self) -> Decimal:
        return to_dollars(self.nanos)


@dataclass(frozen=True, slots=True, kw_only=True)
class StatRow(_Priced):
    """One model, agent or span name; or, with runs as its calls, one label value or day."""

    FIELDS = """name calls errors error_rate p50 p95 p99 input_tokens output_tokens cost
        cost_per_call estimated assumed"""

    name: str
    calls: int
    """Those that ran and have ended."""
    errors: int
    p50: float | None
    p95: float | None
    p99: float | None
    input_tokens: int
    output_tokens: int

    @property
    def error_rate(self) -> float | None:
        return self.errors / self.calls if self.calls else None

    @property
    def cost_per_call(self) -> Decimal | None:
        return _per(self.nanos, self.calls)


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolRow(StatRow):
    """One tool. Its cost is the sum of choosing it, what ran inside it, and carrying."""

    FIELDS = StatRow.FIELDS + " choosing_cost inside_cost carrying_cost turn_cost"

    turn_nanos: int
    """The turns that proposed it, each split evenly between the calls that it proposed."""
    choosing_nanos: int
    """The same, less what those turns paid to carry earlier results, which counts as carrying."""
    inside_nanos: int
    """Its fee, and the calls that it made."""
    carrying_nanos: int
    """Sending its results again in later prompts."""

    @property
    def turn_cost(self) -> Decimal:
        return to_dollars(self.turn_nanos)

    @property
    def choosing_cost(self) -> Decimal:
        return to_dollars(self.choosing_nanos)

    @property
    def inside_cost(self) -> Decimal:
        return to_dollars(self.inside_nanos)

    @property
    def carrying_cost(self) -> Decimal:
        return to_dollars(self.carrying_nanos)


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskRow(_Priced):
    """The economics of a set of runs. All runs cost; only those that succeed earn."""

    FIELDS = """name runs unfinished successes success_rate errors trips cost cost_per_run
        cost_per_success revenue margin margin_rate estimated assumed"""

    name: str
    runs: int
    unfinished: int
    """They are running or wait for a person, so the rate and the averages leave them out."""
    unfinished_nanos: int
    successes: int
    errors: int
    trips: int
    """Those of `observe` mode too."""
    revenue_nanos: int | None
    """None if no run named a revenue."""

    @property
    def success_rate(self) -> float | None:
        finished = self.runs - self.unfinished
        return self.successes / finished if finished else None

    @property
    def cost_per_run(self) -> Decimal | None:
        return _per(self.nanos - self.unfinished_nanos, self.runs - self.unfinished)

    @property
    def cost_per_success(self) -> Decimal | None:
        return _per(self.nanos - self.unfinished_nanos, self.successes)

    @property
    def revenue(self) -> Decimal | None:
        return None if self.revenue_nanos is None else to_dollars(self.revenue_nanos)

    @property
    def margin(self) -> Decimal | None:
        return None if self.revenue_nanos is None else to_dollars(self.revenue_nanos - self.nanos)

    @property
    def margin_rate(self) -> float | None:
        return 1 - self.nanos / self.revenue_nanos if self.revenue_nanos else None


@dataclass(frozen=True, slots=True, kw_only=True)
class SpendRow(_Priced):
    """The runs that began in one period."""

    FIELDS = "start seconds runs trips cost estimated assumed"

    start: datetime
    seconds: int
    runs: int
    trips: int


@dataclass(frozen=True, slots=True, kw_only=True)
class TripRow(_Priced):
    """The runs that tripped for one reason."""

    FIELDS = "reason runs observed cost estimated assumed"

    reason: str
    runs: int
    observed: int
    """How many of them went on, in `observe` mode."""
