"""One call of a model, or of an embedding model, from its admission to its reply."""

from collections.abc import Sequence
from typing import Self

from msgspec import field

from agentguard.engine.messages import ModelReply, ToolCall
from agentguard.engine.records import Outcome, SpanRecord
from agentguard.engine.trips import TRIPS, CircuitBreakerException
from agentguard.providers.requests import ModelRequest, as_text, tail_of
from agentguard.runtime import faults
from agentguard.tracking import sightings
from agentguard.tracking.agents import Agent, AgentHistory
from agentguard.tracking.continuation import Clue
from agentguard.tracking.metered import MeteredSpan
from agentguard.tracking.policy import Policy
from agentguard.tracking.prompts import Prompt, read_prompt
from agentguard.tracking.run import Run
from agentguard.tracking.steering import SteeredAgent, steered_agent


class ModelSpan(MeteredSpan, kw_only=True):
    """A metered call as a step of its run, and a turn of its agent."""

    _step: int | None = None
    _history: AgentHistory | None = None
    """Set if the call is an agent's turn."""
    _steered: SteeredAgent | None = None
    _wrapper: "ModelSpan | None" = None
    """A model, such as a router, that only passes its call on to this one."""
    _wrapped: list[SpanRecord] = field(default_factory=list)
    """For a wrapper, the records of the calls that it made."""

    # Starting.

    def start(self, policy: Policy | None, watched: bool = False) -> Self:
        """Raise unless the request may be sent. `watched`: the HTTP adapter has seen it."""
        request = self.request
        self.name, self.kind = request.model, request.kind
        invocation = self.open(policy).invocation
        self._expects_request = watched or (invocation.watches_http and sightings.expect(request))
        try:
            if type(self.parent) is ModelSpan:
                self._take_over_from(self.parent)
            run = self.join_run(None if invocation.run else _clue(request))
            with run.lock:
                self._step = self.next_step() if request.kind == "model" else None
                run.admit(self._step, self.labels, self.may_exit)
                self._history, prompt = self._read_prompt(run)
                if self._history is not None:
                    self._steered = steered_agent(self) if run.steering else None
                    if verdict := self._history.before_step():
                        run.apply(verdict, softly=self._steered is not None)
            self._reserve(run, prompt)  # It may wait, and a sibling may trip meanwhile.
            with run.lock:
                run.raise_if_tripped()
                self._begin_request(run)
        except BaseException as error:
            self.fail_to_start(error)
        return self

    def _take_over_from(self, wrapper: "ModelSpan") -> None:
        """A wrapper stays the agent's turn, but the inner call is the one billed and counted."""
        if wrapper.kind == self.kind and wrapper._may_wrap():
            self._wrapper = wrapper
            if wrapper.record is not None:
                wrapper._meter.release()
                wrapper.record.kind = "custom"

    def _may_wrap(self) -> bool:
        """Not if it has a reply of its own."""
        return bool(self._wrapped) or (self._channel is None and not self._attempts)

    def _read_prompt(self, run: Run) -> tuple[AgentHistory | None, Prompt]:
        request, agent = self.request, self.agent
        if request.kind == "embedding":
            return None, read_prompt(request, None)
        if self._wrapper is not None:
            agent.aside = read_prompt(request, agent.aside, run.agents.latest)
            return None, agent.aside
        return run.agents.read(agent, request, run.policies, self.standing(run))

    def _begin_request(self, run: Run) -> None:
        record = self.begin_record(run, self._step)
        record.provider, self._meter.prompt.span_id = self.request.provider, record.id
        wrapper = self._wrapper
        while wrapper is not None:
            wrapper._wrapped.append(record)
            wrapper = wrapper._wrapper
        if self.kind == "model":
            self.note("input", self._meter.prompt.change)

    def _begin(self, run: Run) -> Agent:
        return self.agent

    def _admit_again(self, run: Run) -> None:
        self._meter.release()
        run.admit(self._step, self.labels, may_exit=False)
        self._reserve(run, self._meter.prompt)

    def fail_to_start(self, error: BaseException) -> None:
        """An error of ours lifts no limit: the call is metered by its bare text, or refused."""
        try:
            if isinstance(error, TRIPS) or not isinstance(error, Exception):
                raise error
            faults.bug("a model call", error)
            if self.record is None:
                self._start_by_size()
        except BaseException as refusal:
            self.close(refusal if isinstance(refusal, TRIPS) else None, self._outcome(refusal))
            raise

    def _start_by_size(self) -> None:
        run = self.join_run(None)
        try:
            if self._meter is not None:
                self._meter.release()
            self.request = self.request.as_bare_text()
            self._step = self.next_step() if self.kind == "model" else None
            run.admit(self._step, self.labels, self.may_exit)
            self._reserve(run, read_prompt(self.request, None))
            with run.lock:
                self._begin_request(run)
        except TRIPS:
            raise
        except Exception as error:
            self.refuse_unpriced(error)
            self.close(outcome="abandoned")

    # The reply.

    @property
    def follows_a_repeat(self) -> bool:
        """Its agent's last turn only made earlier calls again, so this one may complete a loop."""
        proposals = self._history.proposals if self._history else ()
        return any(proposal.turn.rehash for proposal in proposals[:1])

    def finish(self, reply: ModelReply, *, judge: bool = True) -> None:
        """Settle the call, and raise if its reply completes a loop.

        With `judge=False`, pass the tool calls to `propose` once the framework has parsed them.
        """
        if self.record is None or not self.is_open:
            return
        try:
            self._settle(self.record, reply)
            if (message := reply.message) is not None:
                self.invocation.replies += 1
                self._meter.prompt.tools.mark_known(message.calls)
                message.failed = reply.cut_by_limit
                self.note("output", message)
                if self.request.structured:
                    self.propose((), message.text + "".join(as_text(c.args) for c in message.calls))
                elif judge:
                    self.propose(message.calls, message.text)
        except CircuitBreakerException as trip:
            self.close(trip)
            raise
        self.close(None, "ok")

    def _settle(self, record: SpanRecord, reply: ModelReply) -> None:
        """What an HTTP request has charged already is not charged again."""
        meter = self._meter
        if self._wrapped and self._made_own_call(reply):
            record.kind = self.request.kind
            meter.reservation = meter.run.budget.open(self.labels, meter.holder)
        elif not (self._wrapped or reply.free) and self._expects_request != bool(self._attempts):
            sightings.note(self.request, seen=bool(self._attempts))
        if self._attempts:
            meter = self._attempts[-1].meter
        meter.settle(record, reply)

    def _made_own_call(self, reply: ModelReply) -> bool:
        """What looked like a wrapper has usage that none of the calls inside it explains."""
        if reply.usage is None or reply.counted or self._attempts:
            return False
        inner = [record.usage[:2] for record in self._wrapped]
        explained = reply.usage[:2] in (*inner, tuple(map(sum, zip(*inner, strict=True))))
        return not explained and not any(record.estimated for record in self._wrapped)

    def propose(self, calls: Sequence[ToolCall], text: str = "") -> None:
        """Start the agent's next turn with these calls, and raise if that completes a loop."""
        run, history = self.run, self._history
        if run is None or self.record is None:
            return
        # A wrapped call says so too, since its record is stored before its wrapper ends.
        record = (
            self._wrapped[-1] if self.record.kind == "custom" and self._wrapped else self.record
        )
        record.proposed = tuple([call.label for call in calls])
        if history is not None:
            with run.lock:
                if run.trip is not None and calls:  # They could never run.
                    raise CircuitBreakerException(run.trip)
                verdict = run.agents.propose(history, self.agent, calls, text, record, run.policies)
                if self._steered is None:
                    run.apply(verdict)
                else:
                    self._steered.judge(self, history, calls, verdict)

    def _end(self, error: BaseException | None, outcome: Outcome) -> None:
        if self._history is not None:
            self._history.busy = False
        super()._end(error, outcome)


def _clue(request: ModelRequest) -> Clue:
    call_id, user_text = tail_of(request)
    # A program may write each new document into one message, so the likely ones are read now.
    opening = [request.convert(source).text for source in request.sources[:1]]
    sources = list(request.sources)
    identity = request.kind, request.model, user_text, opening, sources
    prompt = sources if request.kind == "model" else ()
    return Clue(identity, call_id, user_text=user_text, sources=prompt)
