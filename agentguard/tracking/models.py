"""A model or embedding call as an agent's turn: what it was told, and what it proposed."""

import re
from collections.abc import Mapping, Sequence

from agentguard.engine.hashing import digest
from agentguard.engine.messages import Message, ToolCall
from agentguard.engine.spans import Outcome, Span, Usage
from agentguard.engine.trips import CircuitBreakerException
from agentguard.tracking.calls import Call, enforce
from agentguard.tracking.continuation import Clue
from agentguard.tracking.frames import NO_LABELS, Frame
from agentguard.tracking.lanes import Lane, Proposal, Seat
from agentguard.tracking.meter import Meter
from agentguard.tracking.policy import Policy
from agentguard.tracking.prompts import ModelRequest, Prompt, billed_text, tail_of
from agentguard.tracking.run import Run
from agentguard.tracking.streams import BATCH, Stream

_TOOL_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}")


class ModelCall(Call):
    """Building one raises unless the request may be sent.

    Pass `may_exit=False` where a `BaseException` could hang the framework.
    """

    __slots__ = (
        "_billed",
        "_channel",
        "_lane",
        "_meter",
        "_prompt",
        "_request",
        "_stream",
        "_unchecked",
        "_wrapper",
    )

    def __init__(
        self,
        parent: Frame | None,
        policy: Policy | None,
        request: ModelRequest,
        *,
        entry: bool = False,
        branch: bool = False,
        labels: Mapping[str, str] = NO_LABELS,
        may_exit: bool = True,
    ) -> None:
        super().__init__(
            parent,
            policy,
            request.model,
            kind=request.kind,
            entry=entry,
            branch=branch,
            labels=labels,
        )
        self._request = request
        self._lane: Lane | None = None
        self._stream: Stream | None = None
        self._channel: object = None
        self._unchecked = 0
        self._meter: Meter | None = None
        """Set while its money is due."""
        self._billed: Span | None = None
        """For a wrapper, the span of the call that it made."""
        outer = self.parent
        self._wrapper = outer if isinstance(outer, ModelCall) and outer.kind == self.kind else None
        if self._wrapper is not None:
            self._wrapper._become_wrapper()
        self._start(lambda: _clue(request), may_exit=may_exit)

    def _become_wrapper(self) -> None:
        """It stays the agent's turn, but the inner call is the one that is billed and counted."""
        self._meter = None
        self._release()
        if span := self._own_span:
            span.kind = "custom"

    def _begin(self, run: Run) -> None:
        request = self._request
        with run.lock:
            if request.kind == "model":
                self._step = self._next_step()
            run.admit(self._step, may_exit=self._may_exit)
            self._read_prompt(run)
        self._reserve(run)
        with run.lock:
            run.check_latch()  # A sibling may have tripped while we waited.
            span = self._open_span(run)
            span.provider = request.provider
            self._prompt.span_id = span.id
            run.tell("span_started", span)
            wrapper = self._wrapper
            while wrapper is not None:
                wrapper._billed, wrapper = span, wrapper._wrapper
        if request.kind == "model":
            run.tell("text", span, "input", self._prompt.change)

    def _read_prompt(self, run: Run) -> None:
        request, seat = self._request, self.outer_seat(run)
        if request.kind == "embedding":
            self._prompt = Prompt(request, None, _no_tool)
            return
        if self._wrapper is not None:
            self._prompt = seat.aside = Prompt(request, seat.aside, run.lanes.tool_of)
            return
        answered = None
        if run.lanes.by_call_id:
            answered = run.lanes.find(tail_of(request).call_id, seat, to_run=False)
        if request.structured and answered is None:
            self._prompt = seat.aside = Prompt(request, seat.aside, _no_tool)
        else:
            self._take_turn(run, seat, answered)

    def _take_turn(self, run: Run, seat: Seat, answered: Proposal | None) -> None:
        """Find the agent whose turn this is, and show its rules what came of the last one."""
        request, lanes = self._request, run.lanes
        lane = answered.lane if answered and not answered.lane.busy else seat.lane
        base = answered.prompt if answered else None
        asked = {proposal.call.id: proposal for proposal in lane.proposals} if lane else {}
        prompt = self._prompt = Prompt(
            request,
            base or (lane.prompt if lane else None),
            lambda call_id: asked[call_id].call.label if call_id in asked else None,
        )
        if lane is None or not (
            request.same_agent or (answered and not lane.busy) or lane.is_followed_by(prompt)
        ):
            lane, asked = lanes.fresh(seat), {}
        self._lane = seat.lane = lane
        lane.prompt, lane.busy = prompt, True
        heard = []
        for message in prompt.change.added:
            proposal = asked.get(message.call_id or "") if message.role == "tool" else None
            if proposal is not None and not proposal.answered:
                lanes.answer(proposal, message.text, message.failed)
            elif message.role in ("user", "system"):
                heard.append(message.text)
                heard += [digest(each.data).hex() for each in message.attachments]
        if heard:
            lane.hear("\n".join(heard), run.policies)
        enforce(run, lane.review())

    def _reserve(self, run: Run) -> None:
        self._meter = Meter(run, self._request, self._prompt, self.labels)
        self._hold = self._meter.hold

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
        if self._meter is not None:
            self._meter.cover(stream)

    def finish(
        self,
        reply: Message | None,
        usage: Usage | None,
        *,
        model: str | None = None,
        free: bool = False,
        counted: bool = False,
        judge: bool = True,
    ) -> None:
        """Settle the call, and raise if its reply completes a loop.

        `usage` is the provider's; a count of 0 in it is filled in by ours. `model` is the one that
        the response names. `free` marks a hit in a local cache, and `counted` a `usage` that is
        the caller's own count. With `judge=False`, the caller
        passes the calls to `propose` once the framework has parsed them.
        """
        run, span = self.run, self._own_span
        if run is None or span is None or not self.is_open:
            return
        span.estimated = counted and not free
        try:
            if meter := self._meter:
                if model and model != self.name:
                    meter.reprice(span, model)
                meter.settle(span, reply, usage, self._stream, free=free)
                self._meter = None
            if reply is not None:
                self.tree.replies += 1
                reply.calls = self._vetted(reply.calls)
                self.note("output", reply)
                if self._request.structured:
                    self.propose((), billed_text(reply))
                elif judge:
                    self.propose(reply.calls, reply.text)
        except CircuitBreakerException as trip:
            self.close(trip)
            raise
        self.close()

    def propose(self, calls: Sequence[ToolCall], text: str = "") -> None:
        """Start the agent's next turn with these calls, and raise if that completes a loop."""
        run, span, lane = self.run, self._billed or self._own_span, self._lane
        if run is None or span is None:
            return
        # A wrapped call says so too, since its span is stored before its wrapper ends.
        span.proposed = tuple([call.label for call in calls])
        if lane is None:
            return
        with run.lock:
            if calls and run.latch is not None:  # They could never run.
                raise CircuitBreakerException(run.latch)
            seat = self.outer_seat(run)
            enforce(run, run.lanes.propose(lane, seat, calls, text, span, run.policies))

    def _vetted(self, calls: Sequence[ToolCall]) -> Sequence[ToolCall]:
        """Mark the calls of tools that the model was not offered."""
        offered = self._prompt.offered
        exists = offered.__contains__ if offered and "" not in offered else _TOOL_NAME.fullmatch
        return [call if exists(call.name) else call._replace(known=False) for call in calls]

    def _end(self, error: BaseException | None, outcome: Outcome) -> None:
        span = self._own_span
        if self._lane is not None:
            self._lane.busy = False
        try:
            if span is not None and self._meter is not None:
                if self._stream is not None:
                    self.note("output", Message("assistant", "".join(self._stream.pieces)))
                self._meter.settle_unfinished(span, error, self._stream)
        finally:
            self._release()
            super()._end(error, outcome)


def _no_tool(_call_id: str) -> None:
    return None


def _clue(request: ModelRequest) -> Clue:
    tail = tail_of(request)
    # A program may write each new document into one message, so the likely ones are read now.
    opening = [request.convert(source).text for source in request.sources[:1]]
    identity = request.kind, request.model, tail.user_text, opening, list(request.sources)
    return Clue(identity, tail.call_id, user_text=tail.user_text)
