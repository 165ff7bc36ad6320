"""A model or embedding call as an agent's turn: what it was told, and what it proposed."""

from collections.abc import Sequence

from agentguard.engine.hashing import digest
from agentguard.engine.messages import Message, ToolCall
from agentguard.engine.records import Outcome, SpanRecord, Usage
from agentguard.engine.trips import CircuitBreakerException
from agentguard.providers.requests import ModelRequest, billed_text, tail_of
from agentguard.tracking.agents import Lane, Proposal, Seat
from agentguard.tracking.continuation import Clue
from agentguard.tracking.meter import MeteredCall
from agentguard.tracking.prompts import Prompt, read_prompt
from agentguard.tracking.run import Run
from agentguard.tracking.sizes import NOBODY
from agentguard.tracking.span import Frame
from agentguard.tracking.streams import BATCH, Stream


class ModelCall(MeteredCall, kw_only=True):
    """Building one raises unless the request may be sent."""

    _lane: Lane | None = None
    _channel: object = None
    _unchecked: int = 0
    _wrapper: "ModelCall | None" = None
    _billed: SpanRecord | None = None
    """For a wrapper, the span of the call that it made."""

    def __post_init__(self) -> None:
        request = self.request
        self.name, self.kind = request.model, request.kind
        Frame.__post_init__(self)
        if type(self.parent) is ModelCall and self.parent.kind == request.kind:
            self._wrapper = self.parent
            self._wrapper._become_wrapper()
        try:
            outer = self._attach(None if self.tree.run else _clue(request))
            run = outer.run
            with run.lock:
                prompt = self._prompt = self._admit(run)
            self._reserve(run)
            with run.lock:
                if run.latch is not None:  # A sibling tripped while we waited.
                    run.check_latch()
                span = run.open_span(outer.span, self.kind, self.name, self.started_ns, self._step)
            self.span, span.provider, prompt.span_id = span, request.provider, span.id
            wrapper = self._wrapper
            while wrapper is not None:
                wrapper._billed, wrapper = span, wrapper._wrapper
            if request.kind == "model":
                run.tell("text", span, "input", prompt.change)
        except BaseException as error:
            self._fail_to_start(error)

    def _admit(self, run: Run) -> Prompt:
        request, seat, lanes = self.request, self.seat, run.lanes
        if request.kind == "embedding":
            run.admit(None, self.may_exit)
            return read_prompt(request, None, NOBODY)
        self._step = self._next_step()
        run.admit(self._step, self.may_exit)
        if self._wrapper is not None:
            seat.aside = read_prompt(request, seat.aside, lanes.latest)
            return seat.aside
        answered = lanes.find(tail_of(request)[0], seat, to_run=False) if lanes.by_call_id else None
        if answered is None and request.structured:
            seat.aside = read_prompt(request, seat.aside, NOBODY)
            return seat.aside
        return self._take_turn(run, seat, answered)

    def _take_turn(self, run: Run, seat: Seat, answered: Proposal | None) -> Prompt:
        """Find the agent whose turn this is, and show its rules what came of the last one."""
        request = self.request
        if answered is not None and not answered.lane.busy:
            lane = answered.lane
            prompt = read_prompt(request, answered.prompt or lane.prompt, lane.asked.get)
        else:
            lane = seat.lane or run.lanes.fresh(seat)
            base = answered.prompt if answered else None
            prompt = read_prompt(request, base or lane.prompt, lane.asked.get)
            vouched = request.same_agent or (answered and not lane.busy)
            if not (vouched or lane.is_followed_by(prompt)):
                lane = run.lanes.fresh(seat)
        self._lane = seat.lane = lane
        lane.prompt, lane.busy = prompt, True
        heard: list[str] = []
        for message in prompt.change.added:
            if message.role == "tool":
                proposal = lane.asked.get(message.call_id or "")
                if proposal is not None and not proposal.answered:
                    run.lanes.answer(proposal, message.text, message.failed)
            elif message.role != "assistant":
                heard.append(message.text)
                heard += [digest(each.data).hex() for each in message.attachments]
        if heard:
            lane.hear("\n".join(heard), run.policies)
        run.review(lane)
        return prompt

    def _become_wrapper(self) -> None:
        """It stays the agent's turn, but the inner call is the one that is billed and counted."""
        self._release()
        if self.span is not None:
            self.span.kind = "custom"

    @property
    def is_waiting(self) -> bool:
        """No part of the reply has come, so its caller's code cannot be running."""
        return self.is_open and self._channel is None

    def stream(self, text: str, channel: object = "") -> None:
        """Take a piece of the reply (text, reasoning or arguments). Raises to cut the stream.

        Where several handlers or events each report every piece, the first `channel` counts.
        """
        run = self.run
        if self._stream is None:
            self._channel = channel
            if not text or run is None:
                return
            self._stream = Stream(run, self.name)
        if not text or run is None or not self.is_open or channel != self._channel:
            return
        self._stream.pieces.append(text)
        self._unchecked += len(text)
        if self._unchecked >= BATCH:
            self._unchecked = 0
            try:
                self._check_stream(run, self._stream)
            except CircuitBreakerException as trip:
                self.close(trip)
                raise run.restated(trip) from None

    def _check_stream(self, run: Run, stream: Stream) -> None:
        run.check_latch()
        run.check_time()
        stream.check(run)
        if self._hold is not None:
            self._cover(run, self._hold, stream)

    def finish(
        self,
        reply: Message | None,
        usage: Usage | None,
        model: str | None = None,
        free: bool = False,
        counted: bool = False,
        judge: bool = True,
    ) -> None:
        """Settle the call, and raise if its reply completes a loop.

        `usage` is the provider's; a count of 0 in it is filled in by ours. `model` is the one that
        the response names. `free` marks a hit in a local cache, and `counted` a `usage` that is
        the caller's own count. With `judge=False`, the caller passes the calls to `propose` once
        the framework has parsed them.
        """
        run, span = self.run, self.span
        if run is None or span is None or not self.is_open:
            return
        span.estimated = counted and not free
        try:
            self._settle(run, span, reply, usage, model, free)
            if reply is not None:
                self.tree.replies += 1
                offer = self._prompt.offer
                for call in reply.calls:
                    call.known = call.name in offer.names or offer.may_hide(call.name)
                run.tell("text", span, "output", reply)
                if self.request.structured:
                    self.propose((), billed_text(reply))
                elif judge:
                    self.propose(reply.calls, reply.text)
        except CircuitBreakerException as trip:
            self.close(trip)
            raise
        self.close(None, "ok")

    def propose(self, calls: Sequence[ToolCall], text: str = "") -> None:
        """Start the agent's next turn with these calls, and raise if that completes a loop."""
        run, span, lane = self.run, self._billed or self.span, self._lane
        if run is None or span is None:
            return
        # A wrapped call says so too, since its span is stored before its wrapper ends.
        span.proposed = tuple([call.label for call in calls])
        if lane is None:
            return
        with run.lock:
            if run.latch is not None and calls:  # They could never run.
                raise CircuitBreakerException(run.latch)
            if rulings := run.lanes.propose(lane, self.seat, calls, text, span, run.policies):
                run.enforce(rulings)

    def _end(self, error: BaseException | None, outcome: Outcome) -> None:
        if self._lane is not None:
            self._lane.busy = False
        try:
            if self._hold is not None:
                self._settle_unfinished(error)
        finally:
            Frame._end(self, error, outcome)


def _clue(request: ModelRequest) -> Clue:
    call_id, user_text = tail_of(request)
    # A program may write each new document into one message, so the likely ones are read now.
    opening = [request.convert(source).text for source in request.sources[:1]]
    identity = request.kind, request.model, user_text, opening, list(request.sources)
    return Clue(identity, call_id, user_text=user_text)
