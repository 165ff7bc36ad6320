"""A model or embedding call: reserve, send, settle, then judge what it proposed."""

import re
from collections.abc import Mapping, Sequence

from agentguard.cost import tokens
from agentguard.cost.prices import Price
from agentguard.cost.reservations import Refusal
from agentguard.engine.hashing import digest
from agentguard.engine.messages import Message, ToolCall
from agentguard.engine.spans import NO_USAGE, Outcome, Span, Usage
from agentguard.engine.trips import CircuitBreakerException, Verdict
from agentguard.tracking.billing import may_be_billed
from agentguard.tracking.calls import Call, enforce
from agentguard.tracking.continuation import Clue
from agentguard.tracking.frames import NO_LABELS, Frame
from agentguard.tracking.lanes import Lane, Proposal, Seat
from agentguard.tracking.policy import Policy
from agentguard.tracking.prompts import ModelRequest, Prompt, billed_text, tail_of
from agentguard.tracking.run import Run
from agentguard.tracking.streams import BATCH, Stream
from agentguard.tracking.usage import pick, read_usage

SMALL_MAX_TOKENS = 4_096
LEAST_ALLOWANCE = 1_024

_TOOL_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}")
_NO_MAX_TOKENS = Verdict(
    "max_cost",
    "a model call has no max_tokens, so its cost has no bound",
    "Set max_tokens on the model, or turn strict_cost off.",
)


