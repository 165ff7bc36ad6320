"""A ledger's books in SQL tables. A released migration never changes."""

from collections.abc import Collection, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from agentguard.db.protocol import Connection, Schema, marks, upsert
from agentguard.ledger import processes
from agentguard.ledger.protocol import LEASE_SECONDS, Account
from agentguard.ledger.rules import Page, Share
from agentguard.ledger.windows import seconds_in

_VERSION_1 = """
    CREATE TABLE pages (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL,
        per TEXT NOT NULL,
        by_label TEXT NOT NULL,
        label TEXT NOT NULL,
        window INTEGER NOT NULL,
        used INTEGER NOT NULL,
        amount INTEGER NOT NULL,
        keep_until REAL NOT NULL,
        UNIQUE (name, per, by_label, label, window)
    );
    CREATE INDEX pages_by_age ON pages (keep_until);
    CREATE TABLE shares (
        page INTEGER NOT NULL REFERENCES pages ON DELETE CASCADE,
        share TEXT NOT NULL,
        version INTEGER NOT NULL,
        amount INTEGER NOT NULL,
        held INTEGER NOT NULL,
        since REAL NOT NULL,
        pid INTEGER NOT NULL,
        PRIMARY KEY (page, share)
    ) WITHOUT ROWID;
    """

_VERSION_2 = """
ALTER TABLE pages ADD COLUMN declared INTEGER;
ALTER TABLE pages ADD COLUMN epoch INTEGER DEFAULT 1 NOT NULL;
ALTER TABLE pages ADD COLUMN charged INTEGER DEFAULT 0 NOT NULL;
ALTER TABLE pages ADD COLUMN forgiven INTEGER DEFAULT 0 NOT NULL;
ALTER TABLE pages ADD COLUMN refused INTEGER DEFAULT 0 NOT NULL;
ALTER TABLE pages ADD COLUMN inherited INTEGER DEFAULT 0 NOT NULL;
ALTER TABLE pages ADD COLUMN unclaimed INTEGER DEFAULT 0 NOT NULL;
ALTER TABLE pages ADD COLUMN was_reset INTEGER DEFAULT 0 NOT NULL;
ALTER TABLE shares ADD COLUMN spare INTEGER DEFAULT 0 NOT NULL;
UPDATE pages SET
    charged = (SELECT sum(shares.amount - held) FROM shares WHERE page = id),
    forgiven = (SELECT sum(shares.amount) FROM shares WHERE page = id) - used
WHERE id IN (SELECT page FROM shares);
"""

# For shortcut.py. An entry that fails a condition finds no row, which undoes those before it.
_ADD_PLAIN = """
CREATE FUNCTION add_plain(entries json, checked int, clock float8) RETURNS json AS $$
DECLARE
    moment float8 := coalesce(clock, date_part('epoch', clock_timestamp()));
    e record;
    summary json;
    summaries json[] := '{}';
    page_id bigint;
    had record;
BEGIN
    FOR e IN SELECT * FROM json_to_recordset(entries) AS entry (
        account text[], number bigint, opens float8, ends float8, epoch bigint, heard bigint,
        share text, version bigint, confirmed bigint, spent bigint, held bigint, spare bigint,
        amount bigint, declared bigint
    ) LOOP
        SELECT id INTO STRICT page_id FROM pages
        WHERE (name, per, by_label, label)
            = (e.account[1], e.account[2], e.account[3], e.account[4])
        ORDER BY "window" DESC LIMIT 1;

        SELECT amount, amount - held AS spent INTO STRICT had FROM shares
        WHERE page = page_id AND share = e.share AND version <= e.version
            AND amount - held BETWEEN e.confirmed AND e.spent;

        UPDATE pages SET
            charged = charged + e.spent - had.spent,
            used = greatest(0, used + e.spent + e.held - had.amount)
        WHERE id = page_id AND "window" = e.number AND epoch = e.epoch AND charged >= e.heard
            AND (e.ends IS NULL OR moment >= e.opens AND moment < e.ends)
            AND (checked = 0 OR amount = e.amount AND declared IS NOT DISTINCT FROM e.declared
                AND used + e.spent + e.held - had.amount <= amount)
        RETURNING json_build_array("window", epoch, charged, forgiven, used) INTO STRICT summary;

        UPDATE shares SET (version, amount, held, spare, since)
            = (e.version, e.spent + e.held, e.held, e.spare, moment)
        WHERE page = page_id AND share = e.share;
        summaries := summaries || summary;
    END LOOP;
    RETURN to_json(summaries);
EXCEPTION WHEN no_data_found THEN
    RETURN NULL;
END
$$ LANGUAGE plpgsql SET enable_seqscan = off;
"""

SCHEMA = Schema("ledger", (_VERSION_1, _VERSION_2))
SERVER_SCHEMA = Schema("ledger", (_VERSION_1, _VERSION_2 + _ADD_PLAIN))

_PRUNED_AT_ONCE = 20
_FOR_GOOD = 1e18
# Read with the pages, since a round trip of its own would keep their locks taken for longer.
_SERVER_TIME = "date_part('epoch', clock_timestamp())"

# In the order of `Page`, after its account and window.
_FIGURES = (
    "epoch, amount, declared, used, charged, forgiven, refused, inherited, unclaimed, was_reset"
)
_figures = attrgetter(*_FIGURES.replace("amount", "limit").split(", ")[:-1])
_PAGE = f'id, name, per, by_label, label, "window", {_FIGURES}'
_INSERT_PAGE = f"INSERT INTO pages ({_PAGE}, keep_until) VALUES {{}}"
_UPDATE_PAGE = f"UPDATE pages SET ({_FIGURES}) = ({marks(_FIGURES.split())}) WHERE id = ?"
_PUT_SHARE = upsert("shares", "page share", "version amount held spare since pid")
_RELEASE = """UPDATE shares SET amount = amount - spare, held = held - spare, spare = 0
    WHERE page = ? AND share = ?"""
