"""aiohttp. Its middlewares belong to one session, so we wrap the method behind every request."""

import asyncio
import io
from functools import wraps
from typing import Any

from agentguard_http import _sending
from agentguard_http._exchange import Exchange
from agentguard_http._sending import Received, Timeout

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
            self._exchange.note_reading()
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


async def _whole(body: Any) -> Any:
    if hasattr(body, "__aiter__"):
        return _sending.whole([piece async for piece in body])
    return _sending.whole([body.read()]) if isinstance(body, io.IOBase) else body


async def _begin(
    aiohttp: Any, session: Any, method: str, address: Any, options: Any
) -> Exchange | None:
    url = session._build_url(address)
    if (seen := _sending.watched(method.upper(), url.path)) is None:
        return None
    body, headers = options.get("data"), session._prepare_headers(options.get("headers"))
    if options.get("json") is not None:
        body = session.json_serialize(options["json"])
    elif _sending.is_in_pieces(body, headers) and not isinstance(body, aiohttp.MultipartWriter):
        if isinstance(body, aiohttp.Payload):
            body = await body.as_bytes()  # It keeps them, to be sent.
        else:
            body = options["data"] = await _whole(body)
    return _sending.begin(seen, str(url), body, headers.get("authorization"))


def _with_body(session: Any, options: Any, body: bytes | None) -> Any:
    if body is None:
        return options
    headers = session._prepare_headers(options.get("headers"))
    headers.popall("content-length", None)
    headers.setdefault("content-type", "application/json")
    return {**options, "json": None, "data": body, "headers": headers}


async def _check_status(session: Any, options: Any, response: Any) -> None:
    """As the caller asked. It is put off, since an error may only be about a limit of ours."""
    check = options.get("raise_for_status")
    check = session._raise_for_status if check is None else check
    if callable(check):
        await check(response)
    elif check:
        response.raise_for_status()


def hook(aiohttp: Any) -> None:
    methods = {name: _reading(name) for name in _READS}
    methods |= {name: getattr(aiohttp.StreamReader, name) for name in _ITERATORS}
    watched_content = type("StreamReader", (_WatchedContent,), methods)
    their_request = aiohttp.ClientSession._request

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
        is_post = method.upper() == "POST"
        exchange = await _begin(aiohttp, self, method, str_or_url, options) if is_post else None
        if exchange is None:
            return await their_request(self, method, str_or_url, **options)

        async def transmit(body: bytes | None) -> Received[Any]:
            sent = {**_with_body(self, options, body), "raise_for_status": False}
            response, content = await their_request(self, method, str_or_url, **sent), b""
            if exchange.needs_content(response.status, response.headers):
                content = await read_ahead(response)
            elif exchange.is_streaming:
                response.content = watched_content(response, exchange)
            return Received(response, response.status, response.headers, content)

        limit = options.get("timeout")
        seconds = getattr(
            limit, "total", limit if isinstance(limit, int | float) else self.timeout.total
        )
        response = await _sending.send_async(exchange, transmit, Timeout(seconds))
        await _check_status(self, options, response)
        return response

    aiohttp.ClientSession._request = request
