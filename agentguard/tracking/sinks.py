"""The sinks of one run. Each hears an event once, and one that fails harms no other."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, get_args

from agentguard.engine.records import RunRecord
from agentguard.engine.sinks import Sink
from agentguard.runtime import faults
from agentguard.store.recorder import Recorder
from agentguard.tracking.policy import Policy

Event = Literal["run_changed", "span_started", "span_ended", "text", "tripped"]


class Sinks:
    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._sinks: Sequence[Sink] = ()
        self._listeners = _listeners(())

    def follow(self, policies: Sequence[Policy]) -> None:
        """Report to the sinks of `policies`. New ones first catch up with the run so far."""
        storing = [policy for policy in policies if policy.stores_alone] or policies
        strictest = min(storing, key=lambda policy: policy.text_seconds)
        wanted = [
            sink
            for policy in policies
            for sink in policy.sinks
            if policy in storing or not isinstance(sink, Recorder)
        ]
        sinks = tuple(filter(None, dict.fromkeys([*wanted, strictest.text_sink])))
        self._listeners = _listeners(tuple(sink for sink in sinks if sink not in self._sinks))
        self.tell("run_changed")
        for span in self._record.spans:
            self.tell("span_started", span)
            if span.ended_ns is not None:
                self.tell("span_ended", span)
        self._sinks, self._listeners = sinks, _listeners(sinks)

    def tell(self, event: Event, *details: object) -> None:
        for listener in self._listeners[event]:
            try:
                listener(self._record, *details)
            except Exception as error:
                faults.bug(listener.__qualname__, error)


@lru_cache(maxsize=64)
def _listeners(sinks: tuple[Sink, ...]) -> dict[Event, list[Callable[..., None]]]:
    """For each event, the methods that override it. Most sinks care for one or two."""
    return {
        event: [
            getattr(sink, event)
            for sink in sinks
            if getattr(type(sink), event) is not getattr(Sink, event)
        ]
        for event in get_args(Event)
    }
