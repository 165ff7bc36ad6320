"""How entries change the books of the memory and SQLite ledgers. Redis has them in post.lua."""

from collections.abc import Sequence
from typing import Protocol

from agentguard.ledger.protocol import Account, Balance, Entry, Receipt
from agentguard.ledger.windows import window_at


class Rows(Protocol):
    """A ledger's data, while it is locked."""

    def find(self, account: Account, window: int, share: str) -> tuple[int, int, int]:
        """What the account has used, and the share's version and amount: zeros if unknown."""

    def reserved(self, account: Account, window: int, now: float) -> int:
        """What live calls hold."""

    def put(self, entry: Entry, window: int, amount: int, used: int, now: float) -> None: ...


def balance(
    rows: Rows, account: Account, window: int, used: int, limit: int, now: float
) -> Balance:
    reserved = min(used, rows.reserved(account, window, now))
    return Balance(account, window, used - reserved, reserved, limit)


def post(rows: Rows, entries: Sequence[Entry], check: bool, opening: bool, now: float) -> Receipt:
    balances, writes, short, forgot = [], [], None, False
    for entry in entries:
        account, share, version, window, spent, held, limit, enforced = entry
        present = window_at(account.per, now)
        if opening and window != present:
            window, spent = present, 0
        window = min(window, present)  # The sender's clock may be ahead.
        used, known_version, known_amount = rows.find(account, window, share)
        more = spent + held - known_amount if version >= known_version else 0
        if check and enforced and more > 0 and used + more > limit:
            found = balance(rows, account, window, used, limit, now)
            # An account that is spent matters more than one that is only busy.
            if short is None or found.spent + more > limit:
                short = found
        used = max(0, used + more)
        balances.append((window, used))
        if version >= known_version and window >= present - 1:
            forgot = forgot or (spent > 0 and known_version < version - 1)
            writes.append((entry, window, spent + held, used, now))
    if short is not None:
        return Receipt((), short, forgot)
    for write in writes:
        rows.put(*write)
    return Receipt(balances, None, forgot)
