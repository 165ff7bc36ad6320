"""One HTTP request of a model call: how it is made to fit the money that is left.

While its worst case fits, a request is not altered. Otherwise it gets a lower output limit, or
waits for other calls. A reply that our limit cut is never passed off as whole.
"""

import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from agentguard.cost.refusals import Refusal
from agentguard.cost.reservations import LEAST_ALLOWANCE, SMALL_MAX_TOKENS
from agentguard.cost.waits import Wait
from agentguard.engine.messages import ModelReply
from agentguard.engine.records import NO_USAGE, SpanRecord, Usage
from agentguard.providers.billing import may_be_billed
from agentguard.runtime.waiting import is_from_host
from agentguard.tracking.meter import Meter

_SHORTEST_LIMIT = 256
"""Rather than send with less, a call waits for the money that others hold."""
_RETRY_GROWTH = 4
_CROWDED_PAUSE = 0.05


class OutputRange(NamedTuple):
    """The output limits that a request may be given, in tokens."""

    least: int | None
    """None if its limit cannot be changed."""
    most: int
    """Its own limit, or else the model's."""
    cut_at: int = 0
    """Our limit that cut the attempt before."""
    accepted: int = sys.maxsize
    """The highest limit that the provider takes, which may be less than it writes with none."""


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
        self._share: int | None = None
        """Its part of the money left, when most calls were waiting for that money."""
        request = meter.request
        self._is_strict = any(policy.settings.strict_cost for policy in meter.run.policies)
        is_fixed = self._is_strict or 0 < (request.max_tokens or 0) <= SMALL_MAX_TOKENS
        self._is_adjustable = request.kind == "model" and not is_fixed
        """It may reserve less than its worst case."""
        self._is_open_ended = self._is_adjustable and request.streams
        """A stream reserves as it goes, so that parallel agents do not queue."""

    def admit(self, *, may_wait: bool) -> Iterator[float]:
        """Reserve the money. Yields the seconds to wait between tries, and raises to refuse."""
        meter, run = self.meter, self.meter.run
        wait = Wait(run.budget, meter.holder, is_request=True)
        try:
            while (pause := self._reserve_or_pause(wait, may_wait)) is not None:
                yield pause
                run.check_controls(meter.labels)
                run.raise_if_tripped()
        finally:
            wait.end()
        if self._is_open_ended:
            self._limit_to_what_is_left()
        run.raise_if_tripped()
        assert meter.reservation is not None
        meter.reservation.grows = self._is_open_ended
        meter.reservation.in_flight = self.is_sent = True

    def _reserve_or_pause(self, wait: Wait, may_wait: bool) -> float | None:
        meter, run = self.meter, self.meter.run
        if may_wait and run.budget.is_crowded(meter.labels, meter.reservation):
            meter.release()
            return _CROWDED_PAUSE
        if (refusal := self._try(wait, may_wait)) is None:
            return None
        if not refusal.stalled and (others := wait.others(refusal)):
            share = refusal.left // (1 + others)
            self._share = min(share, self._share or share)
        if (pause := wait.pause(refusal) if may_wait or refusal.stalled else None) is None:
            run.refuse(refusal)
        return pause

    def _try(self, wait: Wait, may_wait: bool) -> Refusal | None:
        """Reserve for the most output that fits, or say why not."""
        least, most = self._least(), self._most()
        output = self._first_try(least, most)
        while True:
            try:
                self.meter.take(output, least)
            except Refusal as refusal:
                lower = self._lower(refusal, least, output, wait, may_wait)
                if lower >= output:
                    return refusal
                output = lower
            else:
                if output < most and not self._is_open_ended:
                    self._set_limit(output)
                return None

    def _first_try(self, least: int, most: int) -> int:
        """The first of many waiting calls to wake must not take all that has come free."""
        if self._share is None:
            return most
        share = self.meter.affordable(self._share, most)
        return min(most, max(least, share, self._likely_enough()))

    def _set_limit(self, output: int) -> None:
        if self._output.least is not None:
            self.limit = self.meter.limit = min(output, self._output.accepted)

    def _most(self) -> int:
        if self._is_open_ended or not (self._is_adjustable or self._is_strict):
            return min(self.meter.allowance(), self._output.most)
        return self._output.most if self.meter.request.kind == "model" else 0

    def _least(self) -> int:
        """Sending it again with no more room than before would cut it again."""
        least, _, cut_at, accepted = self._output
        if not self._is_adjustable or cut_at >= accepted:
            return self._most()
        wanted = self.meter.allowance() if least is None else max(least, cut_at + cut_at // 8 + 1)
        return min(wanted, self._most())

    def _lower(self, refusal: Refusal, least: int, tried: int, wait: Wait, may_wait: bool) -> int:
        """The next output to try: a fair share of what is free, if a reply is likely to fit it."""
        if least >= tried or refusal.verdict.reason == "ledger_down":
            return tried
        if refusal.latches:
            self._shortfall = refusal
        meter = self.meter
        all_that_is_left = meter.affordable(refusal.left, tried)
        sharers = 1 + wait.others(refusal) + meter.run.budget.has_growing_stream()
        share = meter.affordable(self._to_take(refusal.free) // sharers, tried)
        output = max(least, share, min(self._likely_enough(), all_that_is_left))
        if output >= tried and not (may_wait and wait.is_useful(refusal)):
            return max(least, meter.affordable(refusal.free, tried))
        return output

    def _to_take(self, free: int) -> int:
        """A task leaves a little at first, for sync calls on its event loop, which cannot wait."""
        is_in_a_task = not isinstance(self.meter.holder(), threading.Thread)
        return free * 9 // 10 if is_in_a_task and not self._output.cut_at else free

    def _likely_enough(self) -> int:
        request, (least, most, cut_at, _) = self.meter.request, self._output
        if request.streams or request.provider_tools or least is None:  # It gets no second attempt.
            return most
        longest = self.meter.run.budget.longest_reply
        if not longest:
            return LEAST_ALLOWANCE * _RETRY_GROWTH
        return max(_SHORTEST_LIMIT, 2 * longest, _RETRY_GROWTH * cut_at)

    def _limit_to_what_is_left(self) -> None:
        """The provider bills what it reasons unseen, so cutting the stream is not enough."""
        meter, budget, (least, most, *_) = self.meter, self.meter.run.budget, self._output
        self._shortfall = budget.shortfall(meter.rough_cost(most), meter.labels)
        if self._shortfall is not None:
            output = max(least or 1, meter.affordable(self._shortfall.left, most))
            if output < most:
                self._set_limit(output)

    def note_reading(self, reading: bool) -> None:
        """A stream goes on only while its caller reads it."""
        if (reservation := self.meter.reservation) is not None:
            reservation.in_flight = reading

    def finish(self, reply: ModelReply, *, framework_reports: bool) -> bool:
        """Charge the reply, and say whether it is whole. If not, send the request again.

        Where `framework_reports` the call too, its figures may serve for a reply that has none.
        """
        meter, request = self.meter, self.meter.request
        is_cut = reply.cut_by_limit and self.limit is not None
        if reply.usage is None and framework_reports and not is_cut:
            meter.reply_so_far, self.awaits_framework = lambda: reply, True
            self.note_reading(False)
        elif reply.usage is None and reply.message is None and not request.streams:
            meter.settle(self._record, meter.assumed_reply())
        else:
            meter.settle(self._record, reply)
        if is_cut and (request.streams or request.provider_tools):
            self._trip()
        return not is_cut

    def charge_the_rest(self, reply: ModelReply) -> None:
        """The reply has come long after, and its call has ended. What it adds is a further span."""
        meter, run, first = self.meter, self.meter.run, self._record
        sent, got, *_, tier = reply.usage or NO_USAGE
        sent, got = sent - first.usage.input_tokens, got - first.usage.output_tokens
        reply.usage = Usage(max(1, sent), max(0, got), service_tier=tier)
        with run.lock:
            record = run.open_span(first, "model", first.name, run.clock(), None)
        meter.reservation = run.budget.open(meter.labels, meter.holder)
        meter.settle(record, reply)
        run.close_span(record, run.path, "ok", None)

    def _trip(self) -> None:
        meter = self.meter
        refusal = self._shortfall or meter.run.budget.shortfall(1 << 199, meter.labels)
        assert refusal is not None
        reply = "a streamed reply" if meter.request.streams else "a reply"
        what = f"{reply} was cut at {self.limit:,} tokens, all that the money left could pay for"
        meter.run.apply(replace(refusal.verdict, what=what))

    def reject(self) -> None:
        """The provider answered with an error, which it does not bill."""
        self.is_live = False
        self.meter.release()

    def fail(self, error: BaseException, *, reached: bool | None) -> None:
        """No whole reply came. `reached` says whether the provider got the request, if known."""
        self.is_live = False
        billed = reached
        if billed is None:
            billed = self.is_sent and (may_be_billed(error) or is_from_host(error))
        self.meter.settle_unfinished(self._record, error, billed=billed)
