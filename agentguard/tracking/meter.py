"""The money of one model call: reserved before it is sent, raised as it streams, settled after."""

import re
import sys
from bisect import bisect_right
from collections.abc import Callable, Mapping
from functools import partial
from weakref import ref

from msgspec import Struct

from agentguard.cost import tokens
from agentguard.cost.bills import bill_for
from agentguard.cost.prices import Price, PriceBook
from agentguard.cost.refusals import Refusal
from agentguard.cost.reservations import LEAST_ALLOWANCE, SMALL_MAX_TOKENS, Need, Reservation
from agentguard.engine.messages import ModelReply
from agentguard.engine.records import NO_USAGE, SpanRecord, Usage
from agentguard.engine.trips import Verdict
from agentguard.providers.fields import pick
from agentguard.providers.requests import ModelRequest, billed_text
from agentguard.providers.usage import read_usage
from agentguard.runtime.state import on_event_loop
from agentguard.tracking.prompts import Prompt
from agentguard.tracking.run import Run
from agentguard.tracking.stream import Stream

_BATCH = 256
"""Characters between the checks of a stream, so that a token costs little more than an append."""

_HIDES_REASONING = re.compile(  # The models that do so by default.
    r"(^|/)(o\d|gpt-5(?![.\d]|-chat)|gemini-(2\.5|[3-9])(?!.*lite)|grok-[4-9](?!.*non-reasoning))"
)

_NO_MAX_TOKENS = Verdict(
    "max_cost",
    "a model call has no max_tokens, so its cost has no bound",
    "Set max_tokens on the model, or turn strict_cost off.",
)


def meter_for(
    run: Run, request: ModelRequest, prompt: Prompt, labels: Mapping[str, str], holder: object
) -> "Meter":
    """Priced by the first Guard that prices the model itself, or else by the first Guard."""
    prices = run.policies[0].prices
    if len(run.policies) > 1:
        books = [policy.prices for policy in run.policies]
        prices = next((book for book in books if book.has_own(request.model)), prices)
    price = prices.lookup(request.model, request.provider, request.base_url)
    return Meter(run, request, prompt, labels, prices, price, ref(holder), request.max_tokens)


