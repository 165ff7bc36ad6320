"""aiohttp. Its middlewares belong to one session, so we wrap the method behind every request."""

import asyncio
from functools import wraps
from typing import Any

from agentguard_http import _sending
from agentguard_http._exchange import Exchange
from agentguard_http._sending import Received

_READS = ("read", "readany", "readchunk", "readexactly", "readline", "readuntil")
_ITERATORS = ("__aiter__", "iter_any", "iter_chunked", "iter_chunks")


class _WatchedContent:
    """Stands in for a response's `StreamReader`. `hook` adds the methods that read."""

    def __init__(self, response: Any, exchange: Exchange) -> None:
        self._content, self._response, self._exchange = response.content, response, exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_content"), name)

    async def _read(self, method: str, *args: Any, **kwargs: Any) -> Any:
        with _sending.failing(self._exchange):
            got = await getattr(self._content, method)(*args, **kwargs)
            try:
                _sending.feed(self._exchange, got[0] if isinstance(got, tuple) else got)
                if self._content.at_eof():
                    _sending.end_stream(self._exchange)
            except Exception:
                self._response.close()  # Or the provider would go on writing.
                raise
        return got

    def set_exception(self, *args: Any) -> None:
        """The response calls this as it is released."""
        _sending.close_stream(self._exchange)
        self._content.set_exception(*args)


def _reading(method: str) -> Any:
    return lambda self, *args, **kwargs: self._read(method, *args, **kwargs)


def hook(aiohttp: Any) -> None:
    methods = {name: _reading(name) for name in _READS}
    methods |= {name: getattr(aiohttp.StreamReader, name) for name in _ITERATORS}
    watched_content = type("StreamReader", (_WatchedContent,), methods)
    their_request = aiohttp.ClientSession._request

    def begin(session: Any, method: str, address: Any, options: Any) -> Exchange | None:
        url = session._build_url(address)
        if (api := _sending.watched_api(method.upper(), url.path)) is None:
            return None
        body = options.get("data")
        if options.get("json") is not None:
            body = session.json_serialize(options["json"])
        headers = session._prepare_headers(options.get("headers"))
        return _sending.begin(api, str(url), body, headers.get("authorization"))

    def with_body(session: Any, options: Any, body: bytes | None) -> Any:
        if body is None:
            return options
        headers = session._prepare_headers(options.get("headers"))
        headers.popall("content-length", None)
        headers.setdefault("content-type", "application/json")
        return {**options, "json": None, "data": body, "headers": headers}

    async def read_ahead(response: Any) -> bytes:
        """Read the body, and leave it to be read again."""
        protocol, content = response.content._protocol, bytes(await response.read())
        again = aiohttp.StreamReader(protocol, len(content) + 1, loop=asyncio.get_running_loop())
        again.feed_data(content)
        again._eof = True  # `feed_eof` would touch a connection that is somebody else's by now.
        response.content = again
        return content

    @wraps(their_request)
    async def request(self: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        exchange = begin(self, method, str_or_url, options) if method.upper() == "POST" else None
        if exchange is None:
            return await their_request(self, method, str_or_url, **options)

        async def transmit(body: bytes | None) -> Received[Any]:
            sent = with_body(self, options, body)
            response, content = await their_request(self, method, str_or_url, **sent), b""
            if exchange.needs_content(response.status, response.headers):
                content = await read_ahead(response)
            elif exchange.is_streaming:
                response.content = watched_content(response, exchange)
            return Received(response, response.status, response.headers, content)

        return await _sending.send_async(exchange, transmit)

    aiohttp.ClientSession._request = request
