"""httpx and httpx2. `_send_single_request` lies above any transport, mock or instrumented."""

import sys
from collections.abc import AsyncIterator, Iterator
from functools import cache, wraps
from typing import Any

from agentguard_http import _background, _sending
from agentguard_http._exchange import Exchange
from agentguard_http._outgoing import Watched
from agentguard_http._sending import Received, Timeout


class _Body:
    """Stands in for a response's stream: one that was read already, or one that is watched."""

    def __init__(self, response: Any, decoder: Any, exchange: Exchange) -> None:
        self._stream, self._decoder, self._exchange = response.stream, decoder, exchange
        self.read_ahead: list[bytes] | None = None
        self._held: list[bytes] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_stream"), name)

    def decoded(self, raw: bytes) -> bytes:
        try:
            pieces = self._decoder.decode(raw) if raw else b""
            return pieces if isinstance(pieces, bytes) else b"".join(pieces)
        except Exception:  # The client will meet the same fault, and report it.
            return b""

    def _watch(self, raw: bytes) -> list[bytes]:
        """Returns the pieces that the caller may have now."""
        if self._exchange.is_streaming:
            _sending.feed(self._exchange, self.decoded(raw))
        self._held.append(raw)
        if self._exchange.holds_back:
            return []
        ready, self._held = self._held, []
        return ready

    def __iter__(self) -> Iterator[bytes]:
        if self.read_ahead is not None:
            yield from self.read_ahead
            return
        with _sending.failing(self._exchange):
            try:
                self._exchange.note_reading()
                for raw in self._stream:
                    yield from self._watch(raw)
                    self._exchange.note_reading()
                _sending.end_stream(self._exchange)
                yield from self._held
            finally:
                self._stream.close()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self.read_ahead is not None:
            for raw in self.read_ahead:
                yield raw
            return
        with _sending.failing(self._exchange):
            try:
                self._exchange.note_reading()
                async for raw in self._stream:
                    for piece in self._watch(raw):
                        yield piece
                    self._exchange.note_reading()
                _sending.end_stream(self._exchange)
                for piece in self._held:
                    yield piece
            finally:
                # An event loop that ends closes all its generators at once, and one that awaits
                # then is closed twice. A reader that stops early closes the response itself.
                if not isinstance(sys.exception(), GeneratorExit):
                    await self._stream.aclose()

    def close(self) -> None:
        _sending.close_stream(self._exchange)
        self._stream.close()

    async def aclose(self) -> None:
        _sending.close_stream(self._exchange)
        await self._stream.aclose()


@cache
def _body_type(httpx: Any) -> type[_Body]:
    return type("Body", (_Body, httpx.SyncByteStream, httpx.AsyncByteStream), {})


def _is_in_pieces(request: Any) -> bool:
    return _sending.is_in_pieces(getattr(request, "_content", request.stream), request.headers)


def _begin(seen: Watched, request: Any) -> Exchange | None:
    body = getattr(request, "_content", None)
    return _sending.begin(seen, str(request.url), body, request.headers.get("authorization"))


def _timeout(httpx: Any, request: Any) -> Timeout:
    return Timeout(request.extensions.get("timeout", {}).get("pool"), httpx.PoolTimeout)


def _ends_background_work(request: Any, response: Any) -> bool:
    is_awaited = _background.is_awaited(request.url.path)
    return is_awaited and "json" in response.headers.get("content-type", "")


def _with_body(httpx: Any, request: Any, body: bytes | None) -> Any:
    if body is None:
        return request
    headers = request.headers.copy()
    headers.pop("transfer-encoding", None)
    headers["content-length"] = str(len(body))
    return httpx.Request(
        "POST", request.url, headers=headers, content=body, extensions=request.extensions
    )


def _watch(httpx: Any, exchange: Exchange, response: Any) -> _Body | None:
    """Watch the response, and return its body if that must be read ahead."""
    needs_content = exchange.needs_content(response.status_code, response.headers)
    if hasattr(response, "_content"):  # A mock's comes whole.
        _sending.feed(exchange, response.content)
        _sending.end_stream(exchange)
    elif needs_content or response.status_code == 200:
        copy = httpx.Response(200, headers=response.headers, stream=httpx.ByteStream(b""))
        body = response.stream = _body_type(httpx)(response, copy._get_content_decoder(), exchange)
        return body if needs_content else None
    return None


def _received(response: Any, body: _Body | None) -> Received[Any]:
    content = getattr(response, "_content", b"")
    if body is not None:
        content = body.decoded(b"".join(body.read_ahead or ()))
    return Received(response, response.status_code, response.headers, content)


def hook(httpx: Any) -> None:
    client, async_client = httpx.Client, httpx.AsyncClient
    client._send_single_request = _metered(httpx, client._send_single_request)
    async_client._send_single_request = _metered_async(httpx, async_client._send_single_request)


def _metered(httpx: Any, their_send: Any) -> Any:
    @wraps(their_send)
    def send(self: Any, request: Any) -> Any:
        seen = _sending.watched(request.method, request.url.path)
        if seen and _is_in_pieces(request):
            request.read()
        if seen is None or (exchange := _begin(seen, request)) is None:
            response = their_send(self, request)
            if _ends_background_work(request, response):
                _background.book(request.url.path, response.read())
            return response

        def transmit(content: bytes | None) -> Received[Any]:
            response = their_send(self, _with_body(httpx, request, content))
            if body := _watch(httpx, exchange, response):
                body.read_ahead = list(body)
            return _received(response, body)

        return _sending.send(exchange, transmit, _timeout(httpx, request))

    return send


def _metered_async(httpx: Any, their_async_send: Any) -> Any:
    @wraps(their_async_send)
    async def async_send(self: Any, request: Any) -> Any:
        seen = _sending.watched(request.method, request.url.path)
        if seen and _is_in_pieces(request):
            await request.aread()
        if seen is None or (exchange := _begin(seen, request)) is None:
            response = await their_async_send(self, request)
            if _ends_background_work(request, response):
                _background.book(request.url.path, await response.aread())
            return response

        async def transmit(content: bytes | None) -> Received[Any]:
            response = await their_async_send(self, _with_body(httpx, request, content))
            if body := _watch(httpx, exchange, response):
                body.read_ahead = [raw async for raw in body]
            return _received(response, body)

        return await _sending.send_async(exchange, transmit, _timeout(httpx, request))

    return async_send
