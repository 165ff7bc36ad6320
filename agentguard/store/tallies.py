"""A run's sums by tool, model, agent and span name, made as its spans are written.

Statistics read these and not the spans: there are far fewer, and they lie in order of name and
time. Each keeps all its latencies, so percentiles are exact.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from agentguard.db.protocol import Row, marks, upsert
from agentguard.engine.records import SpanRecord
from agentguard.privacy.labels import Pseudonyms

# A long run gets a new row after this many spans, so that adding to one never gets slower.
_SPANS_PER_PART = 256

_DIMENSIONS = {
    "model": "model",
    "embedding": "model",
    "tool": "tool",
    "agent": "agent",
    "retrieval": "span",
    "custom": "span",
}

_SUMS = "errors input_tokens output_tokens nanos turn_nanos choosing_nanos carrying_nanos"
_counts = attrgetter(*_SUMS.split(), "estimated", "assumed")

ADD = upsert(
    "tallies",
    "dimension name started_ns run part",
    f"{_SUMS} estimated assumed latencies",
    **{name: f"tallies.{name} + excluded.{name}" for name in _SUMS.split()},
    estimated="tallies.estimated | excluded.estimated",
    assumed="tallies.assumed | excluded.assumed",
    latencies="tallies.latencies || excluded.latencies",
)


def of_runs(action: str, runs: Row) -> Iterator[str]:
    """Statements on the tallies of these runs. They take the first and last start, then the runs.

    The rows lie in order of name and time, so each steps from name to name, and reads no others.
    """
    for dimension in sorted(set(_DIMENSIONS.values())):
        rows = f"FROM tallies WHERE dimension = '{dimension}'"
        yield f"""WITH RECURSIVE names (name) AS (
            SELECT min(name) {rows} UNION ALL
            SELECT (SELECT min(name) {rows} AND name > names.name) FROM names WHERE name IS NOT NULL
        ) {action} {rows} AND name IN (SELECT name FROM names)
        AND started_ns BETWEEN ? AND ? AND +run IN ({marks(runs)})"""


@dataclass(slots=True)
class _Tally:
    errors: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    nanos: int = 0
    turn_nanos: int = 0
    choosing_nanos: int = 0
    carrying_nanos: int = 0
    estimated: int = 0
    assumed: int = 0
    latencies: list[str] = field(default_factory=list)


class Tallies:
    """What some of one run's spans add. Their names are already as they are stored."""

    def __init__(self, spans: Sequence[SpanRecord], names: Pseudonyms) -> None:
        self._names = names
        self._spans = spans
        self._tallies: defaultdict[tuple[str, str, int], _Tally] = defaultdict(_Tally)

    def add(self, span: SpanRecord) -> None:
        if span.outcome == "refused" or not span.ran:
            return
        part = span.id // _SPANS_PER_PART
        own = self._tallies[_DIMENSIONS[span.kind], span.name, part]
        # A call that waits for a person counts when it runs again.
        if span.outcome != "interrupted" or span.kind == "agent":
            own.latencies.append(f",{(span.ended_ns or span.started_ns) - span.started_ns}")
        own.errors += span.outcome == "error"
        if span.nanos or span.usage.input_tokens or span.usage.output_tokens:
            for dimension, name in self._payers(span):
                tally = self._tallies[dimension, name, part]
                tally.nanos += span.nanos
                tally.input_tokens += span.usage.input_tokens
                tally.output_tokens += span.usage.output_tokens
                tally.estimated |= span.estimated
                tally.assumed |= span.assumed
        if span.proposed or span.carried:
            self._add_turn(span, part)

    def _payers(self, span: SpanRecord) -> set[tuple[str, str]]:
        """The span itself, its agent, and each tool or named span that it ran inside."""
        payers = {(_DIMENSIONS[span.kind], span.name), ("agent", span.agent)}
        while span.parent_id is not None and span.parent_id < min(span.id, len(self._spans)):
            span = self._spans[span.parent_id]
            if (dimension := _DIMENSIONS[span.kind]) in ("tool", "span"):
                payers.add((dimension, self._names.name(span.name)))
        return payers

    def _add_turn(self, span: SpanRecord, part: int) -> None:
        """Charge a model call to the tools whose results it carried and the calls it proposed."""
        rest = span.nanos
        for tool, nanos in (span.carried or {}).items():
            tally = self._tallies["tool", tool, part]
            tally.carrying_nanos += nanos
            tally.estimated |= span.estimated
            tally.assumed |= span.assumed
            rest -= nanos
        calls = len(span.proposed)
        for index, tool in enumerate(span.proposed):
            # Adding the index hands out the remainder, so the shares add up exactly.
            tally = self._tallies["tool", tool, part]
            tally.turn_nanos += (span.nanos + index) // calls
            tally.choosing_nanos += (max(rest, 0) + index) // calls
            tally.input_tokens += (span.usage.input_tokens + index) // calls
            tally.output_tokens += (span.usage.output_tokens + index) // calls
            tally.estimated |= span.estimated
            tally.assumed |= span.assumed

    def rows(self, run: int, started_ns: int) -> Iterator[Row]:
        """The rows of `ADD`."""
        for (dimension, name, part), tally in self._tallies.items():
            yield dimension, name, started_ns, run, part, *_counts(tally), "".join(tally.latencies)
