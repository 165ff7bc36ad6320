"""The money of one model call: held before it is sent, raised as it streams, settled after."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from agentguard.cost import tokens
from agentguard.cost.prices import Price
from agentguard.cost.reservations import LEAST_ALLOWANCE, SMALL_MAX_TOKENS, Hold, Refusal
from agentguard.engine.messages import Message
from agentguard.engine.spans import NO_USAGE, Span, Usage
from agentguard.engine.trips import Verdict
from agentguard.tracking.billing import may_be_billed
from agentguard.tracking.frames import LATER
from agentguard.tracking.policy import Policy
from agentguard.tracking.prompts import Prompt
from agentguard.tracking.requests import ModelRequest, billed_text
from agentguard.tracking.run import Run
from agentguard.tracking.streams import BATCH, Stream
from agentguard.tracking.usage import pick, read_usage

_NO_MAX_TOKENS = Verdict(
    "max_cost",
    "a model call has no max_tokens, so its cost has no bound",
    "Set max_tokens on the model, or turn strict_cost off.",
)


class Meter(Struct, eq=False):
    _run: Run
    _request: ModelRequest
    _prompt: Prompt
    _price: Price
    _allowance: int
    hold: Hold = LATER

    def _ceiling(self, input_tokens: int, output_tokens: int) -> int:
        request, prompt = self._request, self._prompt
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

    def cover(self, stream: Stream) -> None:
        """Hold more if the stream has outgrown its allowance, or raise to cut it."""
        request, allowance = self._request, self._allowance
        most = (request.max_tokens or 0) * request.choices
        # Money is held for the next batch too, so that the cut comes before the cap.
        ahead = BATCH // 2
        if 0 < most <= allowance or stream.bound() + ahead <= allowance:
            return
        needed = round(stream.count() * tokens.margin(request.model)) + ahead
        if needed > allowance:
            sent = self._prompt.bound
            try:
                self.hold.grow(self._ceiling(sent, needed + ahead) - self._ceiling(sent, allowance))
            except Refusal as refusal:
                self._run.refuse(refusal)
            self._allowance = needed + ahead
            self._run.note_observed()

    def settle(
        self,
        span: Span,
        reply: Message | None,
        usage: Usage | None,
        stream: Stream | None,
        model: str | None = None,
        free: bool = False,
    ) -> None:
        """`model` is the one that answered."""
        run, prompt, price = self._run, self._prompt, self._price
        if price.assumed and model:
            price = self._reprice(span, model)
        if usage is not None and usage.input_tokens > 0:
            prompt.reported = True
        else:
            usage, span.estimated = self._count(usage or NO_USAGE, reply, stream), True
        span.usage = prompt.usage = usage
        span.context_window = price.context_window
        written = usage.output_tokens // self._request.choices
        if written > run.longest_output:
            run.longest_output = written
        if not free:
            input_nanos, output_nanos = price.cost(usage)
            span.input_nanos, span.nanos = input_nanos, input_nanos + output_nanos
            span.assumed, span.carried = price.assumed, prompt.carried(input_nanos)
        run.charge(span, self.hold)

    def _reprice(self, span: Span, model: str) -> Price:
        """A deployment's or a router's name has no price, but the model that answered may."""
        request = self._request
        price = self._run.policies[0].prices.lookup(model, request.provider, request.base_url)
        if price.assumed or model == request.model:
            return self._price
        span.name = model
        return price

    def _count(self, usage: Usage, reply: Message | None, stream: Stream | None) -> Usage:
        request, output_tokens = self._request, usage.output_tokens
        if not output_tokens:
            written = tokens.count(billed_text(reply), request.model) if reply else 0
            output_tokens = max(written * request.choices, stream.count() if stream else 0)
        sent = self._prompt.estimate(high=False)
        return usage._replace(input_tokens=sent, output_tokens=output_tokens)

    def settle_unfinished(
        self, span: Span, error: BaseException | None, stream: Stream | None
    ) -> None:
        """Charge what the provider may bill for a call that gave no whole reply."""
        # OpenAI's SDK raises on a billed reply that it cannot parse, and attaches it.
        usage = read_usage(pick(error, "completion"))
        if usage is None and stream is None:
            if error is not None and not may_be_billed(error):
                return
            usage = Usage(output_tokens=self._allowance if error else 0)
        self.settle(span, None, usage, stream)


def reserve(run: Run, request: ModelRequest, prompt: Prompt, labels: Mapping[str, str]) -> Meter:
    """Raise unless the call's input and its output allowance are now held."""
    policies, most = run.policies, request.max_tokens
    policy = policies[0] if len(policies) == 1 else _pricer(policies, request.model)
    price = policy.prices.lookup(request.model, request.provider, request.base_url)
    if request.kind == "embedding":
        allowance = 0
    elif most is not None and (most <= SMALL_MAX_TOKENS or run.strict):
        allowance = most
    else:
        for strict in run.strict:
            if price.ceiling(0, 1):
                run.judge(strict, _NO_MAX_TOKENS)
        allowance = max(LEAST_ALLOWANCE, run.longest_output)
    allowance *= request.choices
    meter = Meter(run, request, prompt, price, allowance)
    most_nanos = meter._ceiling(prompt.bound, allowance)
    meter.hold = run.reserve(most_nanos, labels, meter._counted_ceiling, meter._slack)
    return meter


def _pricer(policies: Sequence[Policy], model: str) -> Policy:
    """The first Guard that prices the model itself, or else the first Guard."""
    return next((policy for policy in policies if policy.prices.has_own(model)), policies[0])
