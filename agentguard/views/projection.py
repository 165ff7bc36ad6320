"""What a tripped run would have cost had nothing stopped it but the model's context limit."""

from dataclasses import dataclass
from decimal import Decimal

from agentguard.engine.money import to_dollars
from agentguard.store.rows import Exported, SpanRow, Trace

_RECENT_TURNS = 12


@dataclass(frozen=True, slots=True)
class Projection(Exported):
    """A projection, not a measurement: each further turn is taken to be like the recent ones."""

    FIELDS = "model context_window growth turns cost saved estimated assumed"

    model: str
    context_window: int
    growth: float
    """Tokens that each turn adds to the prompt."""
    turns: int
    """Further turns that fit."""
    spent_nanos: int
    last_turn_nanos: float
    growth_nanos: float
    """How much more each turn costs than the one before."""
    estimated: bool
    assumed: bool

    def nanos_after(self, turns: int) -> int:
        """The run's cost after this many further turns, for drawing the curve."""
        more = self.last_turn_nanos * turns + self.growth_nanos * turns * (turns + 1) / 2
        return self.spent_nanos + round(more)

    @property
    def nanos(self) -> int:
        return self.nanos_after(self.turns)

    @property
    def cost(self) -> Decimal:
        """The whole run's, with what it had spent."""
        return to_dollars(self.nanos)

    @property
    def saved(self) -> Decimal:
        return to_dollars(self.nanos - self.spent_nanos)


def project(trace: Trace) -> Projection | None:
    """None unless the run was stopped while a prompt was growing towards a known limit."""
    trip = trace.run.trip
    calls = _recent_calls(trace) if trip and trip.enforced else []
    if len(calls) < 2:
        return None
    first, last = calls[0], calls[-1]
    growth = (last.usage.input_tokens - first.usage.input_tokens) / (len(calls) - 1)
    if growth <= 0 or not last.context_window:
        return None
    turns = int((last.context_window - last.usage.input_tokens) / growth)
    if turns < 1:
        return None
    # The last call's rate has the discount of a warm prompt cache, which errs low.
    rate = last.input_nanos / last.usage.input_tokens
    output_nanos = sum(call.nanos - call.input_nanos for call in calls) / len(calls)
    return Projection(
        model=last.name,
        context_window=last.context_window,
        growth=growth,
        turns=turns,
        spent_nanos=trace.run.nanos,
        last_turn_nanos=last.input_nanos + output_nanos,
        growth_nanos=growth * rate,
        estimated=trace.run.estimated,
        assumed=trace.run.assumed,
    )


def _recent_calls(trace: Trace) -> list[SpanRow]:
    """The last model calls of the agent that looped, since its prompt last shrank."""
    calls = [span for span in trace.spans if span.kind == "model" and span.usage.input_tokens]
    loop = set(trace.run.trip.span_ids if trace.run.trip else ())
    culprits = [call for call in calls if call.id in loop] or [c for c in calls if c.proposed]
    if not (culprits := culprits or calls):
        return []
    last = culprits[-1]
    own = [call for call in calls if (call.name, call.parent_id) == (last.name, last.parent_id)]
    own = own[-_RECENT_TURNS:]
    for index in range(len(own) - 1, 0, -1):
        if own[index - 1].usage.input_tokens > own[index].usage.input_tokens:
            return own[index:]
    return own
