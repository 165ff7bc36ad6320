"""The money of a model call, which its adapter announces and its HTTP requests then take over."""

from msgspec import field
from msgspec.structs import replace

from agentguard.engine.records import Outcome
from agentguard.engine.trips import CircuitBreakerException, Verdict
from agentguard.providers.billing import may_be_billed
from agentguard.providers.fields import pick, string
from agentguard.providers.requests import ModelRequest
from agentguard.runtime import faults
from agentguard.runtime.waiting import thread_or_task
from agentguard.tracking.attempt import Attempt, OutputRange
from agentguard.tracking.meter import Meter, meter_for
from agentguard.tracking.prompts import Prompt, read_prompt
from agentguard.tracking.run import Run
from agentguard.tracking.span import LATER, Span

_UNPRICED = Verdict(
    "max_cost",
    "an error inside agentguard kept a call from being priced",
    "Please report the error that was logged. With mode='observe', such a call goes ahead.",
)
_HAVE_ALIASES = ("azure", "amazon_bedrock")
_AZURE_DEFAULT = "gpt-35-turbo"  # LlamaIndex says so of any deployment, unless it is told.


class MeteredSpan(Span, kw_only=True):
    request: ModelRequest
    _meter: Meter = LATER
    """For the call as its adapter described it. The first HTTP request takes its money over."""
    _expects_request: bool = False
    _attempts: list[Attempt] = field(default_factory=list)
    """Its HTTP requests that may still be due, and its latest."""
    _channel: object = None

    # Reserving.

    def _reserve(self, run: Run, prompt: Prompt) -> None:
        self._meter = meter_for(run, self.request, prompt, self.labels, thread_or_task())
        if self._expects_request:
            self._meter.reserve_provisionally()
        else:
            self._meter.reserve()

    def cost_of(self, more_input: int, output: int | None = None) -> int:
        """The nanos that a later call may need. With no `output`, enough to be admitted."""
        return self._meter.cost_of(more_input, output)

    def refuse_unpriced(self, error: Exception) -> None:
        """Raise if any Guard enforces a limit on money, which cannot be checked now."""
        faults.bug("a reservation", error)
        for policy in self.run.policies if self.run else ():
            if self.run and (policy.settings.max_cost is not None or policy.settings.all_budgets):
                self.run.apply(policy.own(_UNPRICED))

    # Its HTTP requests.

    @property
    def is_waiting(self) -> bool:
        """No part of the reply has come, so its caller's code cannot be running."""
        return self.is_open and self._channel is None

    @property
    def has_request(self) -> bool:
        """One is under way, or has been answered."""
        return self._meter.reservation is None and (
            not self._attempts or any(attempt.is_live for attempt in self._attempts)
        )

    def share_request(self) -> None:
        """Another call's request holds this one's prompt too, and is charged for both."""
        self._meter.release()
        self._expects_request = False

    @property
    def uses_ledger(self) -> bool:
        return self.run is not None and self.run.budget.uses_ledger

    def accounts_for(self, body_bytes: int) -> bool:
        """Whether a body of this size holds little but the prompt that the adapter showed us."""
        return self.kind == "model" and self._meter.prompt.accounts_for(body_bytes)

    def start_attempt(
        self, request: ModelRequest, output: OutputRange, holder: object, *, known_prompt: bool
    ) -> Attempt:
        """`request` is as the provider gets it. With `known_prompt`, its sources are not read.

        `holder` is the thread or task that sends it.
        """
        run, record, first = self.run, self.record, self._meter
        assert run is not None and record is not None
        run.check_controls()
        run.raise_if_tripped()
        if (
            request.model in (self.name, "")
            or first.prices.has_own(self.name)
            or self._names_model_behind(request)
        ):
            request = replace(
                request, model=self.name, provider=self.request.provider or request.provider
            )
        prompt = first.prompt if known_prompt else read_prompt(request, None)
        meter = meter_for(run, request, prompt, self.labels, holder)
        if meter.price.served and (behind := meter.price.stands_for):
            meter.prompt = _measured_for(
                behind[0], first.request if known_prompt else request, prompt
            )
        attempt = Attempt(meter, record, output)
        with run.lock:
            attempt.meter.reservation, first.reservation = first.reservation, None
            unread = [each for each in self._attempts if each.awaits_framework]
            self._attempts = [*(each for each in self._attempts if each.meter.reservation), attempt]
        for each in unread:
            each.meter.settle_unfinished(record, None, billed=True)
        return attempt

    def _names_model_behind(self, request: ModelRequest) -> bool:
        """The request names a deployment or a profile, whose model the framework was told."""
        meter = self._meter
        return (
            request.provider in _HAVE_ALIASES
            and meter.price.source == "listed"
            and self.name != _AZURE_DEFAULT
            and meter.prices.lookup(request.model, request.provider, request.base_url).assumed
        )

    # The reply.

    def note_response(self, response: object) -> None:
        """Nobody announced this call, but its caller may yet report the response by hand."""
        if self.run is not None and (response_id := _id_of(response)):
            self.run.booked_responses.append(response_id)

    def drop_if_booked(self, response: object) -> bool:
        """End this span as no call, if it only reports a response that its run has booked."""
        run, response_id = self.run, _id_of(response)
        if run is None or self.record is None or self._attempts:
            return False
        with run.lock:
            if response_id not in run.booked_responses:
                return False
            run.booked_responses.remove(response_id)
        self._meter.release()
        self.record.kind = "custom"
        self.close(None, "ok")
        return True

    def stream(self, text: str, channel: object = "") -> None:
        """Take a piece of the reply (text, reasoning or arguments). Raises to cut the stream.

        Where several handlers or events each report every piece, the first `channel` counts.
        """
        if self.run is None or not self.is_open:
            return
        meter = self._attempts[-1].meter if self._attempts else self._meter
        if meter.stream is None:
            self._channel = channel
        if text and channel == self._channel:
            try:
                meter.add_streamed(text)
            except CircuitBreakerException as trip:
                self.close(trip)
                raise self.run.restated(trip) from None

    def _end(self, error: BaseException | None, outcome: Outcome) -> None:
        try:
            if self._meter is not None:
                self._settle_unfinished(error)
        finally:
            super()._end(error, outcome)

    def _settle_unfinished(self, error: BaseException | None) -> None:
        """A call whose request we expected to see, and did not, was never sent."""
        meter = self._attempts[-1].meter if self._attempts else self._meter
        if meter.stream is not None and (error is not None or meter.reservation):
            self.note("output", meter.stream.message())
        for attempt in self._attempts:
            if attempt.meter.reservation is not None:
                attempt.meter.settle_unfinished(self.record, error, billed=attempt.is_sent)
        if self._meter.reservation is not None:
            lost = error is not None and not self._expects_request and may_be_billed(error)
            self._meter.settle_unfinished(self.record, error, billed=lost or error is None)


def _measured_for(model: str, request: ModelRequest, prompt: Prompt) -> Prompt:
    """The tokens of a picture or a sound differ too much by model for an alias's count to serve."""
    if any(prompt.message(at).attachments for at in range(len(request.sources))):
        return read_prompt(replace(request, model=model), None)
    return prompt


def _id_of(response: object) -> str:
    return string(
        pick(response, "id") or pick(response, "responseId") or pick(response, "response_id")
    )
