"""How entries change the books of the memory and SQL ledgers. Redis has the same rules in Lua."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from agentguard.ledger.protocol import Account, Balance, Entry, Receipt, Summary
from agentguard.ledger.windows import window_at


class Share(NamedTuple):
    version: int = 0
    spent: int = 0
    held: int = 0
    spare: int = 0


_NEW_SHARE = Share()
_SWEEP_EVERY = 17  # Versions of a share. Odd, since a call takes two.


@dataclass(slots=True, eq=False)
class Page:
    """One account in one window. `Summary` and `Balance` explain the fields that they share."""

    account: Account
    window: int
    epoch: int
    limit: int
    declared: int | None
    used: int = 0
    charged: int = 0
    forgiven: int = 0
    refused: int = 0
    inherited: int = 0
    """The part of `charged` that dates from before this epoch."""
    unclaimed: int = 0
    """The part of `charged` that was restored as a sum, and whose shares are still missing."""
    was_reset: bool = False
    """A reset began this epoch, so nothing from before it is restored."""
    shares: dict[str, Share] = field(default_factory=dict)
    """At least those that are being posted."""


class Books(Protocol):
    """A ledger's data, while it is locked."""

    def pages(self, account: Account) -> dict[int, Page]:
        """By window."""

    def reserved(self, page: Page) -> int:
        """What live calls hold."""

    def release_spare(self, page: Page) -> int:
        """Take the spare part out of the reservations of dead processes, and return its sum."""

    def save(self, page: Page, share: str | None = None) -> None:
        """Keep the page, which may be new, and the share of it that has changed."""


def post(books: Books, entries: Sequence[Entry], check: bool, now: float) -> Receipt:
    posted, short, restored = [], None, False
    opened: dict[tuple[Account, int], Page] = {}
    for entry in entries:
        pages = books.pages(entry.account)
        latest = max(pages, default=max(entry.window, entry.heard.window))
        present = window_at(entry.account.per, now, latest)
        window = _window_of(entry, pages, present)
        page = pages.get(window) or opened.setdefault(
            (entry.account, window), _new_page(entry, window, now)
        )
        if entry.opening and window != entry.window:
            entry = entry._replace(spent=0, confirmed=0)
        is_kept = window >= present - 1
        if is_kept:
            restored |= _restore_page(books, page, entry.heard, now)
            restored |= _restore_share(books, page, entry)
        # There is a later page only if the clock has stepped back.
        ahead = pages.get(latest) if latest > present == window else None
        if check:
            _note_limit(books, pages, page, entry)
            is_full = page.used + _increase(page, entry)[1] > entry.limit.nanos
            if is_full or is_time_to_sweep(entry):
                _sweep(books, page)
            short = _shortfall(books, page, ahead, entry, short)
        posted.append((entry, page, ahead, is_kept))
    for entry, page, ahead, is_kept in posted:
        if is_kept and short is None:
            _write(books, page, ahead, entry)
    return Receipt([_describe(page, entry) for entry, page, _, _ in posted], short, restored)


def balances(books: Books, accounts: Iterable[Account], now: float) -> list[Balance]:
    """Of the pages that a call must fit, the fullest."""
    open_pages = filter(None, (_open_pages(books, account, now) for account in accounts))
    return [_balance(books, max(pages, key=lambda page: page.used)) for pages in open_pages]


def reset(books: Books, account: Account, now: float) -> None:
    for page in _open_pages(books, account, now):
        spent = _balance(books, page).spent
        page.used -= spent
        page.forgiven += spent
        page.epoch, page.was_reset = max(_epoch(now), page.epoch + 1), True
        books.save(page)


def is_time_to_sweep(entry: Entry) -> bool:
    """Now and then a call gives back what dead processes hold, though its page has room."""
    return entry.version % _SWEEP_EVERY == 1


def _epoch(now: float) -> int:
    return int(now * 1000)


def _new_page(entry: Entry, window: int, now: float) -> Page:
    return Page(entry.account, window, _epoch(now), entry.limit.nanos, entry.limit.declared)


def _window_of(entry: Entry, pages: dict[int, Page], present: int) -> int:
    if entry.opening:
        return present
    # A sender whose clock is ahead opens no page.
    return entry.window if entry.window in pages else min(entry.window, present)


