"""Tokens, cost, latency and trips, from a meter provider that the application never sees."""

import math
import os
import uuid
from typing import Any

from opentelemetry.metrics import Histogram
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExportResult, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

from agentguard.db.location import Location
from agentguard.engine.money import NANOS_PER_DOLLAR
from agentguard.engine.records import SpanRecord
from agentguard.engine.trips import Trip
from agentguard.export import conventions
from agentguard.export.collector import SCOPE, Stream
from agentguard.privacy.labels import Pseudonyms, pseudonyms_for
from agentguard.runtime.errors import SettingsError

# The buckets that the conventions advise.
_TOKEN_BUCKETS = [4**power for power in range(14)]
_SECOND_BUCKETS = [0.01 * 2**power for power in range(14)]
_AGENT_BUCKETS = [0.1 * 2**power for power in range(13)]

_DURATIONS = (
    (
        "gen_ai.client.operation.duration",
        "Duration of a model call or a retrieval.",
        _SECOND_BUCKETS,
        ("model", "embedding", "retrieval"),
    ),
    ("gen_ai.execute_tool.duration", "Duration of a tool call.", _SECOND_BUCKETS, ("tool",)),
    ("gen_ai.invoke_agent.duration", "Duration of an agent's work.", _AGENT_BUCKETS, ("agent",)),
)


class Metrics(Stream[SpanRecord | Trip]):
    def __init__(self, location: Location, resource: Resource) -> None:
        self._resource = resource
        interval = os.environ.get("OTEL_METRIC_EXPORT_INTERVAL", "").strip() or "60000"
        if not interval.isdecimal():
            raise SettingsError(
                f"OTEL_METRIC_EXPORT_INTERVAL must be whole milliseconds, not {interval!r}."
            )
        super().__init__("metrics", location, delay=min(int(interval) / 1000, 86_400))

    def _connect(self) -> None:
        lose = self._lose

        class Exporter(self._exporter_class):  # type: ignore[misc, name-defined]
            def export(self, *args: Any, **kwargs: Any) -> Any:
                result = super().export(*args, **kwargs)
                if result is not MetricExportResult.SUCCESS:
                    lose(1)
                return result

        # With no interval the reader has no thread of its own, which would hold up the exit.
        self._reader = PeriodicExportingMetricReader(Exporter(), export_interval_millis=math.inf)
        # Processes that shared an identity would overwrite each other's running totals.
        resource = self._resource.merge(Resource({"service.instance.id": str(uuid.uuid4())}))
        self._provider = MeterProvider([self._reader], resource, shutdown_on_exit=False)
        meter = self._provider.get_meter(SCOPE.name, SCOPE.version)
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens of a model call.",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        )
        self._durations: dict[str, Histogram] = {}
        for name, about, buckets, kinds in _DURATIONS:
            histogram = meter.create_histogram(
                name, "s", about, explicit_bucket_boundaries_advisory=buckets
            )
            self._durations |= dict.fromkeys(kinds, histogram)
        self._cost = meter.create_counter("agentguard.cost", "{USD}", "Dollars spent.")
        self._trips = meter.create_counter("agentguard.trips", "{trip}", "Runs that tripped.")

    def _send(self, items: list[SpanRecord | Trip]) -> None:
        names = pseudonyms_for(self._location)
        for item in items:
            if isinstance(item, SpanRecord):
                self._record(item, names)
            else:
                about = {"reason": item.reason, "enforced": item.enforced}
                self._trips.add(1, {f"agentguard.trip.{k}": v for k, v in about.items()})
        self._reader.collect()

    def _record(self, span: SpanRecord, names: Pseudonyms) -> None:
        attributes = conventions.operation(span, names)
        if span.kind in self._durations and span.outcome != "refused":  # That tool never ran.
            self._durations[span.kind].record(span.latency or 0.0, attributes)
        attributes = {key: value for key, value in attributes.items() if key != "error.type"}
        if span.nanos:
            self._cost.add(span.nanos / NANOS_PER_DOLLAR, attributes)
        for kind, count in zip(("input", "output"), span.usage[:2], strict=True):
            if count:
                self._tokens.record(count, attributes | {"gen_ai.token.type": kind})
