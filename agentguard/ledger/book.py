"""A process's side of a ledger: its shares, and what it could not yet write."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field

from agentguard.ledger.protocol import Account, Balance, Entry, Ledger, LedgerDown
from agentguard.ledger.urls import open_ledger
from agentguard.ledger.windows import window_at
from agentguard.runtime import faults
from agentguard.runtime.pump import Pump

PROBE_SECONDS = 0.25
_MAX_ACCOUNTS = 10_000

Limits = Mapping[Account, tuple[int, bool]]
"""Each account's amount, and whether it is enforced."""


@dataclass(slots=True, eq=False)
class Share:
    entry: Entry
    """Replaced whole, so that the probe's thread never sees half a change."""
    tally: "Tally"


@dataclass(slots=True, eq=False)
class Tally:
    """What this process knows of one account."""

    shares: list[Share] = field(default_factory=list)
    idle: list[Share] = field(default_factory=list)
    used: int = 0
    """By everyone, when the ledger last answered."""


class Book:
    """While the ledger is down, nothing waits for it: a background probe catches up."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._probe = Pump(
            "agentguard-ledger", self._catch_up, delay=PROBE_SECONDS, reset=self._start_afresh
        )
        self._start_afresh()

    def _start_afresh(self) -> None:
        # After a fork too: the shares are the parent's, and so is the duty to write them.
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._tallies: OrderedDict[Account, Tally] = OrderedDict()
        self._unwritten: dict[Share, None] = {}
        self.outage: str | None = None

    def tally(self, account: Account) -> Tally:
        tally = self._tallies.get(account)
        if tally is None:
            with self._lock:
                if len(self._tallies) >= _MAX_ACCOUNTS:
                    self._tallies.popitem(last=False)  # The ledger keeps what its shares spent.
                tally = self._tallies.setdefault(account, Tally())
        return tally

    def take(self, limits: Limits) -> "Claim":
        """An empty claim on these accounts, which must be closed."""
        shares = []
        for account in limits:
            tally = self.tally(account)
            try:
                share = tally.idle.pop()
            except IndexError:
                share = Share(Entry(account, os.urandom(8).hex(), 0, 0, 0, 0, 0, False), tally)
                tally.shares.append(share)
            shares.append(share)
        return Claim(self, shares, limits)

    def write_later(self, shares: list[Share]) -> None:
        with self._lock:
            self._unwritten.update(dict.fromkeys(shares))
        self._probe.wake()

    def failed(self, error: LedgerDown) -> None:
        self.outage = str(error)
        faults.lost("ledger_down", f"{error}. Spend is written when it is back.")

    def rewrite_all(self) -> None:
        with self._lock:
            shares = [share for tally in self._tallies.values() for share in tally.shares]
        self.write_later([share for share in shares if share.entry.version])

    def _catch_up(self) -> None:
        while self._unwritten:
            with self._lock:
                share = next(iter(self._unwritten))
                del self._unwritten[share]
            try:
                self.ledger.post([share.entry])
            except LedgerDown as error:
                self.outage = str(error)
                self.write_later([share])
                return
        self.outage = None

    def flush(self, timeout: float | None) -> bool:
        """Try now to write what is left, and say whether all is written."""
        return self._probe.flush(timeout) and not self._unwritten


class Claim:
    """One call's reservation in one ledger."""

    __slots__ = ("_book", "_limits", "_opened", "_pid", "_shares")

    def __init__(self, book: Book, shares: list[Share], limits: Limits) -> None:
        self._book = book
        self._shares = shares
        self._limits = limits
        self._pid = book._pid
        self._opened = False

    def hold(self, nanos: int) -> Balance | None:
        """Hold `nanos` in all, or return the balance that has no room. Raises `LedgerDown`."""
        book, shares = self._book, self._shares
        if self._pid != book._pid:
            return None
        if book.outage is not None:
            raise LedgerDown(book.outage)
        entries = []
        for share in shares:
            account, name, version, window, spent, _, _, _ = share.entry
            limit, enforced = self._limits[account]
            entries.append(Entry(account, name, version + 1, window, spent, nanos, limit, enforced))
        try:
            standings, short, forgot = book.ledger.post(
                entries, check=True, opening=not self._opened
            )
        except BaseException as error:
            self._open_unheard()  # It may have been written, so closing must write too.
            if isinstance(error, LedgerDown):
                book.failed(error)
                book.write_later(shares)
            raise
        if short is None:
            self._opened = True
            for share, entry, (window, used) in zip(shares, entries, standings, strict=True):
                moved = window != entry.window
                share.entry = entry._replace(window=window, spent=0) if moved else entry
                share.tally.used = used
        if forgot:
            book.rewrite_all()
        return short

    def _open_unheard(self) -> None:
        """Put the call in the present window by our own clock, as the ledger has not said."""
        for share in self._shares:
            entry = share.entry
            limit, enforced = self._limits[entry.account]
            entry = entry._replace(version=entry.version + 2, limit=limit, enforced=enforced)
            present = window_at(entry.account.per, time.time())
            if not self._opened and present > entry.window:
                entry = entry._replace(window=present, spent=0)
            share.entry = entry
        self._opened = True

    def close(self, nanos: int) -> None:
        """Charge `nanos` in place of what was held. If the ledger is down, that is done later."""
        book, shares = self._book, self._shares
        if self._pid != book._pid:
            return
        if nanos and not self._opened:
            self._open_unheard()
        if self._opened:
            entries = []
            for share in shares:
                account, name, version, window, spent, _, limit, enforced = share.entry
                entry = Entry(account, name, version + 1, window, spent + nanos, 0, limit, enforced)
                share.entry = entry
                entries.append(entry)
            self._write(entries)
        for share in shares:
            share.tally.idle.append(share)

    def _write(self, entries: list[Entry]) -> None:
        book, written = self._book, False
        try:
            if book.outage is None:
                standings = book.ledger.post(entries).standings
                written = True
                for share, (_, used) in zip(self._shares, standings, strict=True):
                    share.tally.used = used
        except LedgerDown as error:
            book.failed(error)
        finally:
            if not written:
                book.write_later(self._shares)


_books: dict[str, Book] = {}


def book_for(url: str) -> Book:
    """The process's one book for a located URL."""
    return _books.get(url) or _books.setdefault(url, Book(open_ledger(url)))
