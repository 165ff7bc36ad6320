"""One HTTP request of a model call: how it is made to fit the money that is left.

While its worst case fits, a request is not altered. Otherwise it gets a lower output limit, or
waits for other calls. A reply that our limit cut is never passed off as whole.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from agentguard.cost.refusals import Refusal
from agentguard.cost.reservations import LEAST_ALLOWANCE, SMALL_MAX_TOKENS
from agentguard.cost.waits import Wait
from agentguard.engine.messages import ModelReply
from agentguard.engine.records import SpanRecord
from agentguard.providers.billing import may_be_billed
from agentguard.runtime.waiting import is_from_host
from agentguard.tracking.meter import Meter

_SHORTEST_LIMIT = 256
"""Rather than send with less, a call waits for the money that others hold."""
_RETRY_GROWTH = 4


class OutputRange(NamedTuple):
    """The output limits that a request may be given, in tokens."""

    least: int | None
    """None if its limit cannot be changed."""
    most: int
    """Its own limit, or else the model's."""
    cut_at: int = 0
    """Our limit that cut the attempt before."""


class Attempt:
    def __init__(self, meter: Meter, record: SpanRecord, output: OutputRange) -> None:
        self.meter = meter
        self.limit: int | None = None
        """The output limit to send, where it is lower than the request's own."""
        self.is_sent = False
        self.is_live = True
        """It has not failed."""
        self.awaits_framework = False
        """Its reply has come, with no usage."""
        self._record, self._output = record, output
        self._shortfall: Refusal | None = None
        """The limit that could not pay for the worst case."""

    def admit(self, *, may_wait: bool) -> Iterator[float]:
        """Reserve the money. Yields the seconds to wait between tries, and raises to refuse."""
        meter, run = self.meter, self.meter.run
        wait = Wait(run.budget, meter.holder, is_request=True)
        try:
            while refusal := self._try(wait, may_wait):
                if (pause := wait.pause(refusal) if may_wait or refusal.stalled else None) is None:
                    run.refuse(refusal)
                yield pause
                run.check_controls()
                run.raise_if_tripped()
        finally:
            wait.end()
        if self._is_open_ended():
            self._limit_to_what_is_left()
        run.raise_if_tripped()
        assert meter.reservation is not None
        meter.reservation.in_flight, self.is_sent = not meter.request.streams, True

    def _try(self, wait: Wait, may_wait: bool) -> Refusal | None:
        """Reserve for the most output that fits, or say why not."""
        least, most = self._least(), self._most()
        output = most
        while True:
            try:
                self.meter.take(output, least)
            except Refusal as refusal:
                lower = self._lower(refusal, least, output, wait, may_wait)
                if lower >= output:
                    return refusal
                output = lower
            else:
                if output < most and not self._is_open_ended():
                    self.limit = self.meter.limit = output
                return None

    def _is_adjustable(self) -> bool:
        """The user's own limit is never lowered if it is small, or under `strict_cost`."""
        request = self.meter.request
        fixed = 0 < (request.max_tokens or 0) <= SMALL_MAX_TOKENS or self._is_strict()
        return request.kind == "model" and not fixed and self._output.least is not None

    def _is_open_ended(self) -> bool:
        """A stream reserves as it goes, so that parallel agents do not queue."""
        return self.meter.request.streams and self._is_adjustable()

    def _is_strict(self) -> bool:
        return any(policy.settings.strict_cost for policy in self.meter.run.policies)

    def _most(self) -> int:
        if self._is_open_ended() or not (self._is_adjustable() or self._is_strict()):
            return min(self.meter.allowance(), self._output.most)
        return self._output.most if self.meter.request.kind == "model" else 0

    def _least(self) -> int:
        """Sending it again with no more room than before would cut it again."""
        least, _, cut_at = self._output
        wanted = max(least or 0, cut_at + cut_at // 8 + 1)
        return min(wanted, self._most()) if self._is_adjustable() else self._most()

    def _lower(self, refusal: Refusal, least: int, tried: int, wait: Wait, may_wait: bool) -> int:
        """The next output to try: a fair share of what is free, if a reply is likely to fit it."""
        if least >= tried or refusal.verdict.reason == "ledger_down":
            return tried
        if refusal.latches:
            self._shortfall = refusal
        meter = self.meter
        all_that_is_left = meter.affordable(refusal.left, tried)
        share = meter.affordable(refusal.free // (1 + wait.others(refusal)), tried)
        output = max(least, share, min(self._likely_enough(), all_that_is_left))
        if output >= tried and not (may_wait and wait.is_useful(refusal)):
            return max(least, meter.affordable(refusal.free, tried))
        return output

    def _likely_enough(self) -> int:
        request, (_, most, cut_at) = self.meter.request, self._output
        if request.streams or request.provider_tools:  # It gets no second attempt.
            return most
        longest = self.meter.run.budget.longest_reply
        if not longest:
            return LEAST_ALLOWANCE * _RETRY_GROWTH
        return max(_SHORTEST_LIMIT, 2 * longest, _RETRY_GROWTH * cut_at)

    def _limit_to_what_is_left(self) -> None:
        """The provider bills what it reasons unseen, so cutting the stream is not enough."""
        meter, budget, (least, most, _) = self.meter, self.meter.run.budget, self._output
        self._shortfall = budget.shortfall(meter.rough_cost(most), meter.labels)
        if self._shortfall is not None:
            output = max(least or 1, meter.affordable(self._shortfall.left, most))
            if output < most:
                self.limit = meter.limit = output

    def finish(self, reply: ModelReply, *, framework_reports: bool) -> bool:
        """Charge the reply, and say whether it is whole. If not, send the request again.

        Where `framework_reports` the call too, its figures may serve for a reply that has none.
        """
        meter, request = self.meter, self.meter.request
        is_cut = reply.cut_by_limit and self.limit is not None
        if reply.usage is None and framework_reports and not is_cut:
            meter.reply_so_far, self.awaits_framework = lambda: reply, True
            if meter.reservation is not None:
                meter.reservation.in_flight = False
        else:
            meter.settle(self._record, reply)
        if is_cut and (request.streams or request.provider_tools):
            self._trip()
        return not is_cut

    def _trip(self) -> None:
        meter = self.meter
        refusal = self._shortfall or meter.run.budget.shortfall(1 << 199, meter.labels)
        assert refusal is not None
        what = f"a reply was cut at {self.limit:,} tokens, all that the money left could pay for"
        meter.run.apply(replace(refusal.verdict, what=what))

    def reject(self) -> None:
        """The provider answered with an error, which it does not bill."""
        self.is_live = False
        self.meter.release()

    def fail(self, error: BaseException, *, answering: bool) -> None:
        """No whole reply came. `answering` says that the provider had accepted the request."""
        self.is_live = False
        billed = answering or (self.is_sent and (may_be_billed(error) or is_from_host(error)))
        self.meter.settle_unfinished(self._record, error, billed=billed)
