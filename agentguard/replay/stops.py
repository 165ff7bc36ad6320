"""Where a set of limits would have stopped one past run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from agentguard.engine.detectors import Detectors, for_run
from agentguard.engine.limits import check_spawning, check_steps
from agentguard.engine.money import format_dollars, to_dollars, to_nanos
from agentguard.engine.refusals import Refusals
from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import LOOPS, Reason, Verdict
from agentguard.engine.turns import Turn


class Limits(NamedTuple):
    loops: LoopLimits
    max_steps: int | None
    max_cost: Decimal | None
    land: bool = False
    """As under the middleware: a looping call is refused, and the run goes on if it can."""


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

    @property
    def longest_line(self) -> int:
        """The steps that `max_steps` counts. Runs stored in the first format were one line."""
        return max((turn.cue.step for turn in self.turns), default=0) or self.steps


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


class Replayed(NamedTuple):
    stop: Stop | None
    calls_refused: int = 0
    """When landing: the calls that would have been refused, with the run going on."""


class _Cut(NamedTuple):
    last_step: int
    verdict: Verdict
    refused: Turn | None = None
    """The turn of `last_step` whose calls would not have run."""


def replay_run(run: PastRun, limits: Limits) -> Replayed:
    refused: list[Turn] = []
    cuts = (
        _loop(run, limits.loops, refused if limits.land else None),
        _step_cap(run, limits.max_steps),
        _cost_cap(run, limits.max_cost),
        run.overtime and _Cut(run.overtime[0] - 1, run.overtime[1]),
    )
    cut = min(filter(None, cuts), key=lambda cut: cut.last_step, default=None)
    turns = list(zip(run.turns, run.calls, strict=True))
    if cut is None:
        return Replayed(None, sum(count for turn, count in turns if turn in refused))
    last, verdict = max(cut.last_step, 0), cut.verdict
    calls = sum(n for turn, n in turns if turn.step > last or turn in (cut.refused, *refused))
    # A cap leaves room for the last turn. After a loop, that turn is one more.
    paid = last + (limits.land and verdict.reason in LOOPS)
    cost = None
    if run.step_nanos is not None:
        cost = to_dollars(sum(nanos for step, nanos in run.step_nanos.items() if step > paid))
    where = min(paid, run.steps), max(run.steps - paid, 0)
    return Replayed(
        Stop(run.id, run.success, verdict.reason, verdict.tool, verdict.what, *where, calls, cost)
    )


def _loop(run: PastRun, limits: LoopLimits, refused: list[Turn] | None) -> _Cut | None:
    """With a list for the `refused` turns, only a refusal that lands the run ends it."""
    agents: dict[int, Detectors] = {}
    shared, refusals = for_run(limits), Refusals()
    for turn in run.turns:
        detectors = agents[turn.agent] = agents.get(turn.agent) or Detectors(limits, shared)
        if verdict := detectors.before_step(turn.cue):
            return _Cut(turn.step - 1, verdict)
        shown = replace(turn)
        verdict = detectors.on_turn(shown)
        if verdict and refused is None:
            return _Cut(turn.step, verdict, turn)
        if refused is not None and (refusal := refusals.judge(turn, verdict)):
            if refusal.lands:
                return _Cut(turn.step, refusal.verdict, turn)
            refused.append(turn)
            shown.actions = [replace(each, result=None, failed=False) for each in turn.actions]
    if run.turns:
        last = run.turns[-1]
        went_on = run.cut_short or run.steps > last.step
        if went_on and (verdict := agents[last.agent].before_step()):
            return _Cut(last.step, verdict)
    return None


def _step_cap(run: PastRun, max_steps: int | None) -> _Cut | None:
    for turn in run.turns:
        cue = turn.cue
        if verdict := check_steps(cue.step, max_steps) or check_spawning(cue.spawned, max_steps):
            return _Cut(turn.step - 1, verdict)
    verdict = check_steps(run.longest_line, max_steps)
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
