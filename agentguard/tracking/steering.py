"""Agents that can be spoken to: a looping call is answered, and a limit gives one last turn.

An integration's middleware wraps each model call of its agent in `SteeredAgent.turn`, and asks
`SteeredAgent.refusal` before each tool call. Every other call of the run can only raise.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING

from agentguard.cost import tokens
from agentguard.engine.explain import explain, refusal_note
from agentguard.engine.limits import check_steps
from agentguard.engine.messages import ToolCall, tool_name
from agentguard.engine.money import format_dollars
from agentguard.engine.records import Outcome, SpanRecord
from agentguard.engine.refusals import Refusals
from agentguard.engine.trips import Trip, Verdict
from agentguard.tracking import ambient
from agentguard.tracking.agents import AgentHistory
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run
from agentguard.tracking.span import Span

if TYPE_CHECKING:
    from agentguard.tracking.model import ModelSpan

_WRAPPING = 64
"""Tokens that a turn adds besides its reply and results: the messages' frames, and our note."""

_turn: ContextVar["tuple[SteeredAgent, SpanRecord | None] | None"] = ContextVar(
    "agentguard_turn", default=None
)
"""Whose turn this code is taking, and the record that the turn's model call will lie in."""


def steer(span: Span, policy: Policy, closing_calls: int) -> "SteeredAgent | None":
    """Put the agent of `span` under `policy`. None if that only observes.

    `closing_calls` are the model calls that the agent makes after it has answered.
    """
    span.add_policy(policy)
    run = span.bind()
    if not policy.enforces or span.record is None:
        return None
    with run.lock:
        steering = run.steering = run.steering or Steering()
        if span.record not in steering.agents:
            run.admit(None, {}, may_exit=False)
            steering.agents[span.record] = SteeredAgent(run, steering, closing_calls)
        return steering.agents[span.record]


def steered_agent(model: "ModelSpan") -> "SteeredAgent | None":
    """The agent whose turn this model call is, if it is steered."""
    turn = _turn.get()
    if turn is None or turn[1] is not model.above or model.request.structured:
        return None
    return turn[0]


class Steering:
    """The steered agents of one run. The run's lock guards it."""

    def __init__(self) -> None:
        self.agents: dict[SpanRecord, SteeredAgent] = {}
        """Those that are under way. Each is owed a last turn."""
        self.refusals = Refusals()
        self.paused: dict[str, Trip] = {}
        """By call id, the refusals of agents that were interrupted before they heard them."""

    def leave(self, span: SpanRecord, outcome: Outcome) -> None:
        if (agent := self.agents.pop(span, None)) and outcome == "interrupted":
            self.paused |= agent.refused


class SteeredAgent:
    def __init__(self, run: Run, steering: Steering, closing_calls: int) -> None:
        self.refused: dict[str, Trip] = {}
        """By call id, what the calls of its latest turn get in place of a result."""
        self._last_turn_nanos = 0
        """What its last turn would need, if the next turn were that."""
        self._run, self._steering, self._closing_calls = run, steering, closing_calls
        self._is_last = self._has_landed = False
        self._latest: tuple[ModelSpan, AgentHistory] | None = None
        self._spent = 0
        """The run's cost when the latest reply came."""

    # What an integration calls.

    @contextmanager
    def turn(self, results: Iterable[str]) -> Iterator[bool]:
        """Take the next turn in this block. If it yields True, offer the model no tools.

        `results` are the texts that the tools have returned since the turn before.
        """
        run, here = self._run, ambient.current()
        assert here is not None
        here.bind()
        if self._has_landed:  # Its answer was not accepted.
            run.apply(run.landing)
        if run.landing is None:
            verdict = self._lacks_steps(here) or self._is_stuck() or self._lacks_money(results)
            run.apply(verdict, softly=True)
        self._is_last = run.landing is not None
        token = _turn.set((self, here.record or here.above))
        try:
            yield self._is_last
        finally:
            _turn.reset(token)

    def refusal(self, call_id: str) -> Trip | None:
        """If the call must not run, a trip whose message is the result to give the model."""
        return self.refused.get(call_id) or self._steering.paused.pop(call_id, None)

    # What a model call tells it, under the run's lock.

    def judge(
        self,
        model: "ModelSpan",
        history: AgentHistory,
        calls: Sequence[ToolCall],
        verdict: Verdict | None,
    ) -> None:
        """The model has proposed `calls`, and the loop rules have given their verdict."""
        run = self._run
        self._latest, self._spent, self.refused = (model, history), run.record.nanos, {}
        if self._is_last:
            # A tool that is still offered is the form of the answer, as for structured output.
            offered = set(map(tool_name, model.request.tools))
            if any(call.name not in offered for call in calls):
                run.apply(run.landing)
            run.apply(verdict)
            self._has_landed = True
            run.land()
            return
        if verdict is not None and not verdict.enforced:
            run.apply(verdict)
            verdict = None
        turn = run.record.turns[-1]
        if refused := self._steering.refusals.judge(turn, verdict):
            self._refuse(model.parent, turn.span_id, calls, refused.verdict)
            if refused.lands:
                run.apply(refused.verdict, softly=True)

    def _refuse(
        self, parent: Span | None, chosen_by: int, calls: Sequence[ToolCall], verdict: Verdict
    ) -> None:
        trip = explain(self._run.record, verdict, "Refused a call in")
        trip = replace(trip, message=refusal_note(verdict, len(calls)))
        for call in calls:
            self.refused[call.id] = trip
            span = Span(parent, call.label, "tool").open(None)
            span.bind()
            assert span.record is not None
            span.record.chosen_by = chosen_by
            span.note("input", call.args)
            span.note("output", trip.message)
            span.close(outcome="refused")

    # Whether this turn has to be the last.

    def _lacks_steps(self, here: Span) -> Verdict | None:
        """If this turn used tools, the answer after it would come too late."""
        step, stride = here.next_step(), 1
        if self._latest is not None:
            before = self._latest[0].line_step
            step = max(step, before + 1)  # Its conversation may have begun before this invocation.
            stride = min(step - before, 2)  # Other middleware may take a step too, for a summary.
        answer = step + stride + self._closing_calls
        for policy in self._run.policies:
            if policy.enforces and (verdict := check_steps(answer, policy.settings.max_steps)):
                return verdict
        return None

    def _is_stuck(self) -> Verdict | None:
        """A rule such as the error streak forbids another step, so it has no call to refuse."""
        with self._run.lock:
            verdict = self._latest[1].before_step() if self._latest else None
        return verdict if verdict and verdict.enforced else None

    def _lacks_money(self, results: Iterable[str]) -> Verdict | None:
        """Another round like the one before would leave too little for the last turns."""
        run, model = self._run, self._latest[0] if self._latest else None
        if model is None or model.record is None or model.record.kind != "model":
            return None
        if (left := run.budget.left(model.labels)) is None:
            return None
        usage = model.record.usage
        growth = usage.output_tokens - usage.reasoning_tokens + _WRAPPING
        growth += sum(map(tokens.estimate, results))
        this_round = model.cost_of(growth, usage.output_tokens) + run.record.nanos - self._spent
        self._last_turn_nanos = model.cost_of(2 * growth) * (1 + self._closing_calls)
        agents = list(self._steering.agents.values())
        needed = this_round + sum(agent._last_turn_nanos for agent in agents)
        if needed <= left or (refusal := run.budget.shortfall(needed, model.labels)) is None:
            return None
        what = (
            f"another round of tools and an answer could cost {format_dollars(needed)}, "
            f"and only {format_dollars(left)} was left"
        )
        return replace(refusal.verdict, what=what)
