"""The metadata of a run and of its spans. No prompt, argument or result is held here."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal, NamedTuple

from msgspec import Struct

from agentguard.engine.money import to_dollars
from agentguard.engine.trips import Trip
from agentguard.engine.turns import Turn

Kind = Literal["agent", "model", "tool", "retrieval", "embedding", "custom"]
Outcome = Literal[
    "running",
    "ok",
    "error",
    "tripped",
    "landed",  # A run, or an agent in it, that met a limit and answered with what it had.
    "refused",  # A tool call that never ran: its model was told why, and the run went on.
    "cancelled",
    "interrupted",
    "abandoned",
]


class Usage(NamedTuple):
    """Tokens of one call. The input includes cache reads and writes, the output reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The part of `cache_write_tokens` that is kept for an hour."""
    reasoning_tokens: int = 0
    input_audio_tokens: int = 0
    output_audio_tokens: int = 0
    service_tier: str | None = None


NO_USAGE = Usage()


class SpanRecord(Struct, eq=False):
    """One piece of work. Its tokens and cost are its own, without its children's."""

    id: int
    """Its index in the run's spans: a parent's is lower than its children's."""
    parent_id: int | None
    kind: Kind
    name: str
    """The model, tool or agent."""
    agent: str
    """The name of the nearest agent span, itself included, or else of the run."""
    started_ns: int
    ended_ns: int | None = None
    outcome: Outcome = "running"
    error_type: str | None = None
    step: int | None = None
    provider: str | None = None
    usage: Usage = NO_USAGE
    nanos: int = 0
    input_nanos: int = 0
    """The part of `nanos` that paid for the prompt."""
    estimated: bool = False
    """The provider reported no usage, so we counted the tokens."""
    assumed: bool = False
    """The model has no known price."""
    context_window: int | None = None
    chosen_by: int | None = None
    """For a tool: the model span that proposed it."""
    proposed: tuple[str, ...] = ()
    """For a model: the tool of each call that it proposed."""
    carried: dict[str, int] | None = None
    """For a model: the part of `input_nanos` that paid for each tool's earlier results."""
    ran: bool = True
    """False if a trip kept it from starting. One that a trip cut short did run."""

    @property
    def cost(self) -> Decimal:
        return to_dollars(self.nanos)

    @property
    def latency(self) -> float | None:
        """Seconds, once the span has ended."""
        return None if self.ended_ns is None else (self.ended_ns - self.started_ns) / 1e9


@dataclass(slots=True, eq=False, weakref_slot=True)
class RunRecord:
    """A run's totals. One that has ended reopens when a later call or a resume continues it."""

    id: str
    """A ULID."""
    name: str
    labels: dict[str, str]
    started_ns: int
    ended_ns: int | None = None
    outcome: Outcome = "running"
    error_type: str | None = None
    trip: Trip | None = None
    """What stopped it or, in `observe` mode, the first thing that would have."""
    steps: int = 0
    nanos: int = 0
    estimated: bool = False
    assumed: bool = False
    revenue_nanos: int | None = None
    success: bool | None = None
    """The user's own judgement, from `run.mark`."""
    service: str | None = None
    spans: list[SpanRecord] = field(default_factory=list, repr=False)
    """This list and the next two only grow, so a reader can keep its place in them."""
    ended_spans: list[SpanRecord] = field(default_factory=list, repr=False)
    """A span is final once it is here, but for `proposed`, which a parser may fill in later."""
    turns: list[Turn] = field(default_factory=list, repr=False)
    """A turn comes again with each result that it gets."""
