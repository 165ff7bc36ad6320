"""A tool call: one that a model proposed, or else a step and a turn of its own."""

from typing import Self

from agentguard.cost.reservations import Reservation
from agentguard.engine.conversations import Exchange
from agentguard.engine.hashing import digest
from agentguard.engine.messages import ToolCall
from agentguard.engine.records import Outcome
from agentguard.engine.turns import Cue
from agentguard.tracking.agents import Agent, AgentHistory, Proposal
from agentguard.tracking.continuation import Clue
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run
from agentguard.tracking.span import Span, error_text

MAX_RETRIES = 25
"""Past this, running a failed call again is a loop, not a framework's retry."""


class ToolSpan(Span, kw_only=True):
    call: ToolCall
    """One with no id is matched by name to the latest turn of its agent."""
    _step: int | None = None
    _proposal: Proposal | None = None
    _exchange: Exchange | None = None
    """For a call that the program makes by itself, the model's reply that came before it."""
    _fee: Reservation | None = None

    def start(self, policy: Policy | None) -> Self:
        """Raise unless the tool's body may run."""
        if not isinstance(self.call.name, str):
            raise TypeError(f"Pass the tool's name, not a {type(self.call.name).__name__}.")
        self.name, self.kind = self.call.label, "tool"
        self.open(policy)
        try:
            run = self.join_run(None if self.invocation.run else _clue(self.call))
            with run.lock:
                if proposal := self._find_proposal(run):
                    self._admit_proposed(run, proposal)
                else:
                    proposal = self._admit_as_a_turn(run)
                proposal.attempts += 1
                proposal.running = True
            self._proposal = proposal
            if run.fees:
                self._reserve_fee(run)
        except BaseException as error:
            self.fail_to_start(error)
        return self

    def _find_proposal(self, run: Run) -> Proposal | None:
        call = self.call
        found = run.agents.find(call.id, self.agent, to_run=True)
        if found is not None and found.call.name == call.name:
            again = found.answered and not found.failed
            return None if again or found.attempts > MAX_RETRIES else found
        # A parallel branch or a retry is an agent of its own, inside the proposer.
        span: Span | None = self
        while span is not None:
            for proposal in span.agent.history.proposals if span.agent.history else ():
                if not proposal.attempts and proposal.call.name == call.name:
                    return proposal
            span = span.parent if span.parent and span.parent.kind is None else None
        return None

    def _admit_proposed(self, run: Run, proposal: Proposal) -> None:
        """The detectors judged it when the model replied."""
        if proposal.paused:
            run.discount_pause()
        run.admit(None, self.labels, self.may_exit)
        record, self.line_step = self.begin_record(run), proposal.turn.cue.step
        record.chosen_by = proposal.span.id if proposal.span.kind == "model" else None
        self.note("input", self.call.args)

    def _admit_as_a_turn(self, run: Run) -> Proposal:
        history = self.agent.history
        self._exchange = history.exchange if history and self.entry else None
        self._step = max(self.next_step(), self._exchange.step + 1 if self._exchange else 0)
        run.admit(self._step, self.labels, self.may_exit)
        history, agent = _own_history(run, self.agent)
        history.begin_step(Cue(self._step), None, run.policies)
        run.apply(history.before_step())
        record = self.begin_record(run, self._step)
        self.note("input", self.call.args)
        run.apply(run.agents.propose(history, agent, [self.call], "", record, run.policies))
        return history.proposals[0]

    def _reserve_fee(self, run: Run) -> None:
        if self.call.name in run.fees:
            self._fee = run.reserve(run.fees[self.call.name], self.labels)

    def _begin(self, run: Run) -> Agent:
        return Agent()

    def _count_step(self) -> None:
        if self._exchange is not None:  # It belongs to that conversation, not to the whole scope.
            self._exchange.step = self.line_step
        if self._step is not None and (self._exchange is None or self.parent is None):
            super()._count_step()

    def _admit_again(self, run: Run) -> None:
        if self._fee is not None:
            self._fee.settle(0)
            self._fee = None
        run.admit(self._step, self.labels, may_exit=False)
        self._reserve_fee(run)

    def finish(self, result: object, failed: bool = False) -> None:
        """`failed` marks a result that the framework flags as an error."""
        if self.is_open and self.run is not None and self._proposal is not None:
            with self.run.lock:
                self._proposal.called_a_model = self.called_a_model
                failed = self.run.agents.answer(self._proposal, result, failed)
            self.note("output", result)
        self.close(None, "error" if failed else "ok")

    def _end(self, error: BaseException | None, outcome: Outcome) -> None:
        run, proposal = self.run, self._proposal
        if run is not None and proposal is not None:
            proposal.running, proposal.paused = False, outcome == "interrupted"
            if proposal.paused:
                proposal.attempts -= 1
            elif error is not None and outcome == "error":
                with run.lock:
                    run.agents.answer(proposal, error_text(error), failed=True)
            if self._fee is not None and self.record is not None:
                # A body that ran may have been billed, however it ended; a paused one runs again.
                self.record.nanos = 0 if outcome == "interrupted" else self._fee.nanos
                run.charge(self.record, self._fee, self.record.nanos)
        super()._end(error, outcome)


def _own_history(run: Run, agent: Agent) -> tuple[AgentHistory, Agent]:
    """The history for a call that no model proposed."""
    history = agent.history
    if history is not None and history.proposals and history.proposals[0].span.kind == "model":
        # Slipped between a model's turns, it would keep their repeats from being consecutive.
        agent = history.side = history.side or Agent()
        history = agent.history
    if history is None or history.occupied:
        history = run.agents.new_history(agent)
    return history, agent


def _clue(call: ToolCall) -> Clue:
    return Clue((call.name, digest(call.args)), call.id, call.name)
