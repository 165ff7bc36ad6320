"""One call of a model, or of an embedding model, from its admission to its reply."""

from collections.abc import Sequence
from typing import Unpack

from agentguard.engine.messages import ModelReply, ToolCall
from agentguard.engine.records import Outcome, SpanRecord
from agentguard.engine.trips import CircuitBreakerException
from agentguard.providers.requests import ModelRequest, billed_text, tail_of
from agentguard.tracking.agents import Agent, AgentHistory
from agentguard.tracking.continuation import Clue
from agentguard.tracking.meter import Meter
from agentguard.tracking.policy import Policy
from agentguard.tracking.prompts import Prompt, read_prompt
from agentguard.tracking.run import Run
from agentguard.tracking.span import LATER, Placement, Span
from agentguard.tracking.steering import SteeredAgent, steered_agent


def start_model(
    parent: Span | None, policy: Policy | None, request: ModelRequest, **place: Unpack[Placement]
) -> "ModelSpan":
    """Raise unless the request may be sent."""
    span = ModelSpan(parent, request.model, request.kind, **place, request=request).open(policy)
    try:
        span._take_over_from_wrapper()
        run = span.join_run(None if span.invocation.run else _clue(request))
        with run.lock:
            span._step = span.next_step() if request.kind == "model" else None
            run.admit(span._step, span.may_exit)
            span._history, span._prompt = span._read_prompt(run)
            if span._history is not None:
                span._steered = steered_agent(span) if run.steering else None
                run.apply(span._history.before_step(), softly=span._steered is not None)
        span._meter = Meter(run, request, span._prompt, span.labels)
        span._meter.reserve()  # It may wait, and a sibling may trip meanwhile.
        with run.lock:
            run.raise_if_tripped()
            span._begin_request(run)
    except BaseException as error:
        span.fail_to_start(error)
    return span


class ModelSpan(Span, kw_only=True):
    request: ModelRequest
    _step: int | None = None
    _history: AgentHistory | None = None
    """Set if the call is an agent's turn."""
    _steered: SteeredAgent | None = None
    _prompt: Prompt = LATER
    _meter: Meter = LATER
    _channel: object = None
    _wrapper: "ModelSpan | None" = None
    """A model, such as a router, that only passes its call on to this one."""
    _billed: SpanRecord | None = None
    """For a wrapper, the record of the call that it made."""

    def _take_over_from_wrapper(self) -> None:
        """A wrapper stays the agent's turn, but the inner call is the one billed and counted."""
        if type(wrapper := self.parent) is ModelSpan and wrapper.kind == self.kind:
            self._wrapper = wrapper
            if wrapper.record is not None:
                wrapper._meter.release()
                wrapper.record.kind = "custom"

    def _read_prompt(self, run: Run) -> tuple[AgentHistory | None, Prompt]:
        request, agent = self.request, self.agent
        if request.kind == "embedding":
            return None, read_prompt(request, None)
        if self._wrapper is not None:
            agent.aside = read_prompt(request, agent.aside, run.agents.latest)
            return None, agent.aside
        return run.agents.read(agent, request, run.policies)

    def _begin_request(self, run: Run) -> None:
        record = self.begin_record(run, self._step)
        record.provider, self._prompt.span_id = self.request.provider, record.id
        wrapper = self._wrapper
        while wrapper is not None:
            wrapper._billed, wrapper = record, wrapper._wrapper
        if self.kind == "model":
            self.note("input", self._prompt.change)

    def _begin(self, run: Run) -> Agent:
        return self.agent

    def _admit_again(self, run: Run) -> None:
        self._meter.release()
        run.admit(self._step, may_exit=False)
        self._meter.reserve()

    @property
    def is_waiting(self) -> bool:
        """No part of the reply has come, so its caller's code cannot be running."""
        return self.is_open and self._channel is None

    def stream(self, text: str, channel: object = "") -> None:
        """Take a piece of the reply (text, reasoning or arguments). Raises to cut the stream.

        Where several handlers or events each report every piece, the first `channel` counts.
        """
        if self.run is None or not self.is_open:
            return
        if self._meter.stream is None:
            self._channel = channel
        if text and channel == self._channel:
            try:
                self._meter.add_streamed(text)
            except CircuitBreakerException as trip:
                self.close(trip)
                raise self.run.restated(trip) from None

    def finish(self, reply: ModelReply, *, judge: bool = True) -> None:
        """Settle the call, and raise if its reply completes a loop.

        With `judge=False`, pass the tool calls to `propose` once the framework has parsed them.
        """
        if self.record is None or not self.is_open:
            return
        try:
            self._meter.settle(self.record, reply)
            if (message := reply.message) is not None:
                self.invocation.replies += 1
                self._prompt.tools.mark_known(message.calls)
                self.note("output", message)
                if self.request.structured:
                    self.propose((), billed_text(message))
                elif judge:
                    self.propose(message.calls, message.text)
        except CircuitBreakerException as trip:
            self.close(trip)
            raise
        self.close(None, "ok")

    def propose(self, calls: Sequence[ToolCall], text: str = "") -> None:
        """Start the agent's next turn with these calls, and raise if that completes a loop."""
        run, record, history = self.run, self._billed or self.record, self._history
        if run is None or record is None:
            return
        # A wrapped call says so too, since its record is stored before its wrapper ends.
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

    def cost_of(self, more_input: int, output: int | None = None) -> int:
        """The nanos that a later call may need. With no `output`, enough to be admitted."""
        return self._meter.cost_of(more_input, output)

    def _end(self, error: BaseException | None, outcome: Outcome) -> None:
        if self._history is not None:
            self._history.busy = False
        try:
            if self._meter is not None and self._meter.is_due:
                if self._meter.stream is not None:
                    self.note("output", self._meter.stream.message())
                self._meter.settle_unfinished(self.record, error)
        finally:
            super()._end(error, outcome)


def _clue(request: ModelRequest) -> Clue:
    call_id, user_text = tail_of(request)
    # A program may write each new document into one message, so the likely ones are read now.
    opening = [request.convert(source).text for source in request.sources[:1]]
    identity = request.kind, request.model, user_text, opening, list(request.sources)
    return Clue(identity, call_id, user_text=user_text)
