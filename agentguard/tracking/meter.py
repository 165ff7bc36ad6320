"""The money of one model call: reserved before it is sent, raised as it streams, settled after."""

from collections.abc import Mapping

from msgspec import Struct

from agentguard.cost import tokens
from agentguard.cost.bills import bill_for
from agentguard.cost.prices import Price, PriceBook
from agentguard.cost.refusals import Refusal
from agentguard.cost.reservations import SMALL_MAX_TOKENS, Reservation
from agentguard.engine.detectors.stream import StreamDetector
from agentguard.engine.messages import Message, ModelReply
from agentguard.engine.records import NO_USAGE, SpanRecord, Usage
from agentguard.engine.trips import Verdict
from agentguard.providers.billing import may_be_billed
from agentguard.providers.fields import pick
from agentguard.providers.requests import ModelRequest, billed_text
from agentguard.providers.usage import read_usage
from agentguard.tracking.prompts import Prompt
from agentguard.tracking.run import Run
from agentguard.tracking.span import LATER

_BATCH = 256
"""Characters between the checks of a stream, so that a token costs little more than an append."""

_NO_MAX_TOKENS = Verdict(
    "max_cost",
    "a model call has no max_tokens, so its cost has no bound",
    "Set max_tokens on the model, or turn strict_cost off.",
)


class Stream:
    """A reply as it streams."""

    def __init__(self, run: Run, model: str) -> None:
        self.pieces: list[str] = []
        self.unchecked = 0
        """Characters since the last check."""
        self._model = model
        self._detectors = [(each, StreamDetector(each.loop_limits)) for each in run.policies]
        self._checked = self._counted = self._size = self._tokens = 0

    def check(self, run: Run) -> None:
        """Raise if the text that came since the last check repeats itself."""
        text = "".join(self.pieces[self._checked :])
        self._checked, self.unchecked = len(self.pieces), 0
        self._size += len(text.encode(errors="replace"))
        for policy, detector in self._detectors:
            if verdict := detector.feed(text):
                run.apply(policy.own(verdict))

    def bound(self) -> int:
        """Tokens so far at most, as of the last check, without a tokenizer."""
        return self._tokens + self._size

    def count(self) -> int:
        """Tokens so far."""
        new = self.pieces[self._counted :]
        self._counted, self._size = len(self.pieces), 0
        # A provider sends at least one token in a piece.
        self._tokens += max(len(new), tokens.count("".join(new), self._model))
        return self._tokens

    def message(self) -> Message:
        return Message("assistant", "".join(self.pieces))