def _open_pages(books: Books, account: Account, now: float) -> list[Page]:
    pages = books.pages(account)
    latest = max(pages, default=0)
    present = window_at(account.per, now, latest)
    found = [pages[each] for each in sorted({present, latest} & pages.keys()) if each >= present]
    for page in found:
        _sweep(books, page)
    return found


def _sweep(books: Books, page: Page) -> None:
    if spare := books.release_spare(page):
        page.used = max(0, page.used - spare)
        books.save(page)


def _restore_page(books: Books, page: Page, heard: Summary, now: float) -> bool:
    """Take back what the page is known to have held. Of several witnesses, the latest counts."""
    if heard.window != page.window or not heard.epoch:
        return False
    if (heard.epoch, heard.charged) > (page.epoch, page.charged):  # It was rolled back.
        page.epoch = max(_epoch(now), heard.epoch + 1)
        page.inherited, page.was_reset = page.charged, False
        books.save(page)
    if heard.epoch == page.epoch or page.was_reset:
        return False
    charged = max(0, heard.charged - page.inherited)
    forgiven = max(0, heard.forgiven - page.forgiven)
    if not (charged or forgiven):
        return False
    page.charged += charged
    page.inherited += charged
    page.unclaimed += charged
    page.forgiven += forgiven
    page.used = max(0, page.used + charged - forgiven)
    books.save(page)
    return True


def _restore_share(books: Books, page: Page, entry: Entry) -> bool:
    """Take back a share's lost spend, less what a restored sum already covers."""
    share = page.shares.get(entry.share, _NEW_SHARE)
    lost = entry.confirmed - share.spent
    if lost <= 0:
        return False
    uncovered = 0 if page.was_reset else max(0, lost - page.unclaimed)
    page.unclaimed = max(0, page.unclaimed - lost)
    page.charged += uncovered
    page.used += uncovered
    page.shares[entry.share] = share._replace(spent=entry.confirmed)
    books.save(page, entry.share)
    return True


def _note_limit(books: Books, pages: dict[int, Page], page: Page, entry: Entry) -> None:
    nanos, _, declared = entry.limit
    if (page.limit, page.declared) != (nanos, declared) and page.window in pages:
        page.limit, page.declared = nanos, declared
        books.save(page)


def _increase(page: Page, entry: Entry) -> tuple[int, int]:
    """What the entry adds to the page: in charges, and in all."""
    version, spent, held, _ = page.shares.get(entry.share, _NEW_SHARE)
    if entry.version < version:
        return 0, 0
    charged = max(0, entry.spent - spent)
    return charged, charged + entry.held - held


def _shortfall(
    books: Books, page: Page, ahead: Page | None, entry: Entry, short: Balance | None
) -> Balance | None:
    """The balance to refuse with: an account that is spent, before one that is only busy."""
    _, more = _increase(page, entry)
    limit = entry.limit.nanos
    for each in (page, ahead):
        if each and entry.limit.enforced and more > 0 and each.used + more > limit:
            found = _balance(books, each)
            if found.spent + more > limit:
                each.refused, short = more, found
                books.save(each)
            short = short or found
    return short


def _write(books: Books, page: Page, ahead: Page | None, entry: Entry) -> None:
    share = page.shares.get(entry.share, _NEW_SHARE)
    if entry.version < share.version:
        return
    charged, more = _increase(page, entry)
    page.charged += charged
    page.used = max(0, page.used + more)
    page.shares[entry.share] = Share(entry.version, share.spent + charged, entry.held, entry.spare)
    books.save(page, entry.share)
    # Either of two neighbours may be the true window. A distant one would fill up for good.
    if ahead and ahead.window == page.window + 1:
        ahead.used = max(0, ahead.used + more)
        books.save(ahead)


def _describe(page: Page, entry: Entry) -> tuple[Summary, int]:
    summary = Summary(page.window, page.epoch, page.charged, page.forgiven, page.used)
    return summary, page.shares.get(entry.share, _NEW_SHARE).spent


def _balance(books: Books, page: Page) -> Balance:
    reserved = min(page.used, books.reserved(page))
    figures = page.used - reserved, reserved, page.limit, page.declared, page.refused
    return Balance(page.account, page.window, *figures, page.epoch)
