"""Turns a verdict into a trip: what happened, what it cost, and which setting changes it."""

from typing import Literal

from agentguard.engine.money import format_dollars, to_dollars
from agentguard.engine.records import RunRecord
from agentguard.engine.trips import Trip, Verdict

Effect = Literal["Stopped", "Would have stopped", "Refused a call in"]


def explain(run: RunRecord, verdict: Verdict, effect: Effect) -> Trip:
    steps = f"{run.steps} step{'' if run.steps == 1 else 's'}"
    cost = format_dollars(run.nanos) + (" at an assumed price" if run.assumed else "")
    return Trip(
        run_id=run.id,
        reason=verdict.reason,
        message=f"{effect} run {run.id}: {verdict.what} ({steps}, {cost}). {verdict.advice}",
        tool=verdict.tool,
        limit=verdict.limit,
        steps=run.steps,
        cost=to_dollars(run.nanos),
        enforced=effect != "Would have stopped",
        span_ids=verdict.span_ids,
        incident=verdict.incident,
    )
