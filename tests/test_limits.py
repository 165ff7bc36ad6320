"""Each figure in limits.md is a constant of the code."""

import pkgutil
import re

from tests.support.docs import PAGES

CONSTANTS = {
    "New text in a prompt, counted token by token": "cost.tokens:MOST_COUNTED",
    "A cap or a budget": "engine.money:MAX_DOLLARS",
    "Labels of a run": "tracking.run:MAX_LABELS",
    "A value in a framework's metadata": "adapter:MAX_LABEL_LENGTH",
    "Arguments that are compared for likeness": "engine.actions:_MAX_COMPARED",
    "Turns in a cycle": "engine.turns:MAX_PERIOD",
    "A passage that a stream repeats": "engine.detectors.stream:_MAX_PERIOD",
    "A string in a trace": "privacy.options:MAX_FIELD_CHARS",
    "Input to `agentguard scrub`": "cli.scrub:MAX_BYTES",
    "A line in a file for `agentguard replay`": "replay.files:MAX_LINE_BYTES",
    "A value in a trace": "payloads.snapshot:_MAX_DEPTH",
    "A value given to `agentguard.scrub`": "privacy.structure:MAX_DEPTH",
    "Spans that wait to be stored": "store.recorder:MAX_SPANS",
    "Runs that wait to be stored": "store.recorder:_MAX_RUNS",
    "Text that waits in each process": "payloads.outbox:MAX_QUEUED_BYTES",
    "Text that waits in the scrubbing worker": "payloads.inbox:MAX_HELD_BYTES",
    "Spans that wait for an OpenTelemetry collector": "export.collector:MAX_QUEUED",
    "Alerts that wait to be sent": "export.alerts:MAX_QUEUED",
    "Ended runs that a later call can continue": "tracking.continuation:_MAX_RUNS",
    "Calls that a tripped run refuses": "tracking.run:MAX_REFUSALS",
    "Connections of a process to a PostgreSQL database": "db.pool:MAX_CONNECTIONS",
    "Connections of a process to Redis": "ledger.redis_primary:_CONNECTIONS",
}


def test_the_page_states_the_limits_that_the_code_has():
    rows = re.findall(
        r"^\| (.+?) \| \$?([\d,]+)( MB)?", PAGES["limits.md"].read_text("utf-8"), re.M
    )
    stated = {
        what: int(figure.replace(",", "")) * (2**20 if mb else 1) for what, figure, mb in rows
    }
    assert stated == {
        what: pkgutil.resolve_name(f"agentguard.{name}") for what, name in CONSTANTS.items()
    }
