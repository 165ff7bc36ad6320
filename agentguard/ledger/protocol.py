"""What every ledger does.

An account's use in a window is the sum of its shares. A share belongs to one process and serves
one call at a time. Its entries state totals, never differences, so an entry can be sent again
after a lost reply, or to a server that has lost its data, and nothing is counted twice.

A reservation counts as used from the start. If its process dies it simply stays, and is shown as
spent once its lease is over.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from agentguard.ledger.windows import Period
from agentguard.runtime.errors import UserError

LEASE_SECONDS = 600
"""How long the OpenAI and Anthropic clients wait for a reply."""


class LedgerDown(UserError):
    """The ledger cannot be used just now. The message names it, without its password."""


class Account(NamedTuple):
    """One budget, for one value of its label."""

    name: str
    per: Period | None
    by: str
    label: str
    """Hashed. Empty if the budget has no `by`, or the run has no such label."""


class Entry(NamedTuple):
    """The state of a share. One with a lower `version` than the ledger has seen is ignored."""

    account: Account
    share: str
    version: int
    window: int
    spent: int
    held: int
    limit: int
    """The budget's amount. The ledger keeps the latest, for display."""
    enforced: bool


class Balance(NamedTuple):
    account: Account
    window: int
    spent: int
    reserved: int
    limit: int


class Receipt(NamedTuple):
    balances: Sequence[tuple[int, int]] = ()
    """For each entry: its window, and what its account has used in it, reservations included."""
    short: Balance | None = None
    """The account that had no room, without these entries. Nothing was written."""
    forgot: bool = False
    """The ledger lacked a share's previous entry, so it may have lost data."""


class Ledger(Protocol):
    """Each method is atomic, and raises `LedgerDown` within a second if it cannot be done."""

    def post(
        self, entries: Sequence[Entry], *, check: bool = False, opening: bool = False
    ) -> Receipt:
        """Write all the entries or, if `check` finds that one passes an enforced limit, none.

        An entry that is `opening` a call moves to the present window, where its share starts
        from nothing. Others stay in theirs, and are dropped if it is older than the last.
        """

    def balances(self, account: Account | None = None) -> list[Balance]:
        """One account or all of them, in the present window. Unused ones are left out."""

    def reset(self, account: Account) -> None:
        """Forgive what was spent in the present window. Calls in flight still count."""
