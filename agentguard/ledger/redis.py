"""The ledger in Redis. Each operation is one Lua call, on the server's clock."""

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

import orjson

from agentguard.ledger.protocol import (
    LEASE_SECONDS,
    Account,
    Balance,
    Entry,
    LedgerDown,
    Receipt,
    Summary,
)
from agentguard.ledger.windows import is_lasting, seconds_in
from agentguard.runtime.errors import SettingsError
from agentguard.runtime.extras import needs_extra

with needs_extra("redis"):
    from redis import exceptions

    from agentguard.ledger.redis_primary import Primary, UnknownPrimary

T = TypeVar("T")

# One hash tag puts every key in one slot of a cluster, as reserving all or nothing requires.
_PREFIX = "{agentguard}:1:"
_NONE = -1
_AT_ONCE = 100

# In order, as some are kinds of others. The server's own words may quote what we sent it.
_REASONS: dict[type[Exception], str] = {
    exceptions.AuthenticationError: "the user name or password was refused",
    exceptions.NoPermissionError: "this user may not run its scripts",
    UnknownPrimary: "its Sentinel watches no primary of that name",
    exceptions.ReadOnlyError: "it is a read-only replica",
    exceptions.OutOfMemoryError: "it is out of memory",
    exceptions.BusyLoadingError: "it is starting",
    exceptions.TimeoutError: "it did not answer in time",
    TimeoutError: "it did not answer in time",
    exceptions.ConnectionError: "it cannot be reached",
}
_NEED_A_PERSON = exceptions.AuthenticationError, exceptions.NoPermissionError, UnknownPrimary


class _Script(NamedTuple):
    source: str
    sha: str

    def run(self, client: Any, keys: Sequence[str], values: Sequence[bytes | int]) -> Any:
        try:
            return client.evalsha(self.sha, len(keys), *keys, *values)
        except exceptions.NoScriptError:
            return client.eval(self.source, len(keys), *keys, *values)


def _script(name: str) -> _Script:
    folder = files("agentguard.ledger")
    source = "".join((folder / each).read_text(encoding="utf-8") for each in ("pages.lua", name))
    return _Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


_POST, _BALANCE = _script("post.lua"), _script("balance.lua")


class RedisLedger:
    def __init__(self, url: str, shown: str) -> None:
        """`shown` is the URL without its secrets."""
        self._shown = shown
        try:
            self._primary = Primary(url, _PREFIX)
        except (TypeError, ValueError, exceptions.RedisError):
            raise SettingsError(
                f"The ledger {shown} has an option that redis-py does not accept."
            ) from None

    def post(self, entries: Sequence[Entry], *, check: bool = False) -> Receipt:
        keys = [key for entry in entries for key in _keys(entry.account)]
        values = LEASE_SECONDS, int(check), orjson.dumps(list(map(_row, entries)))
        restored, refused, *pages = self._ask(lambda client: _POST.run(client, keys, values))
        short = None
        if refused:
            position, window, spent, reserved = refused
            entry = entries[position - 1]
            nanos, _, declared = entry.limit
            short = Balance(entry.account, window, spent, reserved, nanos, declared)
        return Receipt([(Summary(*page), spent) for *page, spent in pages], short, bool(restored))

    def balances(self, account: Account | None = None) -> list[Balance]:
        accounts = [account] if account else list(self._ask(_all_accounts))
        some = (accounts[at : at + _AT_ONCE] for at in range(0, len(accounts), _AT_ONCE))
        return [balance for each in some for balance in self._balances(each, reset=False)]

    def reset(self, account: Account) -> None:
        self._balances([account], reset=True)

    def _balances(self, accounts: Sequence[Account], *, reset: bool) -> list[Balance]:
        keys = [key for account in accounts for key in _keys(account)]
        values = LEASE_SECONDS, int(reset), *map(_seconds, accounts)
        rows = self._ask(lambda client: _BALANCE.run(client, keys, values))
        found = (Balance(each, *row) for each, row in zip(accounts, rows, strict=True) if row)
        return [each._replace(declared=None) if each.declared == _NONE else each for each in found]

    def _ask(self, question: Callable[[Any], T]) -> T:
        try:
            return self._primary.ask(question)
        except (exceptions.RedisError, OSError) as error:
            reasons = (why for kind, why in _REASONS.items() if isinstance(error, kind))
            why = next(reasons, type(error).__name__)
            raise LedgerDown(
                f"the ledger {self._shown} cannot be used ({why})",
                stalled=not isinstance(error, _NEED_A_PERSON),
            ) from None


@lru_cache(4096)
def _keys(account: Account) -> tuple[str, ...]:
    base = _PREFIX + ":".join(quote(str(part), safe="") for part in account)
    return f"{base}:even", f"{base}:even-holds", f"{base}:odd", f"{base}:odd-holds"


def _all_accounts(client: Any) -> set[Account]:
    keys = client.scan_iter(match=f"{_PREFIX}*", count=1000)
    parts = (key.decode().removeprefix(_PREFIX).split(":")[:-1] for key in keys)
    return {Account(*map(unquote, each)) for each in parts}


def _seconds(account: Account) -> int:
    return seconds_in(account.per) * (-1 if is_lasting(account.per) else 1)


def _row(entry: Entry) -> tuple[object, ...]:
    """As `read_entry` in post.lua takes it."""
    account, share, version, window, spent, held, limit, spare, opening, confirmed, heard = entry
    declared = _NONE if limit.declared is None else limit.declared
    return (
        *(share, _seconds(account), version, window, spent, held, spare),
        *(limit.nanos, limit.enforced, declared, opening, confirmed, *heard),
    )
