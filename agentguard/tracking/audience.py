"""The sinks of one run. Each hears an event once, and one that fails harms no other."""

from collections.abc import Callable, Sequence
from typing import Literal, get_args

from agentguard.engine.sinks import Part, Sink
from agentguard.engine.spans import RunRecord, Span
from agentguard.runtime import faults
from agentguard.tracking.policy import Policy

Event = Literal["run_changed", "span_started", "span_ended", "text", "tripped"]
_EVENTS: tuple[Event, ...] = get_args(Event)


class Audience:
    __slots__ = ("_listeners", "_readers", "_record", "_sinks", "hears_spans")

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._sinks: list[Sink] = []
        self._listeners: dict[Event, list[Callable[..., None]]] = {}
        self._readers: list[Callable[..., None]] = []
        self.hears_spans = False

    def seat(self, policies: Sequence[Policy]) -> None:
        """Take the sinks of `policies`. Newcomers first catch up with the run so far."""
        sinks = list(dict.fromkeys(sink for policy in policies for sink in policy.sinks))
        # Text goes where the most careful Guard allows.
        careful = min(policies, key=lambda p: p.settings.payload_ttl if p.text_sink else 0)
        if careful.text_sink is not None:
            sinks.append(careful.text_sink)
        self._listen([sink for sink in sinks if sink not in self._sinks])
        self.tell("run_changed")
        for span in self._record.spans:
            self.tell("span_started", span)
            if span.ended_ns is not None:
                self.tell("span_ended", span)
        if self._sinks:
            self._listen(sinks)
        self._sinks = sinks

    def _listen(self, sinks: list[Sink]) -> None:
        self._listeners = {
            event: [
                getattr(sink, event)
                for sink in sinks
                if getattr(type(sink), event) is not getattr(Sink, event)
            ]
            for event in _EVENTS
        }
        self._readers = self._listeners["text"]
        self.hears_spans = bool(self._listeners["span_started"] or self._listeners["span_ended"])

    def note(self, span: Span, part: Part, value: object) -> None:
        for reader in self._readers:
            try:
                reader(self._record, span, part, value)
            except Exception as error:
                faults.bug(reader.__qualname__, error)

    def tell(self, event: Event, *details: object) -> None:
        for listener in self._listeners[event]:
            try:
                listener(self._record, *details)
            except Exception as error:
                faults.bug(listener.__qualname__, error)