class Meter(Struct, eq=False):
    _run: Run
    _request: ModelRequest
    _prompt: Prompt
    _labels: Mapping[str, str]
    stream: Stream | None = None
    _prices: PriceBook = LATER
    _price: Price = LATER
    _allowance: int = 0
    """The output tokens that the reservation covers."""
    _reservation: Reservation | None = None

    @property
    def is_due(self) -> bool:
        return self._reservation is not None

    def reserve(self) -> None:
        """Raise unless money for the call's input and its output allowance is now set aside."""
        run, request = self._run, self._request
        # The first Guard that prices the model itself, or else the first Guard.
        books = [policy.prices for policy in run.policies]
        self._prices = next((book for book in books if book.has_own(request.model)), books[0])
        self._price = self._prices.lookup(request.model, request.provider, request.base_url)
        self._allowance = self._output_tokens() * request.choices
        nanos = self._ceiling(self._prompt.bound, self._allowance)
        self._reservation = run.reserve(nanos, self._labels, self._counted_ceiling, self._slack)

    def release(self) -> None:
        if self._reservation is not None:
            self._reservation.settle(0)
            self._reservation = None

    def _output_tokens(self) -> int:
        run, most = self._run, self._request.max_tokens
        if self._request.kind == "embedding":
            return 0
        strict = [policy for policy in run.policies if policy.settings.strict_cost]
        if most is not None and (most <= SMALL_MAX_TOKENS or strict):
            return most
        for policy in strict if self._price.ceiling(0, 1) else ():
            run.apply(policy.own(_NO_MAX_TOKENS))
        return run.allowance

    def _ceiling(self, input_tokens: int, output_tokens: int) -> int:
        tier = self._request.service_tier
        return self._price.ceiling(input_tokens, output_tokens, tier, may_cache=self._asks_cache())

    def _asks_cache(self) -> bool:
        prompt = self._prompt
        return self._request.asks_cache or prompt.total.asks_cache or prompt.tools.asks_cache

    def cost_of(self, more_input: int, output: int | None) -> int:
        prompt = self._prompt
        # A prompt whose tools change is counted afresh, whatever the provider has billed.
        sent = max(prompt.billed, prompt.guessed, prompt.total.size // 3) + more_input
        sent = round(sent * tokens.margin(self._request.model))
        if output is None:
            output = self._output_tokens() * self._request.choices
        return self._ceiling(sent, output)

    def _counted_ceiling(self) -> int:
        prompt = self._prompt
        return self._ceiling(min(prompt.bound, prompt.estimate(high=True)), self._allowance)

    def _slack(self) -> int:
        """Counting can shrink only the part of the prompt that no provider has counted yet."""
        prompt = self._prompt
        return self._ceiling(prompt.bound, 0) - self._ceiling(prompt.billed_before, 0)

    def add_streamed(self, text: str) -> None:
        """Raise to cut the stream."""
        stream = self.stream = self.stream or Stream(self._run, self._request.model)
        stream.pieces.append(text)
        self._run.check_controls()  # At every piece, since a slow stream fills no batch in time.
        stream.unchecked += len(text)
        if stream.unchecked >= _BATCH:
            self._run.raise_if_tripped()
            self._run.check_time()
            stream.check(self._run)
            if self._reservation is not None:
                self._cover(self._reservation, stream)

    def _cover(self, reservation: Reservation, stream: Stream) -> None:
        """Reserve more if the stream has outgrown its allowance."""
        request, allowance = self._request, self._allowance
        most = (request.max_tokens or 0) * request.choices
        # Money is reserved for the next batch too, so that the cut comes before the cap.
        ahead = _BATCH // 2
        if 0 < most <= allowance or stream.bound() + ahead <= allowance:
            return
        needed = round(stream.count() * tokens.margin(request.model)) + ahead
        if needed > allowance:
            sent = self._prompt.bound
            more = self._ceiling(sent, needed + ahead) - self._ceiling(sent, allowance)
            try:
                reservation.grow(more)
            except Refusal as refusal:
                self._run.refuse(refusal)
            self._allowance = needed + ahead
            self._run.apply_observed()

    def settle(self, record: SpanRecord, reply: ModelReply) -> None:
        """Price the reply, write its usage and cost in `record`, and charge the run."""
        run, prompt, usage = self._run, self._prompt, reply.usage or NO_USAGE
        if self._reservation is None:
            return
        if usage.input_tokens > 0:
            record.estimated = reply.partial or (reply.counted and not reply.free)
            # Reasoning can come back in the next prompt, encrypted, where we cannot count it.
            fetched = reply.units.get("input_tool_tokens", 0)
            prompt.billed = usage.input_tokens + usage.reasoning_tokens - fetched
        else:
            usage, record.estimated = usage._replace(input_tokens=prompt.estimate(high=False)), True
            prompt.guessed = usage.input_tokens + usage.reasoning_tokens
        if reply.partial or not (prompt.billed or usage.output_tokens):
            usage = usage._replace(output_tokens=max(usage.output_tokens, self._count(reply)))
        run.allowance = max(run.allowance, usage.output_tokens // self._request.choices)
        bill = bill_for(self._prices, self._request, reply, usage, self._asks_cache())
        record.name, record.usage, record.context_window = (
            bill.model,
            bill.usage,
            bill.context_window,
        )
        record.nanos, record.input_nanos, record.assumed = (
            bill.nanos,
            bill.input_nanos,
            bill.assumed,
        )
        record.carried = None if reply.free else prompt.carried(bill.input_nanos)
        run.charge(record, self._reservation)
        self._reservation = None

    def settle_unfinished(self, record: SpanRecord | None, error: BaseException | None) -> None:
        """Charge what the provider may bill for a call that gave no whole reply."""
        try:
            # OpenAI's SDK raises on a billed reply that it cannot parse, and attaches it.
            usage = read_usage(pick(error, "completion"))
            if usage is None and self.stream is None:
                if error is not None and not may_be_billed(error):
                    return
                usage = Usage(output_tokens=self._allowance if error else 0)
            if record is not None:
                self.settle(record, ModelReply(None, usage))
        finally:
            self.release()

    def _count(self, reply: ModelReply) -> int:
        """Output tokens, where the provider has not counted them."""
        request, stream, message = self._request, self.stream, reply.message
        written = tokens.count(billed_text(message), request.model) if message else 0
        return max(written * request.choices, stream.count() if stream else 0)
