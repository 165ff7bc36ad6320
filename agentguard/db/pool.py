"""The connections of this process to a PostgreSQL server.

psycopg's own pool runs threads that a fork leaves behind, and reports a wrong password as a
timeout.
"""

import atexit
import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.types.numeric import IntLoader

from agentguard.db._internals import TimedConnection
from agentguard.db.connecting import unattended
from agentguard.runtime.state import after_fork

MAX_CONNECTIONS = 8
_IDLE_SECONDS = 60.0  # A firewall forgets a quiet connection without telling either end.


class Pool:
    """A connection keeps no state between transactions, so PgBouncer may stand in between."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._idle: list[TimedConnection] = []
        self._room = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self._lent = threading.local()

    @contextmanager
    def borrow(self, timeout: float) -> Iterator[TimedConnection]:
        room, idle = self._room, self._idle
        if not room.acquire(timeout=timeout):
            raise psycopg.OperationalError(f"all {MAX_CONNECTIONS} connections are busy")
        connection = None
        try:
            connection = self._lent.connection = self._reuse() or self._connect_in_time(timeout)
            connection.seconds = timeout
            yield connection
        finally:
            self._lent.connection = None
            room.release()
            if connection and connection.pgconn.transaction_status == TransactionStatus.IDLE:
                _rest(connection, idle)
            elif connection:  # That rolls back, with no wait for a server that may be frozen.
                connection.close()

    def abandon(self) -> None:
        """An interrupt may have kept this thread's transaction open, and its place in the pool."""
        self._room = threading.BoundedSemaphore(MAX_CONNECTIONS)
        if connection := getattr(self._lent, "connection", None):
            connection.close()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _reuse(self) -> TimedConnection | None:
        """The one that was used last, so that the extra ones of a burst grow old and are closed."""
        with suppress(IndexError):
            while time.time() - self._idle[0].idle_since > _IDLE_SECONDS:
                self._idle.pop(0).close()
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            try:
                for _ in range(2):  # A server that hung up has left its reason, and then the end.
                    connection.pgconn.consume_input()
                return connection
            except psycopg.OperationalError:
                connection.close()

    def _connect_in_time(self, timeout: float) -> TimedConnection:
        """libpq's own limit is two seconds at least, and leaves out the look-up of the name."""

        def keep(late: Future[TimedConnection]) -> None:
            if late.exception() is None:  # A distant server may never be quicker than this.
                _rest(late.result(), self._idle)

        made = unattended(lambda: self._connect(timeout))
        try:
            return made.result(2 * timeout)
        except TimeoutError:
            made.add_done_callback(keep)
            raise psycopg.OperationalError(f"no connection within {2 * timeout:.1f} s") from None

    def _connect(self, timeout: float) -> TimedConnection:
        given = conninfo_to_dict(self._url)
        if "," in str(given.get("host")):  # After a failover, the first may be a standby.
            given.setdefault("target_session_attrs", "read-write")
        connection = TimedConnection.connect(
            make_conninfo("", **given),
            autocommit=True,
            prepare_threshold=None,
            client_encoding="utf8",
            fallback_application_name="agentguard",
            connect_timeout=math.ceil(min(timeout, 5)),
        )
        # PostgreSQL's sums of integers are `numeric`, where SQLite's are integers.
        connection.adapters.register_loader("numeric", IntLoader)
        return connection


def _rest(connection: TimedConnection, idle: list[TimedConnection]) -> None:
    connection.idle_since = time.time()  # This clock counts a suspension too.
    idle.append(connection)


_pools: dict[str, Pool] = {}
_inherited: list[TimedConnection] = []


def pool_for(url: str) -> Pool:
    return _pools.get(url) or _pools.setdefault(url, Pool(url))


def close_all() -> None:
    for pool in list(_pools.values()):
        pool.close()


def _leave_to_parent() -> None:
    for pool in _pools.values():
        _inherited.extend(pool._idle)  # Closing one would end the parent's session.
        pool._start_afresh()


after_fork(_leave_to_parent)
atexit.register(close_all)
