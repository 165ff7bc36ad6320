"""One request to a model's API, from the body that a client wants to send to the reply it gets.

It does no I/O. It may take several attempts: the provider may reject an output limit that we
added, and a reply that our limit cut is asked for again.
"""

import sys
from collections.abc import Iterator, Mapping

from agentguard import CircuitBreakerException
from agentguard.adapter import (
    Attempt,
    ModelSpan,
    OutputRange,
    Rejection,
    StreamReader,
    current,
    global_guard,
    max_output,
    parse_json,
    rejected_limit,
    start_model,
)
from agentguard_http import _background
from agentguard_http._internals.stack import was_connecting
from agentguard_http._outgoing import Outgoing, Watched, calls_in, read_outgoing

_MAX_REJECTIONS = 4
_MAX_REMEMBERED = 1024

_quirks: dict[tuple[str | None, str], Rejection] = {}
"""What each model, at each address, has said of the output limits that it accepts."""


def open_exchange(watched: Watched, url: str, content: bytes, *, signed: bool) -> "Exchange | None":
    """None if the body is not this API's after all. `signed` marks one that cannot be changed."""
    api, pending = watched
    if (outgoing := read_outgoing(api, url, content, pending)) is None:
        return None
    if signed:
        outgoing.least_output = None
    request = outgoing.request
    calls = calls_in(request, pending)
    if calls and calls[0].kind == request.kind:
        for other in calls[1:]:
            other.share_request()
        return Exchange(outgoing, calls[0], own=False)
    parent = calls[0] if calls else current()
    guard = None if parent else global_guard()
    span = start_model(parent, guard, request, entry=True, watched=True)
    return Exchange(outgoing, span, own=True)


