"""The money of one model call: held before it is sent, raised as it streams, settled after."""

from collections.abc import Mapping

from agentguard.cost import tokens
from agentguard.cost.prices import Price
from agentguard.cost.reservations import Hold, Refusal
from agentguard.engine.messages import Message
from agentguard.engine.spans import NO_USAGE, Span, Usage
from agentguard.engine.trips import Verdict
from agentguard.tracking.billing import may_be_billed
from agentguard.tracking.prompts import ModelRequest, Prompt, billed_text
from agentguard.tracking.run import Run
from agentguard.tracking.streams import BATCH, Stream
from agentguard.tracking.usage import pick, read_usage

SMALL_MAX_TOKENS = 4_096
LEAST_ALLOWANCE = 1_024

_NO_MAX_TOKENS = Verdict(
    "max_cost",
    "a model call has no max_tokens, so its cost has no bound",
    "Set max_tokens on the model, or turn strict_cost off.",
)


class Meter:
    """Building one raises unless the call's input and its output allowance are now held."""

    __slots__ = ("_allowance", "_price", "_prompt", "_request", "_run", "hold")

    def __init__(
        self, run: Run, request: ModelRequest, prompt: Prompt, labels: Mapping[str, str]
    ) -> None:
        self._run, self._request, self._prompt = run, request, prompt
        self._price = _price(run, request)
        allowance = self._allowance = self._output_allowance() * request.choices
        self.hold: Hold = run.reserve(
            self._ceiling(prompt.bound(), allowance),
            labels,
            lambda: self._ceiling(min(prompt.bound(), prompt.estimate(high=True)), allowance),
        )

    def _output_allowance(self) -> int:
        run, most = self._run, self._request.max_tokens
        if self._request.kind == "embedding":
            return 0
        strict = [policy for policy in run.policies if policy.settings.strict_cost]
        if most is not None and (strict or most <= SMALL_MAX_TOKENS):
            return most
        for policy in strict:
            if self._price.ceiling(0, 1):
                run.judge(policy, _NO_MAX_TOKENS)
        return max(LEAST_ALLOWANCE, run.longest_output)

    def _ceiling(self, input_tokens: int, output_tokens: int) -> int:
        request = self._request
        may_cache = request.may_cache or self._prompt.asks_cache
        return self._price.ceiling(
            input_tokens, output_tokens, request.service_tier, may_cache=may_cache
        )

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
            sent = self._prompt.bound()
            try:
                self.hold.grow(self._ceiling(sent, needed + ahead) - self._ceiling(sent, allowance))
            except Refusal as refusal:
                self._run.refuse(refusal)
            self._allowance = needed + ahead
            self._run.note_observed()

    def reprice(self, span: Span, model: str) -> None:
        """A deployment's or a router's name has no price, but the model that answered may."""
        if self._price.assumed:
            request = self._request
            price = self._run.policies[0].prices.lookup(model, request.provider, request.base_url)
            if not price.assumed:
                self._price, span.name = price, model

    def settle(
        self,
        span: Span,
        reply: Message | None,
        usage: Usage | None,
        stream: Stream | None,
        *,
        free: bool = False,
    ) -> None:
        run, request, prompt, price = self._run, self._request, self._prompt, self._price
        used = usage or NO_USAGE
        reported = used.input_tokens > 0
        if not reported:
            used = used._replace(input_tokens=prompt.estimate(high=False))
        if not used.output_tokens and not reported:
            written = tokens.count(billed_text(reply), request.model) if reply else 0
            streamed = stream.count() if stream else 0
            used = used._replace(output_tokens=max(written * request.choices, streamed))
        prompt.note_usage(used, reported=reported)
        run.longest_output = max(run.longest_output, used.output_tokens // request.choices)
        span.usage, span.estimated = used, span.estimated or not reported
        span.context_window = price.context_window
        if not free:
            span.input_nanos, output_nanos = price.cost(used)
            span.nanos, span.assumed = span.input_nanos + output_nanos, price.assumed
            span.carried = prompt.carried(span.input_nanos)
        run.charge(span, self.hold)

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


def _price(run: Run, request: ModelRequest) -> Price:
    """The first Guard that prices the model itself decides, or else the first Guard."""
    policies = run.policies
    policy = policies[0]
    if len(policies) > 1:
        policy = next((p for p in policies if p.prices.has_own(request.model)), policy)
    return policy.prices.lookup(request.model, request.provider, request.base_url)
