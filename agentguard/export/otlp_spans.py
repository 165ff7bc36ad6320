"""Finished spans, sent with the SDK's exporter. No tracer provider is installed or touched."""

import hashlib
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from agentguard.db.location import Location
from agentguard.db.protocol import ERRORS
from agentguard.engine.records import RunRecord, SpanRecord
from agentguard.export import conventions
from agentguard.export.collector import SCOPE, Stream
from agentguard.payloads.outbox import outbox_for
from agentguard.payloads.texts import Texts
from agentguard.payloads.transcript import RunText
from agentguard.privacy.labels import Pseudonyms, pseudonyms_for
from agentguard.runtime import shutdown

TEXT_WAIT_SECONDS = 30.0

_BATCH_SPANS = 512
_BATCH_CHARS = 1 << 20  # Many collectors refuse a request over 4 MB.
_SPANS_PER_READ = 64
_MAX_PARENTS = 20_000
_NO_TEXT = RunText("none")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)

_exiting = threading.Event()


class Spans(Stream[tuple[RunRecord, SpanRecord]]):
    def __init__(self, location: Location, resource: Resource, *, with_text: bool) -> None:
        self._resource = resource
        self._texts = Texts(location) if with_text else None
        self._sampler = TracerProvider(resource=resource, shutdown_on_exit=False).sampler
        self._max_chars = SpanLimits().max_span_attribute_length
        self._parents: OrderedDict[tuple[str, int], SpanContext] = OrderedDict()
        super().__init__("traces", location, delay=0.5)
        shutdown.before_exit(_exiting.set, first=True)

    def note_parent(self, run: RunRecord, root: SpanRecord) -> None:
        """On the agent's path, where the application's current span is known."""
        parent = trace.get_current_span().get_span_context()
        if parent.is_valid:
            self._parents[run.id, root.id] = parent
            if len(self._parents) > _MAX_PARENTS:
                self._parents.popitem(last=False)

    def _connect(self) -> None:
        self._exporter = self._exporter_class()

    def _send(self, items: list[tuple[RunRecord, SpanRecord]]) -> None:
        if self._texts is not None:
            self._wait_for_text()
        by_run = defaultdict(list)
        for run, span in items:
            by_run[run].append(span)
        names = pseudonyms_for(self._location)
        batch: list[ReadableSpan] = []
        size = 0
        for run, spans in by_run.items():
            for made, chars in self._convert(run, spans, names):
                if len(batch) >= _BATCH_SPANS or (batch and size + chars > _BATCH_CHARS):
                    self._export(batch)
                    batch, size = [], 0
                batch.append(made)
                size += chars
        if batch:
            self._export(batch)

    def _export(self, batch: list[ReadableSpan]) -> None:
        if self._exporter.export(batch) is not SpanExportResult.SUCCESS:
            self._lose(len(batch))

    def _wait_for_text(self) -> None:
        """Only the worker has scrubbed text. Spans that cannot wait for it go without."""
        outbox = outbox_for(self._location)
        backlog, deadline = outbox.backlog(), time.monotonic() + TEXT_WAIT_SECONDS
        while not outbox.wait_for(backlog, 0.4):
            if _exiting.is_set() or time.monotonic() > deadline:
                return

    def _convert(
        self, run: RunRecord, spans: list[SpanRecord], names: Pseudonyms
    ) -> Iterator[tuple[ReadableSpan, int]]:
        """Each span that is sampled, with the size of its text."""
        common = conventions.of_run(run, names)
        traces: dict[int, tuple[SpanContext | None, int | None]] = {}
        text = _NO_TEXT
        for index, span in enumerate(spans):
            if index % _SPANS_PER_READ == 0:
                text = self._read(run, spans[index : index + _SPANS_PER_READ])
            root = span
            while root.parent_id is not None:
                root = run.spans[root.parent_id]
            if root.id not in traces:
                traces[root.id] = self._trace(run, root)
            outer, trace_id = traces[root.id]
            if trace_id is None:
                continue
            words = conventions.of_text(span, text) if text.spans else {}
            attributes = common | conventions.of_span(span, names) | words
            state = outer.trace_state if outer else None
            own, parent = (
                outer if id_ is None else _context(trace_id, run, id_, state)
                for id_ in (span.id, span.parent_id)
            )
            failed = "error.type" in attributes
            error = str(text.value(span.id, "error") or "") or None
            made = ReadableSpan(
                conventions.span_name(span, names),
                own,
                parent,
                self._resource,
                self._limited(attributes),
                _trip_events(run, span, names) if span is root else (),
                kind=SpanKind.CLIENT if span.kind in ("model", "embedding") else SpanKind.INTERNAL,
                status=Status(StatusCode.ERROR, error) if failed else Status(),
                start_time=span.started_ns,
                end_time=span.ended_ns,
                instrumentation_scope=SCOPE,
            )
            yield made, sum(len(str(value)) for value in (error, *words.values()))

    def _read(self, run: RunRecord, spans: list[SpanRecord]) -> RunText:
        if self._texts is not None:
            with suppress(*ERRORS):
                return self._texts.read(run.id, [span.id for span in spans])
        return _NO_TEXT

    def _trace(self, run: RunRecord, root: SpanRecord) -> tuple[SpanContext | None, int | None]:
        """The application's span above `root`, and the id of the trace if that is sampled."""
        outer = self._parents.get((run.id, root.id))
        above = Context()
        if outer is not None:
            with suppress(KeyError):
                self._parents.move_to_end((run.id, root.id))
            above = trace.set_span_in_context(trace.NonRecordingSpan(outer), above)
        trace_id = outer.trace_id if outer else _hashed(run.id, 16)
        decision = self._sampler.should_sample(above, trace_id, root.name).decision
        return outer, trace_id if decision is Decision.RECORD_AND_SAMPLE else None

    def _limited(self, attributes: conventions.Attributes) -> conventions.Attributes:
        if self._max_chars is None:
            return attributes
        return dict(BoundedAttributes(None, attributes, max_value_len=self._max_chars))


def _context(
    trace_id: int, run: RunRecord, span_id: int, state: trace.TraceState | None
) -> SpanContext:
    # Derived, so that a child can name a parent that has not ended.
    return SpanContext(trace_id, _hashed(f"{run.id}/{span_id}", 8), False, _SAMPLED, state)


def _hashed(text: str, size: int) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=size).digest())


def _trip_events(run: RunRecord, root: SpanRecord, names: Pseudonyms) -> list[Event]:
    trip = run.trip
    if trip is None or (trip.enforced and root.outcome == "ok"):
        return []
    attributes = {
        "agentguard.trip.reason": trip.reason,
        "agentguard.trip.enforced": trip.enforced,
        "agentguard.trip.message": names.trip_message(run, trip),
    }
    return [Event("agentguard.trip", attributes, root.ended_ns)]
