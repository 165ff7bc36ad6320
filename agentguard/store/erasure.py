"""Taking a label out of the metadata, for an erasure request."""

from contextlib import closing
from pathlib import Path

import orjson

from agentguard.privacy.labels import stored_forms
from agentguard.store.schema import open_store

_MATCHES = "label IN (?, ?) AND value IN (?, ?)"
_UPDATE = "UPDATE runs SET labels = ?, erased_labels = ?, revision = revision + 1 WHERE key = ?"


def remove_label(home: Path, key: str, value: str) -> bool:
    """Remove it from every run. False if a reader kept the old bytes from being overwritten.

    Each run keeps the key alone, so that one in progress does not record the label again.
    """
    forms = (*stored_forms(home, key), *stored_forms(home, value))
    database = open_store(home)
    with database.write() as db:
        query = f"""SELECT key, label, labels, erased_labels FROM labels JOIN runs ON key = run
            WHERE {_MATCHES}"""
        for run, label, labels, erased in db.execute(query, forms).fetchall():
            kept = {name: text for name, text in orjson.loads(labels).items() if name != label}
            erased = [*orjson.loads(erased or "[]"), label]
            db.execute(_UPDATE, (orjson.dumps(kept).decode(), orjson.dumps(erased).decode(), run))
        db.execute(f"DELETE FROM labels WHERE {_MATCHES}", forms)
    with closing(database):  # These tables are not built for erasing, so old rows linger.
        return database.compact("runs", "labels")