class Exchange:
    def __init__(self, outgoing: Outgoing, span: ModelSpan, *, own: bool) -> None:
        """The span is our `own`, or a framework's."""
        self.span, self._own = span, own
        self._outgoing, self._api, self._request = outgoing, outgoing.api, outgoing.request
        self._key = self._request.base_url, self._request.model
        self._quirk = _quirks.get(self._key, Rejection())
        self._rejections = self._cut_at = 0
        self._attempt: Attempt | None = None
        """Set until its reply has been charged."""
        self._reader: StreamReader | None = None
        self._answering = False

    def admit(self, sender: object, *, may_wait: bool) -> Iterator[float]:
        """Begin an attempt. Yields the seconds to wait for money, and raises if there is none."""
        known = self._own or not self._outgoing.prompt_is_read
        self._answering = False
        try:
            self._attempt = self.span.start_attempt(
                self._request, self._output_range(), sender, known_prompt=known
            )
            yield from self._attempt.admit(may_wait=may_wait)
        except CircuitBreakerException:
            raise
        except Exception as error:
            self._attempt = None
            self.span.refuse_unpriced(error)

    def _output_range(self) -> OutputRange:
        quirk, own_limit = self._quirk, self._request.max_tokens
        of_model = None if quirk.of_prompt else quirk.maximum
        most = of_model or own_limit or max_output(self._request.model)
        least, accepted = self._outgoing.least_output, quirk.maximum or sys.maxsize
        return OutputRange(least, min(most, own_limit or most), self._cut_at, accepted)

    def body(self) -> bytes | None:
        """What to send in place of the client's body, if the money left needs a lower limit."""
        if self._attempt is None or (limit := self._attempt.limit) is None:
            return None
        return self._outgoing.with_limit(limit, self._quirk.wrong_name)

    def needs_content(self, status: int, headers: Mapping[str, str]) -> bool:
        """The response has begun. Say whether `answered` needs all of it before the caller does."""
        if self._attempt is None:
            return False
        self._answering = status == 200
        if self._answering and self._request.streams:
            self._reader = self._api.stream_reader(headers)
            self._attempt.meter.reply_so_far = self._reader.reply
            self._attempt.note_reading(False)
            return False
        return self._answering or self._attempt.limit is not None

    def answered(self, status: int, headers: Mapping[str, str], content: bytes) -> bool:
        """Say whether this response is the caller's. If not, another attempt follows."""
        if (attempt := self._attempt) is None:
            return True
        if status != 200:
            attempt.reject()
            if attempt.limit is not None and self._learn(status, content, attempt.limit):
                return False
            if self._own:
                self.span.close(HTTPStatusError(status))
        elif not self._request.streams:
            only_bill = not self._own and attempt.limit is None  # The framework reads the rest.
            reply = self._api.read_reply(body := parse_json(content), headers, only_bill=only_bill)
            if not attempt.finish(reply, framework_reports=not self._own):
                self._cut_at = attempt.limit or 0
                return False
            self._attempt = None
            if reply.usage is None:
                _background.note(self._api, body, attempt)
            if self._own:
                self.span.note_response(body)
                self.span.finish(reply)
        return True

    def _learn(self, status: int, content: bytes, limit: int) -> bool:
        """Say whether the provider rejected our limit, and choose what to try next."""
        if (said := rejected_limit(status, content, limit)) is None:
            return False
        quirk = self._quirk
        self._rejections += 1
        if self._rejections >= _MAX_REJECTIONS or (said.wrong_name and quirk.wrong_name):
            self._outgoing.least_output = None  # It takes no limit of ours.
        elif said.wrong_name:
            self._quirk = quirk._replace(wrong_name=True)
        elif said.maximum:
            self._quirk = said._replace(wrong_name=quirk.wrong_name)
        else:
            self._quirk = quirk._replace(maximum=max(1, limit // 4), of_prompt=True)
        _remember(self._key, self._quirk)
        return True

    @property
    def is_streaming(self) -> bool:
        return self._reader is not None

    @property
    def holds_back(self) -> bool:
        """A caller may run a call as soon as it has come, but only a whole reply is judged."""
        has_calls = self._own and self._reader is not None and self._reader.has_calls
        return has_calls and self.span.follows_a_repeat

    def note_reading(self) -> None:
        """The caller has asked for the next piece of a stream."""
        if self._attempt is not None:
            self._attempt.note_reading(True)

    def feed(self, data: bytes) -> None:
        """Take a piece of a stream before the caller does. Raises to cut the stream."""
        if (reader := self._reader) is not None and self._attempt is not None:
            self.span.stream(reader.feed(data), "http")
            self._attempt.note_reading(False)
            if reader.finished:  # An SDK reads no further than the last event.
                self.end_stream()

    def end_stream(self, *, closed: bool = False) -> None:
        """The stream has ended, or its reader has `closed` it."""
        reader, self._reader = self._reader, None
        if reader is None or self._attempt is None:
            return
        reply = reader.reply()
        self._attempt.finish(reply, framework_reports=not self._own)
        self._attempt = None
        if self._own and closed and reply.partial:
            self.span.close(GeneratorExit())
        elif self._own:
            self.span.finish(reply)

    def fail(self, error: BaseException) -> None:
        attempt, self._attempt, self._reader = self._attempt, None, None
        if attempt is not None:
            reached = self._answering or (False if was_connecting(error) else None)
            attempt.fail(error, reached=reached)
        # LangChain does not report the end of a call that was cancelled.
        is_cancelled = not isinstance(error, Exception | GeneratorExit)
        if self._own or (is_cancelled and self.span.is_waiting and not self.span.has_request):
            self.span.close(error)


class HTTPStatusError(Exception):
    """What a span records of a request that the provider refused."""


def _remember(key: tuple[str | None, str], quirk: Rejection) -> None:
    if len(_quirks) >= _MAX_REMEMBERED:
        _quirks.clear()
    # The next prompt may leave more room.
    _quirks[key] = Rejection(quirk.wrong_name) if quirk.of_prompt else quirk
