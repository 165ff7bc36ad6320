"""The ledger in a database. By default that is a file, which the processes of a host share."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from agentguard.db.protocol import Connection, Database, upsert
from agentguard.db.sqlite import NoTurn, SqliteDatabase
from agentguard.ledger import rules
from agentguard.ledger.protocol import LEASE_SECONDS, Account, Balance, Entry, LedgerDown, Receipt
from agentguard.ledger.windows import SECONDS, window_at
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError

T = TypeVar("T")

_LOCKED_SECONDS = 0.4
_BUSY_SECONDS = 10.0
_PRUNED_AT_ONCE = 20

_MIGRATIONS = [
    """
    CREATE TABLE pages (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL,
        per TEXT NOT NULL,
        by_label TEXT NOT NULL,
        label TEXT NOT NULL,
        window INTEGER NOT NULL,
        used INTEGER NOT NULL,
        amount INTEGER NOT NULL,
        keep_until REAL NOT NULL,
        UNIQUE (name, per, by_label, label, window)
    );
    CREATE INDEX pages_by_age ON pages (keep_until);
    CREATE TABLE shares (
        page INTEGER NOT NULL REFERENCES pages ON DELETE CASCADE,
        share TEXT NOT NULL,
        version INTEGER NOT NULL,
        amount INTEGER NOT NULL,
        held INTEGER NOT NULL,
        since REAL NOT NULL,
        pid INTEGER NOT NULL,
        PRIMARY KEY (page, share)
    ) WITHOUT ROWID;
    """
]
_PAGE = 'name = ? AND per = ? AND by_label = ? AND label = ? AND "window" = ?'
_PUT_SHARE = upsert("shares", "page share", "version amount held since pid")
_ERRORS = (sqlite3.Error, OSError, UserError)


def _is_alive(pid: int) -> bool:
    """A wrong answer moves no money: it only decides whether others wait for a reservation."""
    if os.name != "posix":
        return True
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


class _Rows:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.execute = connection.execute
        self._page_ids: dict[Account, int] = {}

    def find(self, account: Account, window: int, share: str) -> tuple[int, int, int]:
        row = self.execute(
            "SELECT id, used, coalesce(version, 0), coalesce(shares.amount, 0) FROM pages "
            f"LEFT JOIN shares ON page = id AND share = ? WHERE {_PAGE}",
            (share, *account, window),
        ).fetchone()
        if row is None:
            return 0, 0, 0
        self._page_ids[account] = row[0]
        return row[1], row[2], row[3]

    def reserved(self, account: Account, window: int, now: float) -> int:
        holders = self.execute(
            "SELECT pid, sum(held) FROM pages JOIN shares ON page = id "
            f"WHERE {_PAGE} AND held > 0 AND since > ? GROUP BY pid",
            (*account, window, now - LEASE_SECONDS),
        )
        return sum(held for pid, held in holders if _is_alive(pid))

    def put(self, entry: Entry, window: int, amount: int, used: int, now: float) -> None:
        page = self._page_ids.get(entry.account) or self._new_page(entry.account, window, now)
        self.execute(
            "UPDATE pages SET used = ?, amount = ? WHERE id = ?", (used, entry.limit, page)
        )
        share = page, entry.share, entry.version, amount, entry.held, now, os.getpid()
        self._connection.insert(_PUT_SHARE, [share])

    def _new_page(self, account: Account, window: int, now: float) -> int:
        assert account.per is not None
        self.execute(
            "DELETE FROM pages WHERE id IN (SELECT id FROM pages WHERE keep_until < ? LIMIT ?)",
            (now, _PRUNED_AT_ONCE),
        )
        (page,) = self._connection.new_keys("pages", "id", 1)
        row = page, *account, window, 0, 0, now + 3 * SECONDS[account.per]
        self._connection.insert("INSERT INTO pages VALUES {}", [row])
        return page

    def balances(self, account: Account | None, now: float) -> list[Balance]:
        query = 'SELECT name, per, by_label, label, "window", used, amount FROM pages'
        if account is None:
            pages = self.execute(query)
        else:
            pages = self.execute(f"{query} WHERE {_PAGE}", (*account, window_at(account.per, now)))
        return [
            rules.balance(self, Account(name, per, by, label), window, used, limit, now)
            for name, per, by, label, window, used, limit in pages.fetchall()
            if window == window_at(per, now)
        ]


class SqlLedger:
    def __init__(self, database: Database, shown: str, clock: Callable[[], float]) -> None:
        self._database = database
        self._shown = shown
        self._clock = clock

    def post(
        self, entries: Sequence[Entry], *, check: bool = False, opening: bool = False
    ) -> Receipt:
        return self._write(lambda rows: rules.post(rows, entries, check, opening, self._clock()))

    def balances(self, account: Account | None = None) -> list[Balance]:
        try:
            with self._database.read() as connection:
                return _Rows(connection).balances(account, self._clock())
        except _ERRORS as error:
            raise self._down(error) from None

    def reset(self, account: Account) -> None:
        def forgive(rows: _Rows) -> None:
            for found in rows.balances(account, self._clock()):
                values = found.reserved, *account, found.window
                rows.execute(f"UPDATE pages SET used = ? WHERE {_PAGE}", values)

        self._write(forgive)

    def _write(self, work: Callable[[_Rows], T]) -> T:
        try:
            with self._database.write() as connection:
                return work(_Rows(connection))
        except _ERRORS as error:
            raise self._down(error) from None

    def _down(self, error: Exception) -> LedgerDown:
        why = str(error).rstrip(".") if isinstance(error, UserError) else faults.describe(error)
        return LedgerDown(f"the ledger {self._shown} cannot be used ({why})")


class SqliteLedger(SqlLedger):
    _database: SqliteDatabase

    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        super().__init__(
            SqliteDatabase(path, _MIGRATIONS, timeout=_LOCKED_SECONDS), str(path), clock
        )

    def _write(self, work: Callable[[_Rows], T]) -> T:
        """On a loaded host, a writer can stall in its turn. That is a queue, not an outage.

        One that fails in its turn touches the lock file, so that the queue does not try in turn.
        """
        give_up, began = time.monotonic() + _BUSY_SECONDS, time.time()
        while True:
            try:
                with self._database.write() as connection:
                    return work(_Rows(connection))
            except NoTurn as error:
                if self._failed_since(began) or time.monotonic() > give_up:
                    raise self._down(error) from None
            except _ERRORS as error:
                with suppress(OSError):
                    os.utime(self._database.lock_path)
                raise self._down(error) from None

    def _failed_since(self, moment: float) -> bool:
        try:
            return self._database.lock_path.stat().st_mtime > moment
        except OSError:
            return True
