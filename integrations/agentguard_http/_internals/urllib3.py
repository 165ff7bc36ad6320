"""The raw response of urllib3, through which both requests and botocore read."""

import io
from collections.abc import Iterator
from typing import Any

from agentguard_http import _sending
from agentguard_http._exchange import Exchange
from agentguard_http._sending import Received


class _WatchedStream:
    def __init__(self, raw: Any, exchange: Exchange) -> None:
        self._raw, self._exchange = raw, exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_raw"), name)

    def __iter__(self) -> Iterator[bytes]:
        return self._watch(self._raw)

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._watch(self._raw.stream(*args, **kwargs))

    def read(self, *args: Any, **kwargs: Any) -> bytes:
        with _sending.failing(self._exchange):
            self._exchange.note_reading()
            data: bytes = self._raw.read(*args, **kwargs)
            _sending.feed(self._exchange, data)
            if self._raw.closed:
                _sending.end_stream(self._exchange)
        return data

    def _watch(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        with _sending.failing(self._exchange):
            try:
                self._exchange.note_reading()
                for data in pieces:
                    _sending.feed(self._exchange, data)
                    yield data
                    self._exchange.note_reading()
                _sending.end_stream(self._exchange)
            except Exception:
                self._raw.close()  # Or the provider would go on writing.
                raise

    def close(self) -> None:
        _sending.close_stream(self._exchange)
        self._raw.close()


def receive(exchange: Exchange, response: Any, *, reads_raw: bool) -> Received[Any]:
    """`reads_raw` says that the caller may read the body from `response.raw` itself."""
    status, headers, content = response.status_code, response.headers, b""
    if exchange.needs_content(status, headers):
        content = response.content
        if reads_raw:
            from urllib3 import HTTPResponse

            response.raw = HTTPResponse(io.BytesIO(content), status=status, preload_content=False)
    elif exchange.is_streaming and reads_raw:
        response.raw = _WatchedStream(response.raw, exchange)
    elif exchange.is_streaming:
        _sending.feed(exchange, response.content)
        _sending.end_stream(exchange)
    return Received(response, status, headers, content)
