"""What is new in a run since it was last stored, read while its own threads go on."""

from typing import NamedTuple

from agentguard.engine.records import Outcome, RunRecord, SpanRecord
from agentguard.engine.turns import Turn


class Bookmark(NamedTuple):
    """How much of each of a run's lists is stored, and the cost of those spans."""

    spans: int
    ended_spans: int
    turns: int
    nanos: int


START = Bookmark(0, 0, 0, 0)


class Changes(NamedTuple):
    opened: set[SpanRecord]
    """The new spans that have not ended."""
    ended: list[SpanRecord]
    turns: set[Turn]
    ended_ns: int | None
    """This and the next two are the run's as of these spans. By now it may be further on."""
    outcome: Outcome
    nanos: int
    bookmark: Bookmark


def changes_since(run: RunRecord, mark: Bookmark) -> Changes:
    # In this order, an ended run comes with all its spans, and a span with its parent.
    ended_ns, outcome, total = run.ended_ns, run.outcome, run.nanos
    turns = run.turns[mark.turns :]
    ended = run.ended_spans[mark.ended_spans :]
    new = run.spans[mark.spans :]
    nanos = mark.nanos + sum([span.nanos for span in ended])
    reached = Bookmark(
        mark.spans + len(new), mark.ended_spans + len(ended), mark.turns + len(turns), nanos
    )
    if ended_ns is None:
        outcome, total = "running", nanos
    return Changes(set(new).difference(ended), ended, set(turns), ended_ns, outcome, total, reached)
