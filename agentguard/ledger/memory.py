"""The ledger of one process."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from agentguard.ledger import rules
from agentguard.ledger.protocol import LEASE_SECONDS, Account, Balance, Entry, Receipt
from agentguard.ledger.windows import window_at
from agentguard.runtime.state import ProcessLock

_lock = ProcessLock()


@dataclass(slots=True)
class _Page:
    """One account in one window."""

    used: int = 0
    limit: int = 0
    shares: dict[str, tuple[int, int, int, float]] = field(default_factory=dict)
    """Version, amount, what is held of it, and since when."""


class MemoryLedger:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._pages: dict[tuple[Account, int], _Page] = {}
        self._prune_at = 64

    def post(
        self, entries: Sequence[Entry], *, check: bool = False, opening: bool = False
    ) -> Receipt:
        with _lock:
            return rules.post(self, entries, check, opening, self._clock())

    def balances(self, account: Account | None = None) -> list[Balance]:
        now = self._clock()
        with _lock:
            keys = [(account, window_at(account.per, now))] if account else self._pages
            return [
                rules.balance(self, each, window, page.used, page.limit, now)
                for each, window in keys
                if window == window_at(each.per, now) and (page := self._pages.get((each, window)))
            ]

    def reset(self, account: Account) -> None:
        with _lock:
            for found in self.balances(account):
                self._pages[account, found.window].used = found.reserved

    def find(self, account: Account, window: int, share: str) -> tuple[int, int, int]:
        page = self._pages.get((account, window))
        if page is None:
            return 0, 0, 0
        known = page.shares.get(share)
        return (page.used, known[0], known[1]) if known else (page.used, 0, 0)

    def reserved(self, account: Account, window: int, now: float) -> int:
        shares = self._pages.get((account, window), _Page()).shares.values()
        return sum(held for _, _, held, since in shares if now < since + LEASE_SECONDS)

    def put(self, entry: Entry, window: int, amount: int, used: int, now: float) -> None:
        page = self._pages.get((entry.account, window))
        if page is None:
            self._prune(now)
            page = self._pages[entry.account, window] = _Page()
        page.used, page.limit = used, entry.limit
        page.shares[entry.share] = entry.version, amount, entry.held, now

    def _prune(self, now: float) -> None:
        if len(self._pages) >= self._prune_at:
            self._pages = {
                (account, window): page
                for (account, window), page in self._pages.items()
                if window >= window_at(account.per, now) - 1
            }
            self._prune_at = 2 * len(self._pages) + 64
