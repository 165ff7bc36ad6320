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
from agentguard.ledger.sentinels import Sentinels, is_sentinel

T = TypeVar("T")

Address = tuple[str, int] | None
"""A host and a port, or None for those in the URL."""

_CONNECTIONS = 16
_REVIEW_SECONDS = 30.0  # Replicas come and go.
_MOVED_ON = exceptions.MovedError, exceptions.ReadOnlyError


class UnknownPrimary(exceptions.RedisError):
    """A Sentinel watches none of that name."""


class Primary:
    def __init__(self, url: str, key: str) -> None:
        """`key` is any key of the ledger's slot."""
        self._sentinels = Sentinels.of(url) if is_sentinel(url) else None
        self._url = self._sentinels.server_url if self._sentinels else url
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
        problems: list[Exception] = []
        known = [self._address, None, *self._replicas]
        if self._sentinels:  # Their word comes first: a primary that is cut off does not know it.
            known = [*filter(None, [self._ask_sentinels(self._sentinels, problems), *known])]
        addresses = list(dict.fromkeys(known))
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

    def _ask_sentinels(self, sentinels: Sentinels, problems: list[Exception]) -> Address:
        """Where the first that knows says the primary is. That one is asked first next time."""
        for address in list(sentinels.addresses):
            try:
                host, port = self._ask_sentinel(address, sentinels.name)
            except (exceptions.RedisError, OSError) as error:
                problems.append(error)
                continue
            sentinels.addresses[:] = dict.fromkeys([address, *sentinels.addresses])
            return host.decode(), int(port)
        return None

    def _ask_sentinel(self, address: Address, name: str) -> Any:
        """A Sentinel may have no password, or the same as the server."""
        question = "SENTINEL", "GET-MASTER-ADDR-BY-NAME", name
        try:
            with self._new_client(address, db=0, username=None, password=None) as client:
                answer = client.execute_command(*question)
        except exceptions.AuthenticationError:
            with self._new_client(address, db=0) as client:
                answer = client.execute_command(*question)
        if not answer:
            raise UnknownPrimary
        return answer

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
            if details[1]:  # Its last replica may have left because it was promoted.
                self._replicas = [(host.decode(), int(port)) for host, port, _ in details[1]]
        return None

    def _client(self, address: Address) -> Any:
        clients = self._clients
        return clients.get(address) or clients.setdefault(address, self._new_client(address))

    def _new_client(self, address: Address, **changes: object) -> Any:
        options = {
            "max_connections": _CONNECTIONS,
            "timeout": TIMEOUT_SECONDS,
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            # An idle connection may have been dropped.
            "retry": Retry(NoBackoff(), 1, (exceptions.ConnectionError,)),
            **redis.connection.parse_url(self._url),  # type: ignore[no-untyped-call]
            **changes,
        }
        kind = options.pop("connection_class", redis.Connection)
        if address is not None:
            options["host"], options["port"] = address
            if options.pop("path", None):
                kind = redis.Connection
        options["connection_class"] = connect_in_time(kind)
        pool = redis.BlockingConnectionPool(**options)  # type: ignore[no-untyped-call]
        return redis.Redis.from_pool(pool)
