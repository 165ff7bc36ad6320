"""A process's side of a ledger: its claims, and what it could not yet write."""

import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from agentguard.ledger.memory import MemoryLedger
from agentguard.ledger.protocol import (
    LEASE_SECONDS,
    Account,
    Balance,
    Entry,
    Ledger,
    LedgerDown,
    Limit,
    Receipt,
)
from agentguard.ledger.shares import Share, Tally
from agentguard.ledger.urls import open_ledger
from agentguard.ledger.windows import window_at
from agentguard.runtime import faults, shutdown, state
from agentguard.runtime.batch_worker import BatchWorker

PROBE_SECONDS = 0.25
STALL_SECONDS = 6.5
"""An outage is worth waiting for this long: five seconds, and the time to notice its end."""
RENEW_SECONDS = LEASE_SECONDS / 4

_LONGEST_CALL_SECONDS = 600  # How long the OpenAI and Anthropic clients wait for a reply.
_MAX_ACCOUNTS = 10_000
_BATCH = 100

T = TypeVar("T")
Limits = Mapping[Account, Limit]
Drafts = Sequence[tuple[Share, Entry]]


class LedgerClient:
    """Only one attempt meets an outage. Later ones fail at once, while a thread catches up."""

    def __init__(self, ledger: Ledger, clock: Callable[[], float] = time.time) -> None:
        self.ledger = ledger
        self._clock = clock
        self._has_leases = not isinstance(ledger, MemoryLedger)
        self._probe = BatchWorker(
            "agentguard-ledger", self._catch_up, delay=PROBE_SECONDS, reset=self._start_afresh
        )
        self._start_afresh()

    def _start_afresh(self) -> None:
        # After a fork too: the shares are the parent's, and so is the duty to write them.
        self._lock = threading.RLock()
        self._tallies: OrderedDict[Account, Tally] = OrderedDict()
        self._unwritten: dict[tuple[str, int, bool], tuple[Share, Entry]] = {}
        self._leases: dict[weakref.ref[Claim], float] = {}
        """The open claims, and when each was last written."""
        self._found_loss = False
        self._stalled_until = 0.0
        self._is_reported = False
        self.outage: str | None = None

    def tally(self, account: Account) -> Tally:
        tally = self._tallies.get(account)
        if tally is None:
            with self._lock:
                if len(self._tallies) >= _MAX_ACCOUNTS:
                    self._tallies.popitem(last=False)  # The ledger keeps what its shares spent.
                tally = self._tallies.setdefault(account, Tally(account))
        return tally

    def used(self, account: Account) -> int:
        """By everyone in the present window, as last heard. It asks nothing of the ledger."""
        heard = self.tally(account).heard
        is_over = heard.window < window_at(account.per, self._clock(), heard.window)
        return 0 if is_over else heard.used

    def take(self, limits: Limits) -> "Claim":
        """An empty claim on these accounts, which must be closed."""
        shares = [self.tally(account).take(limit) for account, limit in limits.items()]
        return Claim(self, shares, limits)

    def mark(self, account: Account) -> bool:
        """Whether this is the account's first mark in its window. Raises `LedgerDown`."""
        if self.used(account):
            return False
        claim, is_first = self.take({account: Limit(1, enforced=True)}), False
        try:
            is_first = claim.hold(1) is None
        finally:
            claim.close(int(is_first))
        return is_first

    def flush(self, timeout: float | None) -> bool:
        """Write what is left, waiting out a stall, and say whether all is written."""
        deadline = time.monotonic() + (STALL_SECONDS if timeout is None else timeout)
        while self._probe.flush(timeout) and self._unwritten:
            if time.monotonic() + PROBE_SECONDS > min(deadline, self._stalled_until):
                break
            time.sleep(PROBE_SECONDS)
        return not self._unwritten

    def balances(self, account: Account) -> list[Balance]:
        """On the agent's path. Raises `LedgerDown`, and at once if that is known."""
        return self._ask(partial(self.ledger.balances, account))

    def _raise_if_down(self) -> None:
        if (outage := self.outage) is not None:
            self._probe.wake()
            raise self._down(outage)

    def _down(self, message: str) -> LedgerDown:
        return LedgerDown(message, stalled=time.monotonic() < self._stalled_until)

    def _post_now(self, drafts: Drafts, *, check: bool = False) -> Receipt:
        return self._ask(partial(self._post, drafts, check=check))

    def _ask(self, question: Callable[[], T]) -> T:
        """The agent's path never tries a ledger that is known to be down."""
        self._raise_if_down()
        try:
            return question()
        except LedgerDown as error:
            self._note(error)
            raise self._down(str(error)) from None

    def _post(self, drafts: Drafts, *, check: bool = False) -> Receipt:
        receipt = self.ledger.post([share.stamp(entry) for share, entry in drafts], check=check)
        for (share, entry), (page, spent) in zip(drafts, receipt.pages, strict=True):
            share.hear(page, spent, is_present=entry.opening)
        if receipt.restored:
            self._found_loss = True
            self._probe.wake()
        return receipt

    def _note(self, error: LedgerDown, *, again: bool = False) -> None:
        if self.outage is None:
            self._stalled_until = time.monotonic() + STALL_SECONDS
            self._is_reported = False
        # One attempt can time out on the host's garbage collection, or on one slow write.
        if (again or not error.stalled) and not self._is_reported:
            self._is_reported = True
            faults.lost("ledger_down", f"{error}. Spend is written when it is back.")
        if not error.stalled:
            self._stalled_until = 0.0
        self.outage = str(error)

    def _write_later(self, drafts: Iterable[tuple[Share, Entry]]) -> None:
        with self._lock:
            for draft in drafts:
                entry = draft[1]
                key = entry.share, entry.window, entry.opening
                if entry.version >= self._unwritten.get(key, draft)[1].version:
                    self._unwritten[key] = draft
        self._probe.wake()

    def _owe(self, limits: Limits, nanos: int) -> None:
        """Charge a call in the present window by our own clock, as the ledger has not said."""
        with self._lock:
            for account, limit in limits.items():
                tally = self.tally(account)
                window = window_at(account.per, self._clock(), tally.heard.window)
                share = tally.owe(nanos, window, limit)
                self._write_later([(share, share.entry)])

    def _catch_up(self) -> None:
        self._renew_leases()
        try:
            self._write_backlog()
            if self._found_loss:
                self._restore_all()
            self.outage = None
        except LedgerDown as error:
            self._note(error, again=True)
        if self._unwritten or self._leases:
            self._probe.wake()

    def _renew_leases(self) -> None:
        now = time.monotonic()
        for reference, written in self._leases.copy().items():
            claim = reference()
            if claim is None or not claim._is_open or now > claim._began + _LONGEST_CALL_SECONDS:
                self._leases.pop(reference, None)
            elif now > written + RENEW_SECONDS:
                self._leases[reference] = now
                self._write_later(claim._drafts())

    def _write_backlog(self) -> None:
        while self._unwritten:
            with self._lock:
                batch = dict(islice(self._unwritten.items(), _BATCH))
            self._post(list(batch.values()))
            with self._lock:
                for key, draft in batch.items():
                    if self._unwritten.get(key) is draft:
                        del self._unwritten[key]

    def _restore_all(self) -> None:
        """A ledger that has lost one page has probably lost the others."""
        faults.counts["ledger_restored"] += 1
        faults.log.warning(
            "agentguard: the ledger had lost spend: it was emptied, rolled back or deleted. This "
            "process is restoring what it knew. Keep the ledger where nothing evicts it."
        )
        with self._lock:
            for tally in self._tallies.values():
                self._write_later(tally.witnesses())
        try:
            self._write_backlog()
        finally:
            self._found_loss = False


