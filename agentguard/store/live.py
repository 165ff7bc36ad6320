"""The runs that are going on now, and what each is doing."""

import time
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from agentguard.engine.money import to_dollars
from agentguard.store.filters import ALL_RUNS, RunFilter, live_sql
from agentguard.store.queries import Store
from agentguard.store.rows import RunRow

_MINUTE_NS = 60 * 10**9
_SHORTEST_NS = 5 * 10**9  # One early call says little about a rate.


@dataclass(frozen=True, slots=True)
class LiveRun:
    run: RunRow
    seconds: float
    dollars_a_minute: Decimal
    """Over its last minute."""
    tool: str | None
    """The latest of its tool calls that are still running."""

    def to_dict(self) -> dict[str, Any]:
        now = {"seconds": self.seconds, "dollars_a_minute": self.dollars_a_minute}
        return self.run.to_dict() | now | {"tool": self.tool}


def live_runs(store: Store, where: RunFilter = ALL_RUNS) -> list[LiveRun]:
    """The fastest spender first."""
    now = time.time_ns()
    spans = f"""SELECT runs.id, runs.started_ns,
        (SELECT sum(nanos) FROM spans WHERE run = runs.key AND ended_ns >= ?),
        (SELECT name FROM spans WHERE run = runs.key AND kind = 'tool' AND ended_ns IS NULL
            ORDER BY id DESC LIMIT 1)
        FROM runs WHERE {live_sql()}"""
    with store.read() as db:
        doing = {run: rest for run, *rest in db.execute(spans, (now - _MINUTE_NS,))}
    # The time lets an index find them among all the runs that have ended.
    since = max(where.since_ns, min((started for started, _, _ in doing.values()), default=now))
    found = []
    for run in store.runs(replace(where, since_ns=since, outcome="running"), limit=None):
        _, recent, tool = doing.get(run.id, (0, 0, None))
        age = max(0, now - run.started_ns)
        rate = (recent or 0) * _MINUTE_NS // min(max(age, _SHORTEST_NS), _MINUTE_NS)
        found.append(LiveRun(run, age / 1e9, to_dollars(rate), tool))
    return sorted(found, key=lambda each: (-each.dollars_a_minute, -each.run.nanos, each.run.id))
