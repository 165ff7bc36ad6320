"""The money of one model call: held before it is sent, raised as it streams, settled after."""

from collections.abc import Sequence

from agentguard.cost import tokens
from agentguard.cost.prices import Price
from agentguard.cost.reservations import SMALL_MAX_TOKENS, Refusal, Reservation
from agentguard.engine.messages import Message
from agentguard.engine.records import NO_USAGE, SpanRecord, Usage
from agentguard.engine.trips import Verdict
from agentguard.providers.billing import may_be_billed
from agentguard.providers.requests import ModelRequest, billed_text
from agentguard.providers.usage import pick, read_usage
from agentguard.tracking.calls import Call
from agentguard.tracking.policy import Policy
from agentguard.tracking.prompts import Prompt
from agentguard.tracking.run import Run
from agentguard.tracking.span import LATER
from agentguard.tracking.streams import BATCH, Stream

_NO_MAX_TOKENS = Verdict(
    "max_cost",
    "a model call has no max_tokens, so its cost has no bound",
    "Set max_tokens on the model, or turn strict_cost off.",
)


class MeteredCall(Call, kw_only=True):
    request: ModelRequest
    _prompt: Prompt = LATER
    _price: Price = LATER
    _allowance: int = 0
    _hold: Reservation | None = None
    """Set while its money is due."""
    _stream: Stream | None = None

    def _reserve(self, run: Run) -> None:
        """Raise unless the call's input and its output allowance are now held."""
        request, policies = self.request, run.policies
        policy = policies[0] if len(policies) == 1 else _pricer(policies, request.model)
        price = policy.prices.lookup(request.model, request.provider, request.base_url)
        most = request.max_tokens
        if request.kind == "embedding":
            most = 0
        elif most is None or (most > SMALL_MAX_TOKENS and not run.strict):
            if run.strict and price.ceiling(0, 1):
                run.enforce([(strict, _NO_MAX_TOKENS) for strict in run.strict])
            most = run.allowance
        self._price, self._allowance = price, most * request.choices
        nanos = self._ceiling(self._prompt.bound, self._allowance)
        self._hold = run.reserve(nanos, self.labels, self._counted_ceiling, self._slack)

    def _release(self) -> None:
        if self._hold is not None:
            self._hold.settle(0)
            self._hold = None

    def _ceiling(self, input_tokens: int, output_tokens: int) -> int:
        request, prompt = self.request, self._prompt
        may_cache = request.may_cache or prompt.total.asks_cache or prompt.offer.asks_cache
        return self._price.ceiling(
            input_tokens, output_tokens, request.service_tier, may_cache=may_cache
        )

    def _counted_ceiling(self) -> int:
        prompt = self._prompt
        return self._ceiling(min(prompt.bound, prompt.estimate(high=True)), self._allowance)

    def _slack(self) -> int:
        """Counting can shrink only the part of the prompt that no provider has counted yet."""
        prompt = self._prompt
        return self._ceiling(prompt.bound, 0) - self._ceiling(prompt.billed_before, 0)

    def _cover(self, run: Run, hold: Reservation, stream: Stream) -> None:
        """Hold more if the stream has outgrown its allowance, or raise to cut it."""
        request, allowance = self.request, self._allowance
        most = (request.max_tokens or 0) * request.choices
        # Money is held for the next batch too, so that the cut comes before the cap.
        ahead = BATCH // 2
        if 0 < most <= allowance or stream.bound() + ahead <= allowance:
            return
        needed = round(stream.count() * tokens.margin(request.model)) + ahead
        if needed > allowance:
            sent = self._prompt.bound
            try:
                hold.grow(self._ceiling(sent, needed + ahead) - self._ceiling(sent, allowance))
            except Refusal as refusal:
                run.refuse(refusal)
            self._allowance = needed + ahead
            run.note_observed()

    def _settle(
        self,
        run: Run,
        span: SpanRecord,
        reply: Message | None,
        usage: Usage | None,
        model: str | None = None,
        free: bool = False,
    ) -> None:
        """`model` is the one that answered."""
        prompt, price, hold = self._prompt, self._price, self._hold
        if hold is None:
            return
        if price.assumed and model:
            price = self._reprice(run, span, model)
        if usage is not None and usage.input_tokens > 0:
            # Reasoning can come back in the next prompt, encrypted, where we cannot count it.
            prompt.billed = usage.input_tokens + usage.reasoning_tokens
        else:
            usage, span.estimated = self._count(usage or NO_USAGE, reply), True
            prompt.guessed = usage.input_tokens + usage.reasoning_tokens
        span.usage, span.context_window = usage, price.context_window
        if usage.output_tokens > run.allowance:
            run.allowance = max(run.allowance, usage.output_tokens // self.request.choices)
        if not free:
            input_nanos, output_nanos = price.cost(usage)
            span.input_nanos, span.nanos = input_nanos, input_nanos + output_nanos
            span.assumed, span.carried = price.assumed, prompt.carried(input_nanos)
        run.charge(span, hold)
        self._hold = None

    def _reprice(self, run: Run, span: SpanRecord, model: str) -> Price:
        """A deployment's or a router's name has no price, but the model that answered may."""
        request = self.request
        price = run.policies[0].prices.lookup(model, request.provider, request.base_url)
        if price.assumed or model == request.model:
            return self._price
        span.name = model
        return price

    def _count(self, usage: Usage, reply: Message | None) -> Usage:
        request, stream, output_tokens = self.request, self._stream, usage.output_tokens
        if not output_tokens:
            written = tokens.count(billed_text(reply), request.model) if reply else 0
            output_tokens = max(written * request.choices, stream.count() if stream else 0)
        sent = self._prompt.estimate(high=False)
        return usage._replace(input_tokens=sent, output_tokens=output_tokens)

    def _settle_unfinished(self, error: BaseException | None) -> None:
        """Charge what the provider may bill for a call that gave no whole reply."""
        try:
            if self._stream is not None:
                self.note("output", Message("assistant", "".join(self._stream.pieces)))
            # OpenAI's SDK raises on a billed reply that it cannot parse, and attaches it.
            usage = read_usage(pick(error, "completion"))
            if usage is None and self._stream is None:
                if error is not None and not may_be_billed(error):
                    return
                usage = Usage(output_tokens=self._allowance if error else 0)
            if self.run is not None and self.span is not None:
                self._settle(self.run, self.span, None, usage)
        finally:
            self._release()


def _pricer(policies: Sequence[Policy], model: str) -> Policy:
    """The first Guard that prices the model itself, or else the first Guard."""
    return next((policy for policy in policies if policy.prices.has_own(model)), policies[0])
