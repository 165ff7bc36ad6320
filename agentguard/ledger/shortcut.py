"""Posts to a PostgreSQL ledger in one round trip, when the rules have nothing to decide.

The rules run in the client, so an account is locked for as long as the network and the client
take. Most entries need none of them: the page is as their process last heard of it, apart from
others' spend, and it has room. The server adds those by itself, and leaves any other to the rules.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import orjson

from agentguard.ledger import rules
from agentguard.ledger.protocol import Entry, Receipt, Summary
from agentguard.ledger.windows import bounds_of

if TYPE_CHECKING:
    from agentguard.db.postgres import PostgresDatabase


def post(
    database: "PostgresDatabase", entries: Sequence[Entry], check: bool, now: float | None
) -> Receipt | None:
    """None if the rules must decide. Nothing is written then."""
    accounts = {repr(entry.account) for entry in entries}
    if len(accounts) < len(entries) or not all(_may_be_plain(each, check) for each in entries):
        return None
    rows = orjson.dumps(list(map(_row, entries))).decode()
    pages = database.call("add_plain", (rows, int(check), now), accounts, durable=not check)
    if pages is None:
        return None
    spent = (entry.spent for entry in entries)
    return Receipt([(Summary(*page), each) for page, each in zip(pages, spent, strict=True)])


def _may_be_plain(entry: Entry, check: bool) -> bool:
    is_known = entry.heard.epoch > 0 and entry.window == entry.heard.window
    return is_known and not (check and rules.is_time_to_sweep(entry))


def _row(entry: Entry) -> dict[str, object]:
    """As `add_plain` in tables.py takes it."""
    opens, ends = bounds_of(entry.account.per, entry.window)
    return {
        "account": tuple(entry.account),
        "number": entry.window,
        "opens": opens,
        "ends": ends,
        "epoch": entry.heard.epoch,
        "heard": entry.heard.charged,
        "share": entry.share,
        "version": entry.version,
        "confirmed": entry.confirmed,
        "spent": entry.spent,
        "held": entry.held,
        "spare": entry.spare,
        "amount": entry.limit.nanos,
        "declared": entry.limit.declared,
    }
