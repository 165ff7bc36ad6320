"""The ledger in a database: a file that the processes of a host share, or a fleet's server."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from agentguard.db.protocol import ERRORS, Connection, Unconfirmed, Unreachable
from agentguard.db.sqlite import damaged, is_damage, is_locked
from agentguard.db.urls import SQLITE, open_database
from agentguard.ledger import rules, shortcut
from agentguard.ledger.protocol import TIMEOUT_SECONDS, Account, Balance, Entry, LedgerDown, Receipt
from agentguard.ledger.tables import SCHEMA, SERVER_SCHEMA, Tables
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError

if TYPE_CHECKING:
    from agentguard.db.postgres import PostgresDatabase

T = TypeVar("T")

_SETTINGS = "AGENTGUARD_LEDGER or AGENTGUARD_STORE"


class SqlLedger:
    def __init__(self, url: str, shown: str, clock: Callable[[], float] | None = None) -> None:
        """`shown` is the URL without its secrets. The clock is the database's, by default."""
        self._is_local = url.startswith(SQLITE)
        schema = SCHEMA if self._is_local else SERVER_SCHEMA
        self._database = open_database(url, schema, timeout=TIMEOUT_SECONDS, setting=_SETTINGS)
        self._reader = open_database(url, schema, setting=_SETTINGS)
        """For listing every account, which takes longer and holds up no agent."""
        self._shown = shown.removeprefix(SQLITE)
        self._clock = clock

    def post(self, entries: Sequence[Entry], *, check: bool = False) -> Receipt:
        if not self._is_local:
            server = cast("PostgresDatabase", self._database)
            now = self._clock() if self._clock else None
            if receipt := self._use_database(lambda: shortcut.post(server, entries, check, now)):
                return receipt
        return self._change(
            {entry.account for entry in entries},
            [entry.share for entry in entries],
            lambda tables: rules.post(tables, entries, check, tables.now),
            # A reservation that a crash loses is written again, when it is renewed or settled.
            durable=not check,
        )

    def balances(self, account: Account | None = None) -> list[Balance]:
        database = self._database if account else self._reader
        try:
            if not database.exists():
                return []
            with database.read() as connection:
                tables = self._load(connection, None if account is None else [account], ())
                return rules.balances(tables, tables.accounts, tables.now)
        except ERRORS as error:
            raise self._down(error) from None

    def reset(self, account: Account) -> None:
        self._change([account], (), lambda tables: rules.reset(tables, account, tables.now))

    def _change(
        self,
        accounts: Collection[Account],
        shares: Sequence[str],
        rule: Callable[[Tables], T],
        *,
        durable: bool = True,
    ) -> T:
        def write() -> T:
            with self._database.write() as connection:
                if not (durable or self._is_local):
                    connection.send("SET LOCAL synchronous_commit = off")
                connection.lock(*map(repr, accounts))
                tables = self._load(connection, accounts, shares)
                result = rule(tables)
                tables.store()
                return result

        return self._use_database(write)

    def _use_database(self, work: Callable[[], T]) -> T:
        # Not a context manager: one that Ctrl-C left unfinished would abandon a later write.
        try:
            return work()
        except ERRORS as error:
            raise self._down(error) from None
        except BaseException:
            self._database.abandon()
            raise

    def _load(
        self, connection: Connection, accounts: Collection[Account] | None, shares: Sequence[str]
    ) -> Tables:
        tables = Tables(connection, is_local=self._is_local)
        tables.load(accounts, shares)
        if self._clock:
            tables.now = self._clock()
        return tables

    def _down(self, error: Exception) -> LedgerDown:
        if is_damage(error):
            error = damaged(Path(self._shown), error)
        why = str(error).rstrip(".") if isinstance(error, UserError) else faults.describe(error)
        stalled = isinstance(error, Unreachable | Unconfirmed) or is_locked(error)
        return LedgerDown(f"the ledger {self._shown} cannot be used ({why})", stalled=stalled)
