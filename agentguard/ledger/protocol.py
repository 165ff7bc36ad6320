"""What every ledger does.

An account has a page for each window, and the page's use is the sum of its shares. A share belongs
to one process and serves one call at a time. Its entries state totals, never differences, so an
entry can be sent again after a lost reply, and nothing is counted twice.

A reservation counts as used from the start. If its process dies it stays, less its spare part, and
is shown as spent once its lease is over.

Each entry also says what its process last heard of the page. A ledger that has less than that was
emptied or rolled back, and takes the difference back.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from agentguard.runtime.errors import UserError

TIMEOUT_SECONDS = 0.4
"""How long one attempt may wait for a lock, a connection or a reply."""

LEASE_SECONDS = 8
"""A reservation that its process has not renewed for this long is nothing to wait for."""

INTERNAL = "agentguard:"
"""Begins the name of an account that is no budget of the user's."""


class LedgerDown(UserError):
    """The ledger cannot be used just now. The message names it, without its password."""

    def __init__(self, message: str, *, stalled: bool = False) -> None:
        super().__init__(message)
        self.stalled = stalled
        """It may be back in a moment, so it is worth waiting for."""


class Account(NamedTuple):
    """One budget, for one value of its label."""

    name: str
    per: str | None
    by: str
    label: str
    """Hashed. Empty if the budget has no `by`, or the run has no such label."""


class Limit(NamedTuple):
    nanos: int
    enforced: bool
    declared: int | None = None
    """The amount in the agent's settings, if `nanos` was set from outside in its place."""


class Summary(NamedTuple):
    """A page, as the ledger last described it."""

    window: int = 0
    epoch: int = 0
    """The millisecond at which the page was opened, reset, or found to be rolled back."""
    charged: int = 0
    """By all the calls that have ended. It only grows, even at a reset."""
    forgiven: int = 0
    used: int = 0
    """What counts against the limit, reservations included."""


class Entry(NamedTuple):
    """The state of a share. One with a lower `version` than the ledger has seen is ignored."""

    account: Account
    share: str
    version: int
    window: int
    spent: int
    held: int
    limit: Limit
    spare: int = 0
    """The part of `held` that is given back if its process dies."""
    opening: bool = False
    """It begins a call, and so moves to the present window. Others stay in theirs."""
    confirmed: int = 0
    """The part of `spent` that the ledger is known to have written."""
    heard: Summary = Summary()


class Balance(NamedTuple):
    account: Account
    window: int
    spent: int
    reserved: int
    limit: int
    """The amount that the latest call was checked against."""
    declared: int | None = None
    refused: int = 0
    """What the latest call that the account could not pay for would have needed."""
    epoch: int = 0


class Receipt(NamedTuple):
    pages: Sequence[tuple[Summary, int]]
    """For each entry: its page, and what its share has spent there."""
    short: Balance | None = None
    """The account that had no room. No entry was written."""
    restored: bool = False
    """The ledger had lost something that the entries knew of."""


class Ledger(Protocol):
    """Each method is atomic, and raises `LedgerDown` promptly if it cannot be done."""

    def post(self, entries: Sequence[Entry], *, check: bool = False) -> Receipt:
        """Write all the entries or, if `check` finds that one passes an enforced limit, none.

        An entry for a window older than the last one is dropped.
        """

    def balances(self, account: Account | None = None) -> list[Balance]:
        """One account or all of them, in the present window. Unused ones are left out."""

    def reset(self, account: Account) -> None:
        """Forgive what was spent in the present window. Calls in flight still count."""