class ModelCall(Call):
    """Building one raises unless the request may be sent.

    Pass `may_exit=False` where a `BaseException` could hang the framework.
    """

    __slots__ = (
        "_allowance",
        "_channel",
        "_lane",
        "_price",
        "_prompt",
        "_request",
        "_settled",
        "_stream",
        "_unchecked",
        "_wrapped",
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
        self._settled = False
        wrapper = self.parent
        self._wrapped = isinstance(wrapper, ModelCall) and wrapper.kind == self.kind
        if isinstance(wrapper, ModelCall) and self._wrapped:
            # The inner call is the one that is billed; the outer one is the agent's turn.
            wrapper._settled = True
            wrapper._release()
        self._start(lambda: _clue(request), may_exit=may_exit)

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
        if request.kind == "model":
            run.tell("text", span, "input", self._prompt.change)

    def _read_prompt(self, run: Run) -> None:
        request, seat = self._request, self.outer_seat(run)
        if request.kind == "embedding":
            self._prompt = Prompt(request, None, _no_tool)
            return
        answered = None
        if run.lanes.by_call_id and not self._wrapped:
            answered = run.lanes.find(tail_of(request).call_id, seat, to_run=False)
        if self._wrapped or (request.structured and answered is None):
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
        request, prompt = self._request, self._prompt
        price = self._price = _price(run, request)
        strict = [policy for policy in run.policies if policy.settings.strict_cost]
        each = request.max_tokens
        if request.kind == "embedding":
            each = 0
        elif each is None or (each > SMALL_MAX_TOKENS and not strict):
            if price.ceiling(0, 1):
                enforce(run, [(policy, _NO_MAX_TOKENS) for policy in strict])
            each = max(LEAST_ALLOWANCE, run.longest_output)
        allowance = self._allowance = each * request.choices
        self._hold = run.reserve(
            self._ceiling(prompt.bound(), allowance),
            self.labels,
            lambda: self._ceiling(min(prompt.bound(), prompt.estimate(high=True)), allowance),
        )

    def _ceiling(self, input_tokens: int, output_tokens: int) -> int:
        request = self._request
        may_cache = request.may_cache or self._prompt.asks_cache
        return self._price.ceiling(
            input_tokens, output_tokens, request.service_tier, may_cache=may_cache
        )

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
        most = (self._request.max_tokens or 0) * self._request.choices
        # Money is held for the next batch too, so that the cut comes before the cap.
        ahead = BATCH // 2
        if 0 < most <= self._allowance or stream.bound() + ahead <= self._allowance:
            return
        needed = round(stream.count() * tokens.margin(self.name)) + ahead
        if needed > self._allowance and self._hold is not None:
            sent, ceiling = self._prompt.bound(), self._ceiling
            try:
                self._hold.grow(ceiling(sent, needed + ahead) - ceiling(sent, self._allowance))
            except Refusal as refusal:
                run.refuse(refusal)
            self._allowance = needed + ahead
            run.note_observed()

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
            if model and model != self.name:
                self._reprice(run, span, model)
            if not self._settled:
                self._settle(run, span, reply, usage, free=free)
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
        run, span, lane = self.run, self._own_span, self._lane
        if run is None or span is None or lane is None:
            return
        with run.lock:
            span.proposed = tuple([call.label for call in calls])
            if calls and run.latch is not None:  # They could never run.
                raise CircuitBreakerException(run.latch)
            seat = self.outer_seat(run)
            enforce(run, run.lanes.propose(lane, seat, calls, text, span, run.policies))

    def _vetted(self, calls: Sequence[ToolCall]) -> Sequence[ToolCall]:
        """Mark the calls of tools that the model was not offered."""
        offered = self._prompt.offered
        exists = offered.__contains__ if offered and "" not in offered else _TOOL_NAME.fullmatch
        return [call if exists(call.name) else call._replace(known=False) for call in calls]

    def _reprice(self, run: Run, span: Span, model: str) -> None:
        """A deployment's or a router's name has no price, but the model that answered may."""
        if self._price.assumed:
            request = self._request
            price = run.policies[0].prices.lookup(model, request.provider, request.base_url)
            if not price.assumed:
                self._price, span.name = price, model

    def _settle(
        self,
        run: Run,
        span: Span,
        reply: Message | None,
        usage: Usage | None,
        *,
        free: bool = False,
    ) -> None:
        used = usage or NO_USAGE
        reported = used.input_tokens > 0
        if not reported:
            used = used._replace(input_tokens=self._prompt.estimate(high=False))
        if not used.output_tokens and not reported:
            written = tokens.count(billed_text(reply), self.name) if reply else 0
            streamed = self._stream.count() if self._stream else 0
            used = used._replace(output_tokens=max(written * self._request.choices, streamed))
        self._prompt.note_usage(used, reported=reported)
        run.longest_output = max(run.longest_output, used.output_tokens // self._request.choices)
        span.usage, span.estimated = used, span.estimated or not reported
        span.context_window = self._price.context_window
        if not free:
            span.input_nanos, output_nanos = self._price.cost(used)
            span.nanos, span.assumed = span.input_nanos + output_nanos, self._price.assumed
            span.carried = self._prompt.carried(span.input_nanos)
        self._settled = True
        run.charge(span, self._hold)

    def _end(self, error: BaseException | None, outcome: Outcome) -> None:
        run, span = self.run, self._own_span
        if self._lane is not None:
            self._lane.busy = False
        try:
            if run is not None and span is not None and not self._settled:
                self._settle_unfinished(run, span, error)
        finally:
            self._release()
            super()._end(error, outcome)

    def _settle_unfinished(self, run: Run, span: Span, error: BaseException | None) -> None:
        # OpenAI's SDK raises on a billed reply that it cannot parse, and attaches it.
        usage = read_usage(pick(error, "completion"))
        if self._stream is not None:
            self.note("output", Message("assistant", "".join(self._stream.pieces)))
        elif usage is None:
            if error is not None and not may_be_billed(error):
                return
            usage = Usage(output_tokens=self._allowance if error else 0)
        self._settle(run, span, None, usage)


def _no_tool(_call_id: str) -> None:
    return None


def _clue(request: ModelRequest) -> Clue:
    tail = tail_of(request)
    # A program may write each new document into one message, so the likely ones are read now.
    opening = [request.convert(source).text for source in request.sources[:1]]
    identity = request.kind, request.model, tail.user_text, opening, list(request.sources)
    return Clue(identity, tail.call_id, user_text=tail.user_text)


def _price(run: Run, request: ModelRequest) -> Price:
    """The first Guard that prices the model itself decides, or else the first Guard."""
    policies = run.policies
    policy = policies[0]
    if len(policies) > 1:
        policy = next((p for p in policies if p.prices.has_own(request.model)), policy)
    return policy.prices.lookup(request.model, request.provider, request.base_url)
