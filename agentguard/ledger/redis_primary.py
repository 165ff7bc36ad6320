"""Finds the Redis server that takes the ledger's writes, and finds it again after a failover.

All of the ledger's keys are in one slot, so a cluster needs no client of its own either: a node
that lacks them names their owner, as a replica names its primary.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from agentguard.ledger._internals import connect_in_time
from agentguard.ledger.protocol import TIMEOUT_SECONDS

T = TypeVar("T")

Address = tuple[str, int] | None
"""A host and a port, or None for those in the URL."""

_CONNECTIONS = 16
_REVIEW_SECONDS = 30.0  # Replicas come and go.
_MOVED_ON = exceptions.MovedError, exceptions.ReadOnlyError


class Primary:
    def __init__(self, url: str, key: str) -> None:
        """`key` is any key of the ledger's slot."""
        self._url = url
        self._key = key
        self._clients: dict[Address, Any] = {}
        self._address: Address = None
        self._replicas: list[Address] = []
        self._review_at = 0.0
        self._new_client(None).connection_pool.make_connection()  # Finds unknown options.

    def ask(self, question: Callable[[Any], T]) -> T:
        """Call `question` with a client of the primary. It must be safe to call twice."""
        try:
            return self._ask_once(question)
        except _MOVED_ON:
            return self._ask_once(question)

    def _ask_once(self, question: Callable[[Any], T]) -> T:
        try:
            if time.monotonic() >= self._review_at:
                self._find()
            return question(self._client(self._address))
        except BaseException as error:
            self._review_at = 0.0
            # An open connection may lead to a server that the address no longer names, and an
            # interrupt may have kept one from its pool. Closed ones reconnect by themselves.
            if not isinstance(error, exceptions.ConnectionError):
                self._clients = {}
            raise

    def _find(self) -> None:
        """Try the last primary, the URL, the replicas, and whichever server those point to."""
        addresses = list(dict.fromkeys([self._address, None, *self._replicas]))
        problems: list[Exception] = []
        for address in addresses:
            try:
                elsewhere = self._visit(address)
            except (exceptions.RedisError, OSError) as error:
                problems.append(error)
                continue
            if elsewhere is None:
                self._address, self._review_at = address, time.monotonic() + _REVIEW_SECONDS
                return
            self._clients.pop(address, None)
            if elsewhere not in addresses:
                addresses.append(elsewhere)
        raise problems[0] if problems else exceptions.ReadOnlyError()

    def _visit(self, address: Address) -> tuple[str, int] | None:
        """Where this server says that the primary is. If it is that itself, note its replicas."""
        client = self._client(address)
        try:
            client.exists(self._key)
        except exceptions.MovedError as moved:
            return moved.host, moved.port
        with suppress(exceptions.ResponseError):  # A hosted server may keep its role to itself.
            role, *details = client.role()
            if role == b"slave":
                return details[0].decode(), details[1]
            self._replicas = [(host.decode(), int(port)) for host, port, _ in details[1]]
        return None

    def _client(self, address: Address) -> Any:
        clients = self._clients
        return clients.get(address) or clients.setdefault(address, self._new_client(address))

    def _new_client(self, address: Address) -> Any:
        options = {
            "max_connections": _CONNECTIONS,
            "timeout": TIMEOUT_SECONDS,
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            # An idle connection may have been dropped.
            "retry": Retry(NoBackoff(), 1, (exceptions.ConnectionError,)),
            **redis.connection.parse_url(self._url),  # type: ignore[no-untyped-call]
        }
        kind = options.pop("connection_class", redis.Connection)
        if address is not None:
            options["host"], options["port"] = address
            if options.pop("path", None):
                kind = redis.Connection
        options["connection_class"] = connect_in_time(kind)
        pool = redis.BlockingConnectionPool(**options)  # type: ignore[no-untyped-call]
        return redis.Redis.from_pool(pool)
