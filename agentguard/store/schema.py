"""The metadata store: a file in `home`, or a schema on a server. Text lives in another.

A released migration never changes. To alter the format, append one.
"""

from agentguard.db.location import Location, database_at
from agentguard.db.protocol import Database, Schema

FILE = "traces.db"

LOCK = "runs"
"""Those who record runs share it, and one who erases holds it alone."""

# A writer marks its open runs as seen this often. One that is not seen for longer has lost its
# process, whichever host or container that was in.
HEARTBEAT_SECONDS = 5
ABANDONED_SECONDS = 20

_VERSION_1 = """
CREATE TABLE runs (
    key INTEGER PRIMARY KEY,
    started_ns INTEGER NOT NULL,
    ended_ns INTEGER,
    seen_ns INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    nanos INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    assumed INTEGER NOT NULL,
    success INTEGER,
    revenue_nanos INTEGER,
    trip_reason TEXT,
    name TEXT NOT NULL,
    steps INTEGER NOT NULL,
    error_type TEXT,
    revision INTEGER NOT NULL,
    id TEXT NOT NULL UNIQUE,
    labels TEXT NOT NULL,
    trip TEXT,
    erased_labels TEXT
);
CREATE INDEX runs_by_start ON runs (started_ns);
CREATE INDEX open_runs ON runs (seen_ns) WHERE ended_ns IS NULL;
CREATE INDEX tripped_runs ON runs (started_ns) WHERE trip_reason IS NOT NULL;

CREATE TABLE labels (
    label TEXT NOT NULL,
    value TEXT NOT NULL,
    run INTEGER NOT NULL,
    PRIMARY KEY (label, value, run)
) WITHOUT ROWID;

CREATE TABLE spans (
    run INTEGER NOT NULL,
    id INTEGER NOT NULL,
    parent_id INTEGER,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    agent TEXT NOT NULL,
    started_ns INTEGER NOT NULL,
    ended_ns INTEGER,
    outcome TEXT NOT NULL,
    error_type TEXT,
    step INTEGER,
    chosen_by INTEGER,
    nanos INTEGER NOT NULL,
    input_nanos INTEGER NOT NULL DEFAULT 0,
    estimated INTEGER NOT NULL DEFAULT 0,
    assumed INTEGER NOT NULL DEFAULT 0,
    provider TEXT,
    context_window INTEGER,
    proposed TEXT,
    carried TEXT,
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    cache_read_tokens INTEGER NOT NULL DEFAULT 0,
    cache_write_tokens INTEGER NOT NULL DEFAULT 0,
    cache_write_1h_tokens INTEGER NOT NULL DEFAULT 0,
    reasoning_tokens INTEGER NOT NULL DEFAULT 0,
    input_audio_tokens INTEGER NOT NULL DEFAULT 0,
    output_audio_tokens INTEGER NOT NULL DEFAULT 0,
    service_tier TEXT,
    PRIMARY KEY (run, id)
) WITHOUT ROWID;

CREATE TABLE turns (
    run INTEGER NOT NULL,
    span_id INTEGER NOT NULL,
    agent INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (run, span_id, agent)
) WITHOUT ROWID;

CREATE TABLE tallies (
    dimension TEXT NOT NULL,
    name TEXT NOT NULL,
    started_ns INTEGER NOT NULL,
    run INTEGER NOT NULL,
    part INTEGER NOT NULL,
    errors INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    nanos INTEGER NOT NULL,
    turn_nanos INTEGER NOT NULL,
    choosing_nanos INTEGER NOT NULL,
    carrying_nanos INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    assumed INTEGER NOT NULL,
    latencies TEXT NOT NULL,
    PRIMARY KEY (dimension, name, started_ns, run, part)
) WITHOUT ROWID;

CREATE TABLE losses (
    kind TEXT PRIMARY KEY,
    count INTEGER NOT NULL,
    last_ns INTEGER NOT NULL
) WITHOUT ROWID;
"""

_VERSION_2 = """
ALTER TABLE runs ADD COLUMN service TEXT;
ALTER TABLE runs ADD COLUMN host TEXT;
ALTER TABLE labels ADD COLUMN alias TEXT;

CREATE TABLE batches (
    writer TEXT PRIMARY KEY,
    number INTEGER NOT NULL,
    written_ns INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE store_keys (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;

CREATE TABLE days (start_ns INTEGER PRIMARY KEY, first_id TEXT NOT NULL);
"""

SCHEMA = Schema("traces", (_VERSION_1, _VERSION_2))


def open_store(location: Location, *, timeout: float = 10.0) -> Database:
    return database_at(location, SCHEMA, timeout=timeout)
