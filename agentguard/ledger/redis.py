"""The ledger of a fleet. Each operation is one Lua call, on the server's clock."""

import hashlib
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import lru_cache
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote, unquote

from agentguard.ledger.protocol import LEASE_SECONDS, Account, Balance, Entry, LedgerDown, Receipt
from agentguard.ledger.windows import SECONDS, Period
from agentguard.runtime.errors import SettingsError
from agentguard.runtime.extras import needs_extra

with needs_extra("redis"):
    import redis
    from redis import exceptions
    from redis.backoff import NoBackoff
    from redis.retry import Retry

T = TypeVar("T")

_TIMEOUT_SECONDS = 0.45  # To connect, and again for a reply.

# One hash tag puts every key in one slot of a cluster, as reserving all or nothing requires.
_PREFIX = "{agentguard}:1:"

# In order, as some are kinds of others. The server's own words may quote what we sent it.
_REASONS: dict[type[Exception], str] = {
    exceptions.AuthenticationError: "the user name or password was refused",
    exceptions.NoPermissionError: "this user may not run its scripts",
    exceptions.ReadOnlyError: "it is a read-only replica",
    exceptions.OutOfMemoryError: "it is out of memory",
    exceptions.BusyLoadingError: "it is starting",
    exceptions.TimeoutError: "it did not answer in time",
    exceptions.ConnectionError: "it cannot be reached",
}


class _Script(NamedTuple):
    source: str
    sha: str


def _script(name: str) -> _Script:
    folder = files("agentguard.ledger")
    source = "".join((folder / each).read_text(encoding="utf-8") for each in ("pages.lua", name))
    return _Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


_POST, _BALANCE = _script("post.lua"), _script("balance.lua")


@lru_cache(4096)
def _keys(account: Account) -> tuple[str, ...]:
    base = _PREFIX + ":".join(quote(str(part), safe="") for part in account)
    return f"{base}:even", f"{base}:even-holds", f"{base}:odd", f"{base}:odd-holds"


def _account(key: bytes) -> Account:
    name, per, by, label, _ = map(unquote, key.decode().removeprefix(_PREFIX).split(":"))
    return Account(name, cast(Period, per), by, label)


def _seconds(account: Account) -> int:
    assert account.per is not None
    return SECONDS[account.per]


class _ConnectsInTime:
    """redis-py's timeouts leave out the look-up of the host's name, which can hang."""

    def _connect(self) -> socket.socket:
        connect = super()._connect  # type: ignore[misc]
        made: Future[socket.socket] = Future()

        def attempt() -> None:
            try:
                made.set_result(connect())
            except Exception as error:
                made.set_exception(error)

        try:
            threading.Thread(target=attempt, name="agentguard-connect", daemon=True).start()
        except RuntimeError:  # At interpreter exit.
            attempt()
        return made.result(2 * _TIMEOUT_SECONDS)


class RedisLedger:
    def __init__(self, url: str, shown: str) -> None:
        """`shown` is the URL without its secrets."""
        self._shown = shown
        self._url = url
        self._options: dict[str, Any] = {
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
            "max_connections": 10_000,
            # An idle connection may have been dropped. Sending an entry twice is harmless.
            "retry": Retry(NoBackoff(), 1, (exceptions.ConnectionError,)),
        }
        try:
            self._client: Any = redis.Redis.from_url(url, **self._options)
            pool = self._client.connection_pool
            pool.connection_class = type("Connection", (_ConnectsInTime, pool.connection_class), {})
            pool.make_connection()  # Finds unknown options; opens nothing.
        except (TypeError, ValueError, redis.RedisError):
            raise SettingsError(
                f"The ledger {shown} has an option that redis-py does not accept."
            ) from None

    def post(
        self, entries: Sequence[Entry], *, check: bool = False, opening: bool = False
    ) -> Receipt:
        keys: list[str] = []
        arguments: list[str | int] = [LEASE_SECONDS, int(check), int(opening)]
        for account, share, *numbers in entries:
            keys += _keys(account)
            arguments += share, _seconds(account), *map(int, numbers)
        forgot, refused, *figures = self._run(_POST, keys, arguments)
        if refused:
            entry = entries[refused - 1]
            window, spent, reserved = figures
            short = Balance(entry.account, window, spent, reserved, entry.limit)
            return Receipt((), short, bool(forgot))
        return Receipt(list(zip(figures[::2], figures[1::2], strict=True)), None, bool(forgot))

    def balances(self, account: Account | None = None) -> list[Balance]:
        accounts = {account} if account else self._attempt(self._accounts)
        found = {each: self._balance(each, reset=False) for each in accounts}
        return [Balance(each, *figures) for each, figures in found.items() if figures]

    def reset(self, account: Account) -> None:
        self._balance(account, reset=True)

    def _accounts(self) -> set[Account]:
        self._client.exists(_PREFIX)  # In a cluster, this finds the node that has the keys.
        return set(map(_account, self._client.scan_iter(match=f"{_PREFIX}*", count=1000)))

    def _balance(self, account: Account, *, reset: bool) -> list[int]:
        return self._run(_BALANCE, _keys(account), [LEASE_SECONDS, _seconds(account), int(reset)])

    def _run(self, script: _Script, keys: Sequence[str], values: Sequence[str | int]) -> list[int]:
        def call() -> Any:
            try:
                return self._client.evalsha(script.sha, len(keys), *keys, *values)
            except exceptions.NoScriptError:
                return self._client.eval(script.source, len(keys), *keys, *values)

        return cast(list[int], self._attempt(call))

    def _attempt(self, call: Callable[[], T]) -> T:
        try:
            try:
                return call()
            except exceptions.MovedError:  # The URL names one node of a cluster.
                self._client = redis.RedisCluster.from_url(self._url, **self._options)
                return call()
        except (redis.RedisError, exceptions.RedisClusterException, OSError) as error:
            reasons = (why for kind, why in _REASONS.items() if isinstance(error, kind))
            why = next(reasons, type(error).__name__)
            raise LedgerDown(f"the ledger {self._shown} cannot be used ({why})") from None
