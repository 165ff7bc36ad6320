"""Taking a label out of the metadata, for an erasure request."""

from pathlib import Path

import orjson

from agentguard.privacy.labels import stored_forms
from agentguard.store.schema import open_store

_MATCHES = "label IN (?, ?) AND value IN (?, ?)"


def remove_label(home: Path, key: str, value: str) -> bool:
    """Remove it from every run. False if a reader kept the old bytes from being overwritten.

    Each run keeps the key alone, so that one in progress does not record the label again.
    """
    forms = (*stored_forms(home, key), *stored_forms(home, value))
    database = open_store(home)
    with database.write() as db:
        query = f"SELECT key, label, labels FROM labels JOIN runs ON key = run WHERE {_MATCHES}"
        for run, label, labels in db.execute(query, forms).fetchall():
            kept = {name: text for name, text in orjson.loads(labels).items() if name != label}
            db.execute(
                """UPDATE runs SET labels = ?, revision = revision + 1,
                erased_labels = json_insert(ifnull(erased_labels, '[]'), '$[#]', ?)
                WHERE key = ?""",
                (orjson.dumps(kept).decode(), label, run),
            )
        db.execute(f"DELETE FROM labels WHERE {_MATCHES}", forms)
        db.commit()
        # This file is not built for erasing, so old rows linger until it is written afresh.
        db.execute("VACUUM")
        busy = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    database.close()
    return not busy
