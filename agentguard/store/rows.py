"""Runs and spans as they are read back. Amounts are `Decimal` dollars; `nanos` is the integer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, ClassVar

from agentguard.engine.money import to_dollars
from agentguard.engine.records import Kind, Outcome, Usage
from agentguard.engine.trips import Trip
from agentguard.engine.turns import Turn

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY_NS = 86_400 * 10**9


def to_datetime(ns: int) -> datetime:
    return EPOCH + timedelta(microseconds=ns // 1000)


class Exported:
    """A row whose public form, for JSON and data frames, is the attributes in `FIELDS`."""

    __slots__ = ()
    FIELDS: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.FIELDS.split()}


@dataclass(frozen=True, slots=True)
class _Work(Exported):
    name: str
    started_ns: int
    ended_ns: int | None
    outcome: Outcome
    error_type: str | None
    nanos: int
    estimated: bool
    assumed: bool

    @property
    def cost(self) -> Decimal:
        return to_dollars(self.nanos)

    @property
    def started_at(self) -> datetime:
        return to_datetime(self.started_ns)

    @property
    def latency(self) -> float | None:
        """Seconds, once it has ended."""
        return None if self.ended_ns is None else (self.ended_ns - self.started_ns) / 1e9


@dataclass(frozen=True, slots=True)
class RunRow(_Work):
    FIELDS = """id name started_at latency outcome error_type steps input_tokens output_tokens cost
        estimated assumed succeeded revenue labels trip service host"""

    id: str
    labels: Mapping[str, str]
    steps: int
    input_tokens: int
    output_tokens: int
    revenue_nanos: int | None
    """What the run earns if it succeeds."""
    success: bool | None
    """The user's own judgement, from `run.mark`."""
    succeeded: bool
    """That judgement, or else whether the outcome is `ok`."""
    live: bool
    """It is open, and its process is alive."""
    seen_ns: int
    """When it was last written, which is about when an abandoned run's process died."""
    trip: Trip | None
    service: str | None
    host: str | None

    @property
    def revenue(self) -> Decimal | None:
        return None if self.revenue_nanos is None else to_dollars(self.revenue_nanos)


@dataclass(frozen=True, slots=True)
class SpanRow(_Work):
    """The fields are those of `SpanRecord`. Tokens and cost leave out its children's."""

    FIELDS = """id parent_id kind name agent started_at latency outcome error_type step provider
        cost estimated assumed chosen_by proposed"""

    id: int
    parent_id: int | None
    kind: Kind
    agent: str
    step: int | None
    provider: str | None
    usage: Usage
    input_nanos: int
    context_window: int | None
    chosen_by: int | None
    proposed: tuple[str, ...]
    carried: Mapping[str, int]

    def to_dict(self) -> dict[str, Any]:
        return Exported.to_dict(self) | self.usage._asdict()


@dataclass(frozen=True, slots=True)
class Branch:
    """A span in its place in the call tree."""

    span: SpanRow
    depth: int
    total_nanos: int
    """Its own cost and that of all that ran inside it."""
    estimated: bool
    assumed: bool
    looped: bool
    """It is one of the turns that tripped the run, or a call that one of them proposed."""


@dataclass(frozen=True, slots=True)
class Trace:
    """A run with its spans, in order of id."""

    run: RunRow
    spans: tuple[SpanRow, ...]

    def tree(self) -> Iterator[Branch]:
        """Each span before its children. One whose parent was not stored is a root."""
        totals = {span.id: (span.nanos, span.estimated, span.assumed) for span in self.spans}
        children: dict[int | None, list[SpanRow]] = {}
        for span in reversed(self.spans):
            parent = span.parent_id if span.parent_id in totals else None
            children.setdefault(parent, []).append(span)
            if parent is not None:
                own, above = totals[span.id], totals[parent]
                totals[parent] = (above[0] + own[0], above[1] or own[1], above[2] or own[2])
        loop = set(self.run.trip.span_ids if self.run.trip else ())
        stack = [(span, 0) for span in children.get(None, ())]
        while stack:
            span, depth = stack.pop()
            yield Branch(span, depth, *totals[span.id], span.id in loop or span.chosen_by in loop)
            stack += ((child, depth + 1) for child in children.get(span.id, ()))


@dataclass(frozen=True, slots=True)
class Recording:
    """What `replay` needs of a run."""

    run: RunRow
    turns: tuple[Turn, ...]
    """In the order in which they began. Their hashes are keyed, but equal for equal values."""
    step_nanos: Mapping[int, int]
    """The cost of each step. A span with no step counts in the last that began before it."""


@dataclass(frozen=True, slots=True)
class Loss(Exported):
    """How often data of one kind was dropped, by all the processes that share the store."""

    FIELDS = "kind count last_at"

    kind: str
    count: int
    last_at: datetime
