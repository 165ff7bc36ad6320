"""The sinks of one run. Each hears an event once, and one that fails harms no other."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, get_args

from agentguard.engine.records import RunRecord
from agentguard.engine.sinks import Sink
from agentguard.runtime import faults
from agentguard.tracking.policy import Policy

Event = Literal["run_changed", "span_started", "span_ended", "text", "tripped"]
_EVENTS: tuple[Event, ...] = get_args(Event)


class Audience:
    __slots__ = ("_listeners", "_record", "_sinks", "hears_spans")

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._sinks: tuple[Sink, ...] = ()
        self._listeners: dict[Event, list[Callable[..., None]]] = {}
        self.hears_spans = False

    def seat(self, policies: Sequence[Policy]) -> None:
        """Take the sinks of `policies`. Newcomers first catch up with the run so far."""
        sinks = _sinks_of(policies)
        self._listen(tuple([sink for sink in sinks if sink not in self._sinks]))
        self.tell("run_changed")
        for span in self._record.spans:
            self.tell("span_started", span)
            if span.ended_ns is not None:
                self.tell("span_ended", span)
        if self._sinks:
            self._listen(sinks)
        self._sinks = sinks

    def _listen(self, sinks: tuple[Sink, ...]) -> None:
        self._listeners = _listeners(sinks)
        self.hears_spans = bool(self._listeners["span_started"] or self._listeners["span_ended"])

    def tell(self, event: Event, *details: object) -> None:
        for listener in self._listeners[event]:
            try:
                listener(self._record, *details)
            except Exception as error:
                faults.bug(listener.__qualname__, error)


def _sinks_of(policies: Sequence[Policy]) -> tuple[Sink, ...]:
    sinks: list[Sink | None] = []
    careful = policies[0]  # Text goes where the most careful Guard allows.
    for policy in policies:
        sinks += policy.sinks
        if policy.text_seconds < careful.text_seconds:
            careful = policy
    return tuple(filter(None, dict.fromkeys([*sinks, careful.text_sink])))


@lru_cache(maxsize=64)
def _listeners(sinks: tuple[Sink, ...]) -> dict[Event, list[Callable[..., None]]]:
    return {
        event: [
            getattr(sink, event)
            for sink in sinks
            if getattr(type(sink), event) is not getattr(Sink, event)
        ]
        for event in _EVENTS
    }