class Meter(Struct, eq=False):
    """Output is counted in tokens for each of the request's choices."""

    run: Run
    request: ModelRequest
    prompt: Prompt
    labels: Mapping[str, str]
    prices: PriceBook
    price: Price
    holder: Callable[[], object]
    """A weak reference: a failed task holds its exception, whose frames would keep our span."""
    limit: int | None
    """The output limit that the provider is given."""
    reservation: Reservation | None = None
    """Set while its money is due."""
    stream: Stream | None = None
    reply_so_far: Callable[[], ModelReply] | None = None
    """What the provider has sent of a request that may never be finished."""
    _covered: int = 0
    """The output that the reservation pays for."""

    # What a call may cost.

    def allowance(self) -> int:
        """The output that a call is taken to need: all of a small limit, or the longest reply."""
        if self.request.kind == "embedding":
            return 0
        if self.limit is not None and self.limit <= SMALL_MAX_TOKENS:
            return self.limit
        return max(LEAST_ALLOWANCE, self.run.budget.longest_reply)

    def cost(self, output: int) -> int:
        """The most that the call can cost with this much output, once its input is counted."""
        prompt = self.prompt
        return self._ceiling(min(prompt.bound, prompt.estimate(high=True)), output)

    def rough_cost(self, output: int) -> int:
        """The same or more, without a tokenizer."""
        return self._ceiling(self.prompt.bound, output)

    def affordable(self, nanos: int, most: int) -> int:
        """The output, up to `most`, that `nanos` pays for."""
        prompt = self.prompt
        sent = min(prompt.bound, prompt.estimate(high=True))
        return bisect_right(range(1, most + 1), nanos, key=partial(self._ceiling, sent))

    def cost_of(self, more_input: int, output: int | None) -> int:
        """What a later call with a longer prompt may cost."""
        prompt = self.prompt
        # A prompt whose tools change is counted afresh, whatever the provider has billed.
        sent = max(prompt.billed, prompt.guessed, prompt.total.size // 3) + more_input
        sent = round(sent * tokens.margin(self.request.model))
        return self._ceiling(sent, self.allowance() if output is None else output)

    def _ceiling(self, input_tokens: int, output: int) -> int:
        request = self.request
        return self.price.ceiling(
            input_tokens,
            output * request.choices,
            request.service_tier,
            may_cache=self._asks_cache(),
        )

    def _asks_cache(self) -> bool:
        prompt = self.prompt
        return self.request.asks_cache or prompt.total.asks_cache or prompt.tools.asks_cache

    def _slack(self) -> int:
        """Counting can shrink only the part of the prompt that no provider has counted yet."""
        return self.rough_cost(0) - self._ceiling(self.prompt.billed_before, 0)

    # Reserving.

    def reserve(self) -> None:
        """Wait, or raise, until the input and the output allowance are set aside."""
        output = self._covered = self._strict_output() or self.allowance()
        tighter = partial(self.cost, output)
        self.reservation = self.run.reserve(
            self.rough_cost(output), self.labels, tighter, self._slack
        )

    def reserve_provisionally(self) -> None:
        """For a request that the HTTP adapter will admit. It raises only if it never could."""
        output = self._strict_output() or self.allowance()
        if not 0 < (self.limit or 0) <= SMALL_MAX_TOKENS:  # Its limit may be lowered.
            output = min(output, 1)
        try:
            if not (self.run.budget.uses_ledger and on_event_loop()):
                self.take(output)
        except Refusal as refusal:
            if refusal.latches:
                self.run.refuse(refusal)
        self.reservation = self.reservation or self.run.budget.open(self.labels, self.holder)

    def take(self, output: int, least: int | None = None) -> None:
        """Set the input and this output aside now, or hold nothing and raise `Refusal`."""
        need = Need(self.rough_cost(output), partial(self.cost, output), self._slack)
        if least is not None and least < output:
            need.least = partial(self.cost, least)
            need.if_killed = self.rough_cost(min(output, self.allowance()))
        reservation = self.reservation or self.run.budget.open(self.labels, self.holder)
        reservation.holder, self.reservation = self.holder, None
        try:
            reservation.take(need)
            self.reservation, self._covered = reservation, output
        finally:
            self.run.apply_observed()

    def release(self) -> None:
        reservation, self.reservation = self.reservation, None
        if reservation is not None:
            reservation.settle(0)

    def _strict_output(self) -> int | None:
        """Under `strict_cost`, all of the call's limit, which it must have."""
        run = self.run
        strict = [policy for policy in run.policies if policy.settings.strict_cost]
        if not strict or self.request.kind == "embedding":
            return None
        for policy in strict if self.limit is None and self.price.ceiling(0, 1) else ():
            run.apply(policy.own(_NO_MAX_TOKENS))
        return self.limit

    # Streaming.

    def add_streamed(self, text: str) -> None:
        """Raise to cut the stream."""
        stream = self.stream = self.stream or Stream(self.run, self.request.model)
        stream.pieces.append(text)
        self.run.check_controls(
            self.labels
        )  # At every piece: a slow stream fills no batch in time.
        stream.unchecked += len(text)
        if stream.unchecked >= _BATCH:
            self.run.raise_if_tripped()
            self.run.check_time()
            stream.check(self.run)
            if self.reservation is not None:
                self._cover(self.reservation, stream)

    def _cover(self, reservation: Reservation, stream: Stream) -> None:
        """Reserve more if the stream has outgrown what is covered."""
        choices, covered, most = self.request.choices, self._covered, self.limit or sys.maxsize
        # Money is reserved for the next batch too, so that the cut comes before the cap.
        ahead = _BATCH // 2
        is_all_covered = covered >= (self.request.max_tokens or sys.maxsize)
        if is_all_covered or stream.bound() + ahead <= covered * choices:
            return
        counted = stream.count()
        needed = (round(counted * tokens.margin(self.request.model)) + ahead) // choices
        if needed > covered:
            needed += ahead // choices
            # No margin is needed beyond the limit, unless the provider may be ignoring one of ours.
            is_near = counted + min(ahead, most // 10) > most * choices
            if not is_near or most == self.request.max_tokens:
                needed = min(needed, most)
            try:
                reservation.grow(self.rough_cost(needed) - self.rough_cost(covered))
            except Refusal as refusal:
                self.run.refuse(refusal)
            self._covered = needed
            self.run.apply_observed()

    # Settling.

    def settle(self, record: SpanRecord, reply: ModelReply) -> None:
        """Price the reply, add its usage and cost to `record`, and charge the run."""
        if self.reservation is None:
            return
        usage, estimated = self._usage(reply)
        bill = bill_for(self.prices, self.price, self.request, reply, usage, self._asks_cache())
        with self.run.lock:
            reservation, self.reservation = self.reservation, None
            if reservation is None:
                return
            budget = self.run.budget
            longest = usage.output_tokens // self.request.choices
            budget.longest_reply = max(budget.longest_reply, longest)
            record.name, record.context_window = bill.model, bill.context_window
            record.usage = (
                bill.usage if record.usage is NO_USAGE else _sum(record.usage, bill.usage)
            )
            record.nanos += bill.nanos
            record.input_nanos += bill.input_nanos
            record.estimated |= estimated
            record.assumed |= bill.assumed
            record.carried = None if reply.free else self.prompt.carried(record.input_nanos)
        self.run.charge(record, reservation, bill.nanos)

    def settle_unfinished(
        self, record: SpanRecord | None, error: BaseException | None, *, billed: bool
    ) -> None:
        """Charge a call that gave no whole reply. `billed` says that it reached the provider."""
        try:
            # OpenAI's SDK raises on a billed reply that it cannot parse, and attaches it.
            usage = read_usage(pick(error, "completion"))
            if self.reply_so_far is not None:
                reply = self.reply_so_far()
            elif usage is not None or self.stream is not None:
                reply = ModelReply(None, usage)
            elif billed:
                reply = self.assumed_reply() if error else ModelReply(None, NO_USAGE)
            else:
                return
            if record is not None:
                self.settle(record, reply)
        finally:
            self.release()

    def assumed_reply(self) -> ModelReply:
        """Stands for one that was billed, and that we never saw or could not read."""
        return ModelReply(None, Usage(output_tokens=self._assumed_output()))

    def _assumed_output(self) -> int:
        return min(self.allowance(), self.limit or sys.maxsize) * self.request.choices

    def _usage(self, reply: ModelReply) -> tuple[Usage, bool]:
        """The provider's counts with ours for what it left out, and whether any are ours."""
        prompt, usage = self.prompt, reply.usage or NO_USAGE
        reported = usage.input_tokens > 0
        if reported:
            # Reasoning can come back in the next prompt, encrypted, where we cannot count it.
            fetched = reply.units.get("input_tool_tokens", 0)
            prompt.billed = usage.input_tokens + usage.reasoning_tokens - fetched
        else:
            usage = usage._replace(input_tokens=prompt.estimate(high=False))
            prompt.guessed = usage.input_tokens + usage.reasoning_tokens
        if reply.partial or not (reported or usage.output_tokens):
            least = usage.output_tokens if reported else max(usage.output_tokens, self._unseen())
            usage = usage._replace(output_tokens=max(least, self._count(reply)))
        return usage, not reported or reply.partial or (reply.counted and not reply.free)

    def _unseen(self) -> int:
        """The output that a stream with no usage is charged at least, if its model may reason."""
        if not (self.request.streams and _HIDES_REASONING.search(self.request.model)):
            return 0
        return self._assumed_output()

    def _count(self, reply: ModelReply) -> int:
        """Output tokens, where the provider has not counted them."""
        request, stream, message = self.request, self.stream, reply.message
        written = tokens.count(billed_text(message), request.model) if message else 0
        counted = max(written * request.choices, stream.count() if stream else 0)
        return min(counted, (self.limit or counted) * request.choices)


def _sum(first: Usage, second: Usage) -> Usage:
    return Usage._make([*map(sum, zip(first[:-1], second[:-1], strict=True)), second.service_tier])
