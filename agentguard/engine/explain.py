"""Puts a verdict into words: for the developer as a trip, and for the model as a note."""

from typing import Literal

from agentguard.engine.money import format_dollars, to_dollars
from agentguard.engine.records import RunRecord
from agentguard.engine.trips import Trip, Verdict

Effect = Literal["Stopped", "Landed", "Would have stopped", "Refused a call in", "Warning after"]

LAST_TURN_NOTE = (
    "No more tools can be used for this request. Give your final answer now, from what you have "
    "learned so far, and say plainly what you could not find out or finish."
)


def refusal_note(verdict: Verdict, calls: int) -> str:
    """What a model reads as the result of each of the `calls` of a refused turn."""
    which = "This call was not run" if calls == 1 else f"None of these {calls} calls was run"
    return (
        f"{which}, because it would continue a loop: {verdict.what}. "
        "Do not repeat it. Try another way, or answer with what you have."
    )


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
        enforced=effect not in ("Would have stopped", "Warning after"),
        span_ids=verdict.span_ids,
        incident=verdict.incident,
    )