_PRUNE = f"""DELETE FROM pages WHERE id IN
    (SELECT id FROM pages WHERE keep_until < ? ORDER BY keep_until LIMIT {_PRUNED_AT_ONCE})"""


class _Hold(NamedTuple):
    share: str
    held: int
    spare: int
    is_live: bool


class Tables:
    """The `Books` of one transaction: `load` them, apply the rules, and `store` what changed."""

    def __init__(self, connection: Connection, *, is_local: bool) -> None:
        """With `is_local`, all who use them are processes of this host."""
        self._connection = connection
        self._is_local = is_local
        self.now = 0.0
        self.accounts: dict[Account, dict[int, Page]] = {}
        self._ids: dict[Page, int] = {}
        self._changed: dict[Page, set[str]] = {}
        self._holds: dict[int, list[_Hold]] | None = None
        self._released: list[tuple[int, str]] = []
        self._is_whole = False

    def load(self, accounts: Collection[Account] | None, shares: Sequence[str] = ()) -> None:
        """The pages of these accounts, or of all, with the shares that have these names."""
        self._is_whole = accounts is None
        parameters = [*shares, *(part for account in accounts or () for part in account)]
        query = _select(
            len(accounts or ()), len(shares), "NULL" if self._is_local else _SERVER_TIME
        )
        now = None
        for now, *row in self._connection.execute(query, parameters):  # noqa: B007
            account, window = Account(*row[1:5]), row[5]
            pages = self.accounts.setdefault(account, {})
            if window not in pages:
                pages[window] = Page(account, *row[5:-5])
                self._ids[pages[window]] = row[0]
            name, version, amount, held, spare = row[-5:]
            if name is not None:
                pages[window].shares[name] = Share(version, amount - held, held, spare)
        self.now = now or self._connection.now()

    def pages(self, account: Account) -> dict[int, Page]:
        return self.accounts.get(account, {})

    def reserved(self, page: Page) -> int:
        return sum(hold.held for hold in self._holds_on(page) if hold.is_live)

    def release_spare(self, page: Page) -> int:
        holds = self._holds_on(page)
        dead = [hold for hold in holds if not hold.is_live]
        for name, held, spare, _ in dead:
            self._released.append((self._ids[page], name))
            if name in page.shares:
                page.shares[name] = page.shares[name]._replace(held=held - spare, spare=0)
        holds[:] = [hold for hold in holds if hold.is_live]
        return sum(hold.spare for hold in dead)

    def save(self, page: Page, share: str | None = None) -> None:
        self.accounts.setdefault(page.account, {})[page.window] = page
        changed = self._changed.setdefault(page, set())
        if share is not None:
            changed.add(share)

    def store(self) -> None:
        connection, ids = self._connection, self._ids
        for page in self._changed.keys() & ids.keys():
            connection.send(_UPDATE_PAGE, (*_figures(page), int(page.was_reset), ids[page]))
        for share in self._released:
            connection.send(_RELEASE, share)
        if new := [page for page in self._changed if page not in ids]:
            ids.update(zip(new, connection.new_keys("pages", "id", len(new)), strict=True))
            connection.insert(_INSERT_PAGE, list(map(self._new_row, new)))
        shares = [
            (ids[page], name, version, spent + held, held, spare, self.now, processes.this())
            for page, names in self._changed.items()
            for name in names
            for version, spent, held, spare in [page.shares[name]]
        ]
        connection.insert(_PUT_SHARE, shares)
        if new:
            connection.send(_PRUNE, (self.now,))

    def _new_row(self, page: Page) -> tuple[object, ...]:
        seconds = seconds_in(page.account.per)
        keep_until = self.now + 3 * seconds if seconds else _FOR_GOOD
        return self._ids[page], *page.account, page.window, *_figures(page), 0, keep_until

    def _holds_on(self, page: Page) -> list[_Hold]:
        if page not in self._ids:
            return []
        if self._holds is None:
            self._holds = self._read_holds()
        return self._holds.get(self._ids[page], [])

    def _read_holds(self) -> dict[int, list[_Hold]]:
        """Those that are live, and those that still have a spare part."""
        ids = [] if self._is_whole else list(self._ids.values())
        query = f"""SELECT page, share, held, spare, since, pid FROM shares WHERE held > 0
            AND (since > ? OR spare > 0) AND {f"page IN ({marks(ids)})" if ids else "TRUE"}"""
        oldest = self.now - LEASE_SECONDS
        holds: dict[int, list[_Hold]] = {}
        for page, share, held, spare, since, pid in self._connection.execute(query, (oldest, *ids)):
            is_live = since > oldest and not (self._is_local and processes.has_ended(pid))
            holds.setdefault(page, []).append(_Hold(share, held, spare, is_live))
        return holds


@cache
def _select(accounts: int, shares: int, now: str) -> str:
    chosen = " OR ".join(["(name = ? AND per = ? AND by_label = ? AND label = ?)"] * accounts)
    return f"""SELECT {now}, {_PAGE.replace("amount", "pages.amount")},
        share, version, shares.amount, held, spare
        FROM pages LEFT JOIN shares ON page = id AND share IN ({marks(range(shares)) or "NULL"})
        WHERE {chosen or "TRUE"}"""
