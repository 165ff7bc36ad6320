"""The sink for text: it gives each one its scrub options and its expiry."""

from dataclasses import replace
from time import time_ns

from agentguard.db.location import Location
from agentguard.engine.records import RunRecord, SpanRecord
from agentguard.engine.sinks import Part, Sink
from agentguard.payloads.outbox import outbox_for
from agentguard.privacy.options import ScrubOptions, find_model
from agentguard.settings import Settings


class PayloadSink(Sink):
    """A way into the outbox. Guards that share a home may scrub and expire differently."""

    def __init__(self, location: Location, options: ScrubOptions, ttl: float) -> None:
        self._outbox = outbox_for(location)
        if options.ner_model is not None:  # The worker has another working folder.
            options = replace(options, ner_model=find_model(options) or options.ner_model)
        self._options = options.to_json()
        self._ttl_ns = round(ttl * 1e9)
        self._outbox.shortest_ttl = min(self._outbox.shortest_ttl, ttl)

    def text(self, run: RunRecord, span: SpanRecord, part: Part, value: object) -> None:
        place = run.id, span.id, part, time_ns() + self._ttl_ns
        self._outbox.put(self._options, place, value)

    def flush(self, timeout: float | None) -> bool:
        return self._outbox.flush(timeout)


_sinks: dict[tuple[Location, ScrubOptions, float], PayloadSink] = {}


def payload_sink_for(settings: Settings) -> Sink:
    ttl = min(settings.payload_ttl, settings.metadata_ttl or settings.payload_ttl)
    key = (settings.location, settings.scrub_options, ttl)
    return _sinks.get(key) or _sinks.setdefault(key, PayloadSink(*key))
