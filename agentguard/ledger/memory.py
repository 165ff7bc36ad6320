"""The ledger of one process."""

import time
from collections.abc import Callable, Sequence

from agentguard.ledger import rules
from agentguard.ledger.protocol import Account, Balance, Entry, Receipt
from agentguard.ledger.rules import Page
from agentguard.ledger.windows import window_at
from agentguard.runtime.state import ProcessLock

_lock = ProcessLock()


class MemoryLedger:
    """Its reservations have no lease, since it ends with the process that holds them."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._accounts: dict[Account, dict[int, Page]] = {}
        self._opened_before_pruning = 64

    def post(self, entries: Sequence[Entry], *, check: bool = False) -> Receipt:
        with _lock:
            if self._opened_before_pruning <= 0:
                self._prune()
            return rules.post(self, entries, check, self._clock())

    def balances(self, account: Account | None = None) -> list[Balance]:
        with _lock:
            return rules.balances(self, [account] if account else self._accounts, self._clock())

    def reset(self, account: Account) -> None:
        with _lock:
            rules.reset(self, account, self._clock())

    def pages(self, account: Account) -> dict[int, Page]:
        return self._accounts.get(account, {})

    def reserved(self, page: Page) -> int:
        return sum(share.held for share in page.shares.values())

    def release_spare(self, page: Page) -> int:
        return 0

    def save(self, page: Page, share: str | None = None) -> None:
        if page.window not in self.pages(page.account):
            self._accounts.setdefault(page.account, {})[page.window] = page
            self._opened_before_pruning -= 1

    def _prune(self) -> None:
        now = self._clock()
        for account, pages in list(self._accounts.items()):
            oldest = window_at(account.per, now, max(pages)) - 1
            if kept := {window: page for window, page in pages.items() if window >= oldest}:
                self._accounts[account] = kept
            else:
                del self._accounts[account]
        self._opened_before_pruning = len(self._accounts) + 64
