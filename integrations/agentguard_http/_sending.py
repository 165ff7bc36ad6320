"""The steps of an exchange, for any client, in a thread or on an event loop."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from agentguard import CircuitBreakerException
from agentguard.adapter import (
    apart,
    contained,
    in_thread,
    is_from_host,
    on_event_loop,
    sleep,
    thread_or_task,
)
from agentguard_http._exchange import Exchange, open_exchange
from agentguard_http._internals.sdks import past_retries, trip_past_retries
from agentguard_http._outgoing import Watched, watch

R = TypeVar("R")
T = TypeVar("T")

_transmitting: ContextVar[bool] = ContextVar("agentguard_transmitting", default=False)
"""One client may send through another, and the request must not be booked twice."""


class Received(NamedTuple, Generic[R]):
    response: R
    status: int
    headers: Mapping[str, str]
    content: bytes = b""
    """Decompressed, if the exchange needs it."""


class Timeout(NamedTuple):
    """The client's own limit, which ends a wait for money with the client's own error."""

    seconds: float | None = None
    error: Callable[[str], Exception] = TimeoutError

    def check(self, began: float) -> None:
        if self.seconds and time.monotonic() - began > self.seconds:
            raise self.error("The request timed out while agentguard waited for money to send it.")


NO_TIMEOUT = Timeout()


@contained
def _metering(step: Callable[[], T]) -> T:
    return step()


def _ours(step: Callable[[], T]) -> T | None:
    """Only a trip, or the host's own exception, gets out of our code."""
    try:
        return _metering(step)
    except CircuitBreakerException as error:
        raise trip_past_retries(error) from error.__cause__


def watched(method: str, path: str) -> Watched | None:
    if method != "POST" or _transmitting.get():
        return None
    return _ours(lambda: watch(method, path))


def is_in_pieces(body: object, headers: Mapping[str, str]) -> bool:
    """Whether it may be a model's request, which has to be read into memory to be sure."""
    is_whole = body is None or isinstance(body, str | bytes | bytearray)
    return not is_whole and "json" in headers.get("content-type", "json")


def whole(pieces: Iterable[str | bytes]) -> bytes:
    return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def begin(
    seen: Watched | None, url: str, body: object, authorization: object = ""
) -> Exchange | None:
    """None for a body that is no request to a model, or that only its client can read."""
    if seen is None or not isinstance(body, str | bytes | bytearray):
        return None
    content = body.encode(errors="replace") if isinstance(body, str) else bytes(body)
    signed = "AWS4-" in str(authorization)[:8]  # That signature covers the body.
    return _ours(lambda: open_exchange(seen, url, content, signed=signed))


def send(
    exchange: Exchange,
    transmit: Callable[[bytes | None], Received[R]],
    timeout: Timeout = NO_TIMEOUT,
) -> R:
    """`transmit` sends the client's own body, or the one that it is given."""
    with failing(exchange):
        while True:
            _wait_for_money(exchange, timeout)
            with _one_request():
                response, *answer = transmit(exchange.body())
            if _ours(partial(_charging, exchange, exchange.answered, *answer)) is not False:
                return response


def _wait_for_money(exchange: Exchange, timeout: Timeout) -> None:
    # The calls that hold the money could not end while their event loop slept.
    pauses = exchange.admit(thread_or_task(), may_wait=not on_event_loop())
    began = time.monotonic()
    try:
        while (pause := _ours(partial(next, pauses, None))) is not None:
            timeout.check(began)
            sleep(pause)
    except Exception as error:
        if is_from_host(error):
            raise past_retries(error) from error.__cause__
        raise


async def send_async(
    exchange: Exchange,
    transmit: Callable[[bytes | None], Awaitable[Received[R]]],
    timeout: Timeout = NO_TIMEOUT,
) -> R:
    trio = None if on_event_loop() else sys.modules.get("trio")
    sender = trio.lowlevel.current_task() if trio else thread_or_task()
    with failing(exchange):
        while True:
            pauses = exchange.admit(sender, may_wait=True)
            began = time.monotonic()
            while (pause := await _step(exchange, partial(next, pauses, None))) is not None:
                timeout.check(began)
                await (trio or asyncio).sleep(pause)
            with _one_request():
                response, *answer = await transmit(exchange.body())
            answered = partial(_charging, exchange, exchange.answered, *answer)
            if await _step(exchange, answered) is not False:
                return response


def _charging(exchange: Exchange, step: Callable[..., T], *args: object) -> T:
    """A reply that an error of ours keeps us from reading is charged as one that was lost."""
    try:
        return step(*args)
    except Exception as error:
        exchange.fail(error)
        raise


async def _step(exchange: Exchange, step: Callable[[], T]) -> T | None:
    """A step that may reach a ledger does so from another thread."""
    if not exchange.span.uses_ledger or not on_event_loop():
        return _ours(step)
    running = asyncio.wrap_future(in_thread(partial(_ours, step)))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        with suppress(Exception):  # What it reserves must be there to be given back.
            await running
        raise


@contextmanager
def _one_request() -> Iterator[None]:
    token = _transmitting.set(True)
    try:
        yield
    finally:
        with suppress(ValueError):  # The collector may close a coroutine in another context.
            _transmitting.reset(token)


@contextmanager
def failing(exchange: Exchange) -> Iterator[None]:
    """Around all that waits for the provider. Whatever it raises ends the exchange."""
    try:
        yield
    except GeneratorExit as error:
        if exchange.is_streaming:
            close_stream(exchange)
        else:
            _ours(partial(exchange.fail, error))
        raise
    except BaseException as error:
        _ours(partial(exchange.fail, error))
        raise


def feed(exchange: Exchange, data: bytes) -> None:
    _ours(partial(exchange.feed, data))


def end_stream(exchange: Exchange) -> None:
    _ours(partial(_charging, exchange, exchange.end_stream))


def close_stream(exchange: Exchange) -> None:
    """Closing must not raise. A run that has tripped says so at its next call, or its end."""

    def close() -> None:
        with suppress(CircuitBreakerException):
            _ours(partial(_charging, exchange, partial(exchange.end_stream, closed=True)))

    if exchange.is_streaming:
        apart(close)  # The collector closes a stream that was dropped.
