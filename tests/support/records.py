"""Runs written straight to a sink, with chosen times and costs."""

import itertools
import time
from decimal import Decimal

from agentguard.engine.money import to_dollars
from agentguard.engine.records import RunRecord, SpanRecord, Usage
from agentguard.engine.trips import Trip
from agentguard.engine.turns import Action, Turn

MS = 10**6
DAY = 86_400 * 10**9
INPUT_RATE, OUTPUT_RATE = 2_500, 10_000

_numbers = itertools.count()


class Script:
    """One run, whose clock moves only as its spans take time."""

    def __init__(self, sink, name="refund", *, at=None, labels=None, revenue=None, run_id=None):
        self.sink = sink
        self.now = at or time.time_ns() - 60 * 10**9
        run_id = run_id or f"{self.now // MS:012X}{time.time_ns() % 16**7:07X}{next(_numbers):07X}"
        self.run = RunRecord(run_id, name, dict(labels or {}), self.now, revenue_nanos=revenue)
        sink.run_changed(self.run)

    def open(self, kind, name, parent=None, **fields):
        agent = name if kind == "agent" else parent.agent if parent else self.run.name
        parent_id = parent.id if parent else None
        span = SpanRecord(len(self.run.spans), parent_id, kind, name, agent, self.now, **fields)
        self.run.spans.append(span)
        self.sink.span_started(self.run, span)
        return span

    def close(self, span, ms=0, outcome="ok", **fields):
        self.now += round(ms * MS)
        for name, value in {"ended_ns": self.now, "outcome": outcome, **fields}.items():
            setattr(span, name, value)
        self.run.nanos += span.nanos
        self.run.estimated |= span.estimated
        self.run.assumed |= span.assumed
        self.run.ended_spans.append(span)
        self.sink.span_ended(self.run, span)
        return span

    def model(self, tokens=1000, *, name="gpt-4o", parent=None, ms=500, output=50, **fields):
        self.run.steps += 1
        span = self.open("model", name, parent, step=self.run.steps, provider="openai")
        return self.close(
            span,
            ms,
            usage=Usage(tokens, output),
            nanos=tokens * INPUT_RATE + output * OUTPUT_RATE,
            input_nanos=tokens * INPUT_RATE,
            **{"context_window": 128_000, **fields},
        )

    def tool(self, name, *, parent=None, ms=100, **fields):
        return self.close(self.open("tool", name, parent), ms, **fields)

    def step(self, tool, tokens=1000, *, parent=None, ms=100, outcome="ok", **model):
        """A model call, the tool call that it proposed, and their turn."""
        call = self.model(tokens, parent=parent, proposed=(tool,), **model)
        error_type = "TimeoutError" if outcome == "error" else None
        self.tool(
            tool, parent=parent, ms=ms, outcome=outcome, error_type=error_type, chosen_by=call.id
        )
        action = Action(tool, b"a" * 32, b"r" * 32, outcome == "error")
        self.run.turns.append(Turn(0, call.id, call.step, [action]))
        return call

    def trip(self, reason="repeat", tool=None, span_ids=(), *, enforced=True):
        run = self.run
        message = f"Stopped run {run.id}: {tool or 'the agent'} went on too long."
        limit = Decimal("0.50") if reason == "max_cost" else 3
        cost = to_dollars(run.nanos)
        run.trip = Trip(run.id, reason, message, tool, limit, run.steps, cost, enforced, span_ids)
        return self.end("tripped" if enforced else "ok")

    def end(self, outcome="ok"):
        self.run.ended_ns, self.run.outcome = self.now, outcome
        self.sink.run_changed(self.run)
        return self.run

    def reopen(self):
        self.run.ended_ns, self.run.outcome = None, "running"
        self.sink.run_changed(self.run)
