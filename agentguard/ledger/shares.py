"""What a process remembers of a ledger: its own shares, and the last that it heard of each page."""

import os
from contextlib import suppress
from dataclasses import dataclass, field

from agentguard.ledger.protocol import Account, Entry, Limit, Summary


@dataclass(slots=True, eq=False)
class Share:
    """Each field is replaced whole, so that another thread never sees half a change."""

    tally: "Tally"
    entry: Entry
    confirmed: tuple[int, int] = 0, 0
    """A window, and what the ledger has said that this share spent in it."""

    def stamp(self, entry: Entry) -> Entry:
        """Add what the ledger must already have, unless it has lost it."""
        window, spent = self.confirmed
        confirmed = min(spent, entry.spent) if window == entry.window else 0
        return Entry(*entry[:9], confirmed, self.tally.heard)

    def hear(self, page: Summary, spent: int, *, is_present: bool) -> None:
        """Replies can overtake each other, and one may be about a past window."""
        heard = self.tally.heard
        if page[:3] >= heard[:3] or (is_present and page.window != heard.window):
            self.tally.heard = page
        if (page.window, spent) > self.confirmed or (
            is_present and page.window != self.confirmed[0]
        ):
            self.confirmed = page.window, spent


@dataclass(slots=True, eq=False)
class Tally:
    """What this process knows of one account."""

    account: Account
    heard: Summary = Summary()  # noqa: RUF009
    shares: list[Share] = field(default_factory=list)
    idle: list[Share] = field(default_factory=list)
    arrears: Share | None = None
    """The share of the calls that the ledger never heard of."""

    @property
    def used(self) -> int:
        """By everyone, when the ledger last answered."""
        return self.heard.used

    @property
    def calls_in_flight(self) -> int:
        return len(self.shares) - len(self.idle)

    def take(self, limit: Limit) -> Share:
        """A share for one call, to be put back in `idle`."""
        try:
            return self.idle.pop()
        except IndexError:
            share = self._new_share(0, limit)
            self.shares.append(share)
            return share

    def owe(self, nanos: int, window: int, limit: Limit) -> Share:
        share = self.arrears
        if share is None or share.entry.window != window:
            share = self.arrears = self._new_share(window, limit)
        entry = share.entry
        share.entry = entry._replace(version=entry.version + 1, spent=entry.spent + nanos)
        return share

    def forget(self, epoch: int) -> None:
        """Forget what was spent up to this epoch, so that it is never restored."""
        if 0 < self.heard.epoch <= epoch:
            self.heard, self.arrears = Summary(), None
            with suppress(IndexError):
                while True:
                    self.shares.remove(self.idle.pop())

    def witnesses(self) -> list[tuple[Share, Entry]]:
        """The entries that tell a ledger all that is known here."""
        shares = [self.arrears, *self.shares] if self.arrears else list(self.shares)
        told = [(share, share.entry) for share in shares if share.entry.spent + share.entry.held]
        if self.heard.charged and shares:  # This process may have been refused, and spent nothing.
            blank = self._new_share(self.heard.window, shares[-1].entry.limit)
            told.append((blank, blank.entry))
        return told

    def _new_share(self, window: int, limit: Limit) -> Share:
        return Share(self, Entry(self.account, os.urandom(8).hex(), 0, window, 0, 0, limit))
