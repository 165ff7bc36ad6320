"""Taking things out of the metadata: a label, for an erasure request, or runs that are old."""

import shutil
from collections.abc import Sequence

import orjson

from agentguard.db.location import Server
from agentguard.db.protocol import Connection, marks
from agentguard.store import tallies
from agentguard.store.filters import label_sql, live_sql
from agentguard.store.queries import Store
from agentguard.store.rows import DAY_NS
from agentguard.store.schema import LOCK

_RUNS_AT_ONCE = 500

_RELABEL = "UPDATE runs SET labels = ?, erased_labels = ?, revision = revision + 1 WHERE key = ?"

# An export names a day's files after its first run. Under a new name it would hold runs twice.
_KEEP_DAY = """INSERT INTO days SELECT ?, id FROM runs
    WHERE key = (SELECT min(key) FROM runs WHERE started_ns >= ? AND started_ns < ?)
    ON CONFLICT DO NOTHING"""


def remove_label(store: Store, key: str, value: str) -> bool:
    """Remove it from every run. False if a reader kept the old bytes from being overwritten.

    Each run keeps the key alone, so that one in progress does not record the label again.
    """
    matches, forms = label_sql(store.forms(key), store.forms(value))
    with store.database.write() as db:
        db.lock(LOCK)
        query = f"""SELECT key, label, labels, erased_labels FROM labels JOIN runs ON key = run
            WHERE {matches}"""
        for run, label, labels, erased in db.execute(query, forms).fetchall():
            kept = {name: text for name, text in orjson.loads(labels).items() if name != label}
            erased = [*orjson.loads(erased or "[]"), label]
            db.send(_RELABEL, (orjson.dumps(kept).decode(), orjson.dumps(erased).decode(), run))
        db.send(f"DELETE FROM labels WHERE {matches}", forms)
    # These tables are not built for erasing, so old rows linger.
    return store.database.compact("runs", "labels")


def old_runs(store: Store, before_ns: int) -> list[str]:
    """Some of the runs that ended before then, or were last seen before then: the oldest."""
    query = f"""SELECT id FROM runs WHERE started_ns < ? AND coalesce(ended_ns, seen_ns) < ?
        AND NOT {live_sql()} ORDER BY started_ns LIMIT {_RUNS_AT_ONCE}"""
    with store.read() as db:
        return [run_id for (run_id,) in db.execute(query, (before_ns, before_ns))]


def remove_runs(store: Store, run_ids: Sequence[str]) -> None:
    with store.database.write() as db:
        db.lock(LOCK)
        query = f"SELECT key, started_ns, labels FROM runs WHERE id IN ({marks(run_ids)})"
        if rows := db.execute(query, run_ids).fetchall():
            _remove(db, *zip(*rows, strict=True))


def give_space_back(store: Store, removed: int) -> bool:
    """Shrink the store if that is worth the wait for its writers. False if there is no room to.

    Either database uses the space of removed runs again, shrunk or not.
    """
    if isinstance(store.location, Server):
        if removed > store.count():
            store.database.compact("runs", "labels", "spans", "turns", "tallies")
        return True
    with store.read() as db:
        pages, free, size = (
            db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
    if free < pages / 10:
        return True
    if shutil.disk_usage(store.location).free < 2 * (pages - free) * size:  # A copy, and its log.
        return False
    store.database.compact()
    return True


def _remove(
    db: Connection, keys: Sequence[int], starts: Sequence[int], labels: Sequence[str]
) -> None:
    for day in {start - start % DAY_NS for start in starts}:
        db.send(_KEEP_DAY, (day, day, day + DAY_NS))
    for key, own in zip(keys, labels, strict=True):
        for pair in orjson.loads(own).items():
            db.send("DELETE FROM labels WHERE (label, value, run) = (?, ?, ?)", (*pair, key))
    for statement in tallies.of_runs("DELETE", keys):
        db.send(statement, (min(starts), max(starts), *keys))
    for table, column in ("spans", "run"), ("turns", "run"), ("runs", "key"):
        db.send(f"DELETE FROM {table} WHERE {column} IN ({marks(keys)})", keys)
