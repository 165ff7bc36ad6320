"""A process's side of a ledger: its shares, and what it could not yet write."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from agentguard.ledger.protocol import Account, Balance, Entry, Ledger, LedgerDown
from agentguard.ledger.urls import open_ledger
from agentguard.ledger.windows import window_at
from agentguard.runtime import faults
from agentguard.runtime.batch_worker import BatchWorker

PROBE_SECONDS = 0.25
_MAX_ACCOUNTS = 10_000

Limits = Mapping[Account, tuple[int, bool]]
"""Each account's amount, and whether it is enforced."""


def _blank(account: Account, window: int = 0) -> Entry:
    return Entry(account, os.urandom(8).hex(), 0, window, 0, 0, 0, False)


@dataclass(slots=True, eq=False)
class _Share:
    entry: Entry
    """Replaced whole, so that the probe's thread never sees half a change."""
    tally: "Tally"


@dataclass(slots=True, eq=False)
class Tally:
    """What this process knows of one account."""

    shares: list[_Share] = field(default_factory=list)
    idle: list[_Share] = field(default_factory=list)
    arrears: Entry | None = None
    """The share of the calls that the ledger never heard of."""
    used: int = 0
    """By everyone, when the ledger last answered."""

    @property
    def calls_in_flight(self) -> int:
        return len(self.shares) - len(self.idle)


class LedgerClient:
    """While the ledger is down, nothing waits for it: a background probe catches up."""

    def __init__(self, ledger: Ledger, clock: Callable[[], float] = time.time) -> None:
        self.ledger = ledger
        self._clock = clock
        self._probe = BatchWorker(
            "agentguard-ledger", self._catch_up, delay=PROBE_SECONDS, reset=self._start_afresh
        )
        self._start_afresh()

    def _start_afresh(self) -> None:
        # After a fork too: the shares are the parent's, and so is the duty to write them.
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._tallies: OrderedDict[Account, Tally] = OrderedDict()
        self._unwritten: OrderedDict[tuple[str, int, bool], Entry] = OrderedDict()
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
                share = _Share(_blank(account), tally)
                tally.shares.append(share)
            shares.append(share)
        return Claim(self, shares, limits)

    def flush(self, timeout: float | None) -> bool:
        """Try now to write what is left, and say whether all is written."""
        return self._probe.flush(timeout) and not self._unwritten

    def _write_later(self, entries: Iterable[Entry], *, opening: bool = False) -> None:
        with self._lock:
            for entry in entries:
                key = entry.share, entry.window, opening
                if entry.version >= self._unwritten.get(key, entry).version:
                    self._unwritten[key] = entry
        self._probe.wake()

    def _note(self, error: BaseException) -> None:
        if isinstance(error, LedgerDown):
            self.outage = str(error)
            faults.lost("ledger_down", f"{error}. Spend is written when it is back.")

    def _owe(self, limits: Limits, nanos: int) -> None:
        """Charge a call in the present window by our own clock, as the ledger has not said."""
        with self._lock:
            for account, (limit, _) in limits.items():
                tally, window = self.tally(account), window_at(account.per, self._clock())
                owed = tally.arrears
                if owed is None or owed.window != window:
                    owed = _blank(account, window)
                tally.arrears = owed._replace(
                    version=owed.version + 1, spent=owed.spent + nanos, limit=limit
                )
                self._write_later([tally.arrears])

    def _rewrite_all(self) -> None:
        """Give a ledger that has lost its data all that this process has spent."""
        with self._lock:
            for tally in self._tallies.values():
                entries = [tally.arrears, *(share.entry for share in tally.shares)]
                self._write_later(each for each in entries if each and each.spent + each.held)

    def _catch_up(self) -> None:
        rewritten = False
        while self._unwritten:
            with self._lock:
                (_, _, opening), entry = self._unwritten.popitem(last=False)
            try:
                forgot = self.ledger.post([entry], opening=opening).forgot
            except LedgerDown as error:
                self.outage = str(error)
                self._write_later([entry], opening=opening)
                return
            if (forgot or self.outage) and not rewritten:
                rewritten = True
                self._rewrite_all()
        self.outage = None


class Claim:
    """One call's reservation in one ledger. In a forked child it does nothing."""

    __slots__ = ("_client", "_limits", "_opened", "_pid", "_shares")

    def __init__(self, client: LedgerClient, shares: list[_Share], limits: Limits) -> None:
        self._client = client
        self._shares = shares
        self._limits = limits
        self._pid = client._pid
        self._opened = False

    def hold(self, nanos: int, *, check: bool = True) -> Balance | None:
        """Hold `nanos` in all, or return the balance that has no room. Raises `LedgerDown`."""
        client, shares, opening = self._client, self._shares, not self._opened
        if self._pid != client._pid:
            return None
        if (outage := client.outage) is not None:
            client._probe.wake()
            raise LedgerDown(outage)
        entries = []
        for share in shares:
            account, name, version, window, spent, _, _, _ = share.entry
            limit, enforced = self._limits[account]
            entries.append(Entry(account, name, version + 1, window, spent, nanos, limit, enforced))
        try:
            balances, short, forgot = client.ledger.post(entries, check=check, opening=opening)
        except BaseException as error:
            # It may have been written, or may yet be, so a later version must take it back.
            for share, entry in zip(shares, entries, strict=True):
                share.entry = entry._replace(version=entry.version + 1, held=share.entry.held)
            client._note(error)
            client._write_later([share.entry for share in shares], opening=opening)
            raise
        if short is None:
            self._opened = True
            for share, entry, (window, used) in zip(shares, entries, balances, strict=True):
                moved = window != entry.window
                share.entry = entry._replace(window=window, spent=0) if moved else entry
                share.tally.used = used
        if forgot:
            client._rewrite_all()
        return short

    def close(self, nanos: int) -> None:
        """Charge `nanos` in place of what was held. If the ledger is down, that is done later."""
        if self._pid != self._client._pid:
            return
        if nanos and not self._opened:
            try:
                self.hold(nanos, check=False)
            except LedgerDown:
                self._client._owe(self._limits, nanos)
        if self._opened:
            self._charge(nanos)
        for share in self._shares:
            share.tally.idle.append(share)

    def _charge(self, nanos: int) -> None:
        client, entries = self._client, []
        for share in self._shares:
            account, name, version, window, spent, _, limit, enforced = share.entry
            share.entry = Entry(
                account, name, version + 1, window, spent + nanos, 0, limit, enforced
            )
            entries.append(share.entry)
        if client.outage is not None:
            client._write_later(entries)
            return
        try:
            balances, _, forgot = client.ledger.post(entries)
        except BaseException as error:
            client._note(error)
            client._write_later(entries)
            if isinstance(error, LedgerDown):
                return
            raise
        for share, (_, used) in zip(self._shares, balances, strict=True):
            share.tally.used = used
        if forgot:
            client._rewrite_all()


_clients: dict[str, LedgerClient] = {}


def client_for(url: str) -> LedgerClient:
    """The process's one client for a located URL."""
    return _clients.get(url) or _clients.setdefault(url, LedgerClient(open_ledger(url)))
