"""Copying runs from one store into another."""

from collections.abc import Sequence

import orjson

from agentguard.db.location import Server
from agentguard.db.protocol import Connection, Row, batches, marks
from agentguard.privacy.keys import existing_key, store_key
from agentguard.store import keys, tallies
from agentguard.store.filters import live_sql
from agentguard.store.queries import Store
from agentguard.store.schema import LOCK

_RUNS_AT_ONCE = 200

# Each table, and the place in its rows of their run's key.
_TABLES = {"runs": 0, "labels": 2, "spans": 0, "turns": 0, "tallies": 3}


def share_keys(source: Store, target: Store) -> None:
    """Let the target find the pseudonyms that the source made."""
    own, theirs = store_key(target.location), existing_key(source.location)
    with source.read() as db:
        imported = [theirs, *keys.imported_keys(db, theirs)] if theirs else []
    with target.database.write() as db:
        if isinstance(target.location, Server):
            keys.check(db, target.location, claim=True)
        for key in imported:
            keys.keep_imported(db, own, key)


def ended_runs(source: Store) -> list[Row]:
    """Their ids, some at a time. A copy of a run that is still going would never be completed."""
    with source.read() as db:
        rows = db.execute(f"SELECT id FROM runs WHERE NOT {live_sql()} ORDER BY key")
        return list(batches([run_id for (run_id,) in rows], _RUNS_AT_ONCE))


def missing(target: Store, run_ids: Sequence[str]) -> list[str]:
    with target.read() as db:
        present = _keys(db, run_ids)
    return [run_id for run_id in run_ids if run_id not in present]


def copy_runs(source: Store, target: Store, run_ids: Sequence[str]) -> int:
    """Copy those that the target lacks, all or none, and count them."""
    with source.read() as theirs, target.database.write() as ours:
        ours.lock("imports")
        ours.lock(LOCK, shared=True)
        present = _keys(ours, run_ids)
        old = [key for run_id, key in _keys(theirs, run_ids).items() if run_id not in present]
        if not old:
            return 0
        new = dict(zip(old, ours.new_keys("runs", "key", len(old)), strict=True))
        for table, at in _TABLES.items():
            rows = [(*row[:at], new[row[at]], *row[at + 1 :]) for row in _rows(theirs, table, old)]
            ours.insert(f"INSERT INTO {table} VALUES {{}}", rows)
    return len(old)


def _rows(db: Connection, table: str, runs: Row) -> list[Row]:
    """Labels and tallies have no index by run, and a search of them all for each batch is slow."""
    if table == "labels":
        found = db.execute(f"SELECT key, labels FROM runs WHERE key IN ({marks(runs)})", runs)
        pairs = ((pair, run) for run, labels in found for pair in orjson.loads(labels).items())
        return [(*pair, run, None) for pair, run in pairs]  # An alias is of one store's key.
    if table == "tallies":
        query = f"SELECT min(started_ns), max(started_ns) FROM runs WHERE key IN ({marks(runs)})"
        parameters = (*db.execute(query, runs).fetchone(), *runs)
        queries = tallies.of_runs("SELECT *", runs)
        return [row for query in queries for row in db.execute(query, parameters)]
    column = "key" if table == "runs" else "run"
    return db.execute(f"SELECT * FROM {table} WHERE {column} IN ({marks(runs)})", runs).fetchall()


def _keys(db: Connection, run_ids: Row) -> dict[str, int]:
    query = f"SELECT id, key FROM runs WHERE id IN ({marks(run_ids)}) ORDER BY key"
    return dict(db.execute(query, run_ids).fetchall())