class Claim:
    """One call's reservation in one ledger. In a forked child it does nothing."""

    __slots__ = (
        "__weakref__",
        "_began",
        "_client",
        "_generation",
        "_is_open",
        "_limits",
        "_shares",
    )

    def __init__(self, client: LedgerClient, shares: list[Share], limits: Limits) -> None:
        self._client = client
        self._shares = shares
        self._limits = limits
        self._generation = state.generation
        self._began = time.monotonic()
        self._is_open = False

    def hold(
        self, nanos: int, *, if_killed: int | None = None, check: bool = True
    ) -> Balance | None:
        """Hold `nanos` in all, or return the balance that has no room. Raises `LedgerDown`.

        If this process dies, the call is charged `if_killed`, or else all that it holds.
        """
        if self._generation != state.generation:
            return None
        spare = 0 if if_killed is None else max(0, nanos - if_killed)
        try:
            return self._post_hold(nanos, spare, check)
        except LedgerDown as error:
            # A stream cannot wait, since its provider does not.
            if self._is_open and error.stalled and self._grow_unheard(nanos, spare):
                return None
            raise

    def close(self, nanos: int) -> None:
        """Charge `nanos` in place of what was held. If the ledger is down, that is done later."""
        if self._generation != state.generation:
            return
        if nanos and not self._is_open:
            try:
                self.hold(nanos, check=False)
            except LedgerDown:
                self._client._owe(self._limits, nanos)
        try:
            if self._is_open:
                self._charge(nanos)
        finally:
            for share in self._shares:
                share.tally.idle.append(share)

    def _drafts(self) -> Drafts:
        return [(share, share.entry) for share in self._shares]

    def _advance(self, spent: int, held: int, spare: int) -> None:
        for share in self._shares:
            account, name, version, window, before = share.entry[:5]
            limit = self._limits[account]
            share.entry = Entry(
                account, name, version + 1, window, before + spent, held, limit, spare
            )

    def _post_hold(self, nanos: int, spare: int, check: bool) -> Balance | None:
        client, opening, drafts = self._client, not self._is_open, []
        for share in self._shares:
            account, name, version, window, spent = share.entry[:5]
            limit = self._limits[account]
            entry = Entry(account, name, version + 1, window, spent, nanos, limit, spare, opening)
            drafts.append((share, entry))
        client._raise_if_down()
        try:
            pages, short, _ = client._post_now(drafts, check=check)
            if short is None:
                for (share, entry), (page, spent) in zip(drafts, pages, strict=True):
                    share.entry = Entry(*entry[:3], page.window, spent, nanos, entry.limit, spare)
                self._open()
        except BaseException:
            self._take_back(drafts)
            raise
        return short

    def _open(self) -> None:
        self._is_open = True
        if self._client._has_leases:
            self._client._leases[weakref.ref(self)] = time.monotonic()
            self._client._probe.wake()

    def _take_back(self, drafts: Drafts) -> None:
        """The entries may have been written, or may yet be, so later versions must undo them."""
        undoing = []
        for share, sent in drafts:
            kept = share.entry if self._is_open else share.entry._replace(held=0, spare=0)
            share.entry = kept._replace(version=sent.version + 1)
            undoing.append((share, share.entry._replace(opening=sent.opening)))
        self._client._write_later(undoing)

    def _grow_unheard(self, nanos: int, spare: int) -> bool:
        """Hold more without the ledger's word, if there was room when it last answered."""
        more = nanos - self._shares[0].entry.held
        for share in self._shares:
            limit = share.entry.limit
            if limit.enforced and share.tally.used + more > limit.nanos:
                return False
        for share in self._shares:
            share.tally.heard = share.tally.heard._replace(used=share.tally.used + more)
        self._advance(spent=0, held=nanos, spare=spare)
        self._client._write_later(self._drafts())
        return True

    def _charge(self, nanos: int) -> None:
        self._is_open = False
        self._advance(spent=nanos, held=0, spare=0)
        try:
            self._client._post_now(self._drafts())
        except BaseException as error:
            self._client._write_later(self._drafts())
            if not isinstance(error, LedgerDown):
                raise


_clients: dict[str, LedgerClient] = {}


def client_for(url: str) -> LedgerClient:
    """The process's one client for a located URL."""
    shutdown.before_exit(_write_what_is_owed)
    return _clients.get(url) or _clients.setdefault(url, LedgerClient(open_ledger(url)))


def _write_what_is_owed() -> None:
    """Spend is worth waiting out a stall for, which telemetry is not."""
    for client in list(_clients.values()):
        if client._unwritten and time.monotonic() < client._stalled_until:
            client.flush(STALL_SECONDS)


def note_reset(account: Account, epoch: int) -> None:
    """A reset ended this epoch. The ledger may lose that before this process next asks it."""
    for client in list(_clients.values()):
        if tally := client._tallies.get(account):
            tally.forget(epoch)
