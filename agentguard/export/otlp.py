"""Spans and metrics for any OpenTelemetry collector. The agent's path only queues them."""

import os
import time
from typing import TYPE_CHECKING

from agentguard.db.location import Location
from agentguard.engine.records import RunRecord, SpanRecord
from agentguard.engine.sinks import Sink
from agentguard.engine.trips import Trip
from agentguard.runtime import faults
from agentguard.runtime.extras import needs_extra

if TYPE_CHECKING:
    from agentguard.settings import Settings


class Otlp(Sink):
    def __init__(self, location: Location, with_text: bool) -> None:
        with needs_extra("otlp"):
            from opentelemetry.sdk.resources import Resource

            from agentguard.export.collector import wanted
            from agentguard.export.otlp_metrics import Metrics
            from agentguard.export.otlp_spans import Spans

            # Now, and not at the first export: it needs a thread pool, and that may be at exit.
            resource = Resource.create()
            self._spans = (
                Spans(location, resource, with_text=with_text) if wanted("traces") else None
            )
            self._metrics = Metrics(location, resource) if wanted("metrics") else None

    def span_started(self, run: RunRecord, span: SpanRecord) -> None:
        if span.parent_id is None and self._spans:
            self._spans.note_parent(run, span)

    def span_ended(self, run: RunRecord, span: SpanRecord) -> None:
        if self._spans:
            self._spans.put((run, span))
        if self._metrics:
            self._metrics.put(span)

    def tripped(self, run: RunRecord, trip: Trip) -> None:
        if self._metrics:
            self._metrics.put(trip)

    def flush(self, timeout: float | None) -> bool:
        streams = [stream for stream in (self._spans, self._metrics) if stream]
        started = time.monotonic()
        for sent in [stream.hurry() for stream in streams]:
            if not sent.wait(None if timeout is None else started + timeout - time.monotonic()):
                return False
        return False not in [stream.lost_none() for stream in streams]


_sinks: dict[object, Otlp] = {}


def otlp_sink(settings: "Settings") -> Sink:
    """Guards that export alike share a sink, so a run that both see is sent once."""
    if settings.otlp_text and not settings.payloads:
        faults.warn_once("otlp_text", "otlp_text sends no text while payloads is off.")
    variables = frozenset(pair for pair in os.environ.items() if pair[0].startswith("OTEL_"))
    how = settings.location, settings.otlp_text and settings.payloads
    return _sinks.get((how, variables)) or _sinks.setdefault((how, variables), Otlp(*how))
