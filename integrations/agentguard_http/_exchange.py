"""One request to a model's API, from the body that a client wants to send to the reply it gets.

It does no I/O. It may take several attempts: the provider may reject an output limit that we
added, and a reply that our limit cut is asked for again.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from agentguard import CircuitBreakerException
from agentguard.adapter import (
    Api,
    Attempt,
    ModelRequest,
    ModelSpan,
    OutputRange,
    Rejection,
    StreamReader,
    api_for,
    current,
    global_guard,
    max_output,
    parse_json,
    pending_models,
    rejected_limit,
    start_model,
    thread_or_task,
)

Json = dict[str, Any]

_PROMPTS = ("messages", "contents", "input")
_MAX_REJECTIONS = 4
_MAX_REMEMBERED = 1024

_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

_quirks: dict[tuple[str | None, str], Rejection] = {}
"""What each model, at each address, has said of the output limits that it accepts."""


def api_to_watch(method: str, path: str) -> Api | None:
    """The API of a request that is guarded. Any other request's body is not read."""
    api = api_for(method, path)
    if api is None:
        return None
    if span := next(iter(pending_models()), None) or current():
        return api if span.invocation.watches_http else None
    return api if (guard := global_guard()) and guard.settings.watch_http else None


def open_exchange(api: Api, url: str, content: bytes, *, signed: bool) -> "Exchange | None":
    """None if the body is not this API's after all. `signed` marks one that cannot be changed."""
    pending = pending_models()
    span = next((each for each in pending if not each.has_request), next(reversed(pending), None))
    # Reading a prompt that the framework has shown us already would grow with the run.
    known = len(pending) == 1 and pending[0].accounts_for(len(content))
    body = _without_prompt(content) if known else parse_json(content)
    request = api.read_request(url, body) if isinstance(body, dict) else None
    if known and (request is None or request.kind != "model"):
        known, body = False, parse_json(content)
        request = api.read_request(url, body) if isinstance(body, dict) else None
    if request is None or not isinstance(body, dict):
        return None
    own = span is None or span.kind != request.kind
    if span is None or own:
        parent = span or current()
        guard = None if parent else global_guard()
        span = start_model(parent, guard, request, entry=True, watched=True)
    least = None if signed else api.least_output(body)
    return Exchange(api, url, content, request, span, least, own=own, known=known or own)


def _without_prompt(content: bytes) -> Json | None:
    try:
        parts = _top_level(content).items()
    except (ValueError, RecursionError):
        return None
    return {key: [] if key in _PROMPTS else parse_json(bytes(raw)) for key, raw in parts}


class Exchange:
    def __init__(
        self,
        api: Api,
        url: str,
        content: bytes,
        request: ModelRequest,
        span: ModelSpan,
        least: int | None,
        *,
        own: bool,
        known: bool,
    ) -> None:
        """`least` is the lowest limit that we may set. The span is our `own`, or a framework's."""
        self.span = span
        self._api, self._url, self._content, self._request = api, url, content, request
        self._least, self._own, self._known = least, own, known
        self._key = request.base_url, request.model
        self._quirk = _quirks.get(self._key, Rejection())
        self._sender = thread_or_task()
        self._rejections = self._cut_at = 0
        self._attempt: Attempt | None = None
        self._reader: StreamReader | None = None
        self._answering = False

    def admit(self, *, may_wait: bool) -> Iterator[float]:
        """Begin an attempt. Yields the seconds to wait for money, and raises if there is none."""
        most = self._quirk.maximum or max_output(self._request.model)
        if self._request.max_tokens:
            most = min(self._request.max_tokens, self._quirk.maximum or self._request.max_tokens)
        output = OutputRange(self._least, most, self._cut_at)
        self._answering = False
        try:
            self._attempt = self.span.start_attempt(
                self._request, output, self._sender, known_prompt=self._known
            )
            yield from self._attempt.admit(may_wait=may_wait)
        except CircuitBreakerException:
            raise
        except Exception as error:
            self._attempt = None
            self.span.refuse_unpriced(error)

    def body(self) -> bytes | None:
        """What to send in place of the client's body, if the money left needs a lower limit."""
        if self._attempt is None or (limit := self._attempt.limit) is None:
            return None
        body = json.loads(self._content)
        limited = self._api.with_output_limit(self._url, body, limit, self._quirk.wrong_name)
        return json.dumps(limited, separators=(",", ":")).encode()

    def needs_content(self, status: int, headers: Mapping[str, str]) -> bool:
        """The response has begun. Say whether `answered` needs all of it before the caller does."""
        if self._attempt is None:
            return False
        self._answering = status == 200
        if self._answering and self._request.streams:
            self._reader = self._api.stream_reader(headers)
            self._attempt.meter.reply_so_far = self._reader.reply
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
            reply = self._api.read_reply(parse_json(content), headers)
            if not attempt.finish(reply, framework_reports=not self._own):
                self._cut_at = attempt.limit or 0
                return False
            if self._own:
                self.span.finish(reply)
        return True

    def _learn(self, status: int, content: bytes, limit: int) -> bool:
        """Say whether the provider rejected our limit, and choose what to try next."""
        if (said := rejected_limit(status, content)) is None:
            return False
        quirk = self._quirk
        self._rejections += 1
        if self._rejections >= _MAX_REJECTIONS or (said.wrong_name and quirk.wrong_name):
            self._least = None  # It takes no limit of ours.
        elif said.wrong_name:
            self._quirk = _remember(self._key, quirk._replace(wrong_name=True))
        elif said.maximum and not said.of_prompt:
            self._quirk = _remember(self._key, quirk._replace(maximum=said.maximum))
        else:  # The next prompt may leave more room.
            self._quirk = quirk._replace(maximum=said.maximum or max(1, limit // 4))
        return True

    @property
    def is_streaming(self) -> bool:
        return self._reader is not None

    def feed(self, data: bytes) -> None:
        """Take a piece of a stream before the caller does. Raises to cut the stream."""
        if (reader := self._reader) is not None:
            self.span.stream(reader.feed(data), "http")
            if reader.finished:  # An SDK reads no further than the last event.
                self.end_stream()

    def end_stream(self, *, closed: bool = False) -> None:
        """The stream has ended, or its reader has `closed` it."""
        reader, self._reader = self._reader, None
        if reader is None or self._attempt is None:
            return
        reply = reader.reply()
        self._attempt.finish(reply, framework_reports=not self._own)
        if self._own and closed and reply.partial:
            self.span.close(GeneratorExit())
        elif self._own:
            self.span.finish(reply)

    def fail(self, error: BaseException) -> None:
        self._reader = None
        if self._attempt is not None:
            self._attempt.fail(error, answering=self._answering)
        if self._own:
            self.span.close(error)


class HTTPStatusError(Exception):
    """What a span records of a request that the provider refused."""


def _remember(key: tuple[str | None, str], quirk: Rejection) -> Rejection:
    if len(_quirks) >= _MAX_REMEMBERED:
        _quirks.clear()
    _quirks[key] = quirk
    return quirk
