"""Where a set of limits would have stopped one past run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from agentguard.engine.detectors import Detectors
from agentguard.engine.limits import check_steps
from agentguard.engine.money import format_dollars, to_dollars, to_nanos
from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import Reason, Verdict
from agentguard.engine.turns import Turn


class Limits(NamedTuple):
    loops: LoopLimits
    max_steps: int | None
    max_cost: Decimal | None


@dataclass(frozen=True, slots=True)
class PastRun:
    id: str
    success: bool | None
    steps: int
    turns: Sequence[Turn]
    calls: Sequence[int]
    """How many tool calls ran in each turn."""
    step_nanos: Mapping[int, int] | None = None
    """None where costs are not known."""
    cut_short: bool = False
    """A guard stopped it, so it had asked for one more step than it took."""
    overtime: tuple[int, Verdict] | None = None
    """The first step that began after `max_seconds`."""


@dataclass(frozen=True, slots=True)
class Stop:
    run: str
    success: bool | None
    reason: Reason
    tool: str | None
    why: str
    after_step: int
    steps_saved: int
    tool_calls_saved: int
    cost_saved: Decimal | None


class _Cut(NamedTuple):
    last_step: int
    verdict: Verdict
    refused: Turn | None = None
    """The turn of `last_step` whose calls would not have run."""


def find_stop(run: PastRun, limits: Limits) -> Stop | None:
    cuts = (
        _loop(run, limits.loops),
        _step_cap(run, limits.max_steps),
        _cost_cap(run, limits.max_cost),
        run.overtime and _Cut(run.overtime[0] - 1, run.overtime[1]),
    )
    cut = min(filter(None, cuts), key=lambda cut: cut.last_step, default=None)
    if cut is None:
        return None
    last, verdict, refused = cut
    turns = zip(run.turns, run.calls, strict=True)
    calls = sum(count for turn, count in turns if turn.step > last or turn is refused)
    cost = None
    if run.step_nanos is not None:
        cost = to_dollars(sum(nanos for step, nanos in run.step_nanos.items() if step > last))
    where = max(last, 0), max(run.steps - max(last, 0), 0)
    return Stop(
        run.id, run.success, verdict.reason, verdict.tool, verdict.what, *where, calls, cost
    )


def _loop(run: PastRun, limits: LoopLimits) -> _Cut | None:
    agents: dict[int, Detectors] = {}
    for turn in run.turns:
        detectors = agents.get(turn.agent) or agents.setdefault(turn.agent, Detectors(limits))
        if not turn.fresh and (verdict := detectors.before_step()):
            return _Cut(turn.step - 1, verdict)
        if verdict := detectors.on_turn(turn):
            return _Cut(turn.step, verdict, turn)
    if run.turns:
        last = run.turns[-1]
        went_on = run.cut_short or run.steps > last.step
        if went_on and (verdict := agents[last.agent].before_step()):
            return _Cut(last.step, verdict)
    return None


def _step_cap(run: PastRun, max_steps: int | None) -> _Cut | None:
    verdict = check_steps(run.steps, max_steps)
    return _Cut(max_steps, verdict) if verdict and max_steps else None


def _cost_cap(run: PastRun, max_cost: Decimal | None) -> _Cut | None:
    if max_cost is None or not run.step_nanos:
        return None
    cap, spent = to_nanos(max_cost), 0
    for step, nanos in sorted(run.step_nanos.items()):
        spent += nanos
        if spent > cap:
            what = f"its next step took it past its limit of {format_dollars(cap)}"
            return _Cut(step - 1, Verdict("max_cost", what, "Raise max_cost.", max_cost))
    return None
