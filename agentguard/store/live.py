"""The runs that are going on now, and what each is doing."""

import time
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import orjson

from agentguard.db.protocol import batches
from agentguard.engine.money import to_dollars
from agentguard.engine.tool_names import gives_the_answer
from agentguard.store.filters import ALL_RUNS, RunFilter, live_sql
from agentguard.store.queries import Store
from agentguard.store.rows import RunRow

_MINUTE_NS = 60 * 10**9
_SHORTEST_NS = 5 * 10**9  # One early call says little about a rate.
_LATEST_RUNS = 10_000

_SPENT = "(SELECT sum(nanos) FROM spans WHERE run = runs.key AND ended_ns >= ?)"
_OPEN = f"""SELECT runs.id, {_SPENT},
    (SELECT name FROM spans WHERE run = runs.key AND kind = 'tool' AND ended_ns IS NULL
        ORDER BY id DESC LIMIT 1)
    FROM runs WHERE {{}}"""
# A hand-written loop ends its run with each call, and continues it once a tool has answered.
_BETWEEN_CALLS = f"""SELECT runs.id, {_SPENT}, last.proposed FROM runs CROSS JOIN spans AS last
    WHERE runs.key > (SELECT max(key) FROM runs) - {_LATEST_RUNS}
    AND runs.ended_ns >= ? AND runs.outcome = 'ok' AND last.run = runs.key
    AND last.id = (SELECT max(id) FROM spans WHERE run = runs.key)
    AND last.parent_id IS NULL AND last.proposed IS NOT NULL"""


@dataclass(frozen=True, slots=True)
class LiveRun:
    run: RunRow
    seconds: float
    dollars_a_minute: Decimal
    """Over its last minute."""
    tool: str | None
    """The latest of its tool calls that are still running, or that wait to be answered."""

    def to_dict(self) -> dict[str, Any]:
        now = {"seconds": self.seconds, "dollars_a_minute": self.dollars_a_minute}
        return self.run.to_dict() | now | {"tool": self.tool}


def live_runs(store: Store, where: RunFilter = ALL_RUNS) -> list[LiveRun]:
    """The fastest spender first."""
    now = time.time_ns()
    with store.read() as db:
        rows = db.execute(_OPEN.format(live_sql()), (now - _MINUTE_NS,)).fetchall()
        for run, spent, proposed in db.execute(_BETWEEN_CALLS, (now - _MINUTE_NS,) * 2):
            if not gives_the_answer(tool := orjson.loads(proposed)[-1]):
                rows.append((run, spent, tool))
    doing = {run: (spent or 0, tool) for run, spent, tool in rows}
    found = []
    for ids in batches(list(doing)):
        for run in store.runs(replace(where, ids=ids), limit=None):
            (spent, tool), age = doing[run.id], max(0, now - run.started_ns)
            rate = spent * _MINUTE_NS // min(max(age, _SHORTEST_NS), _MINUTE_NS)
            found.append(LiveRun(run, age / 1e9, to_dollars(rate), tool))
    return sorted(found, key=lambda each: (-each.dollars_a_minute, -each.run.nanos, each.run.id))
