"""Takes a span's text as it is now, and leaves it in the outbox."""

from dataclasses import replace
from pathlib import Path
from time import time_ns
from typing import TYPE_CHECKING

from agentguard.engine.sinks import Part, Sink
from agentguard.engine.spans import RunRecord, Span
from agentguard.privacy.options import ScrubOptions, find_model
from agentguard.privacy.outbox import outbox_for
from agentguard.privacy.protocol import write_text
from agentguard.privacy.snapshot import snapshot

if TYPE_CHECKING:
    from agentguard.settings import Settings


class Sender(Sink):
    """A way into the outbox. Guards that share a home may scrub and expire differently."""

    def __init__(self, home: Path, options: ScrubOptions, ttl: float) -> None:
        self._outbox = outbox_for(home)
        if options.ner_model is not None:  # The worker has another working folder.
            options = replace(options, ner_model=find_model(options) or options.ner_model)
        self._tray = self._outbox.tray(options.to_json())
        self._ttl_ns = round(ttl * 1e9)
        self._outbox.shortest_ttl = min(self._outbox.shortest_ttl, ttl)

    def text(self, run: RunRecord, span: Span, part: Part, value: object) -> None:
        outbox, place = self._outbox, (run.id, span.id, part, time_ns() + self._ttl_ns)
        try:
            line = write_text(place, snapshot(value))
        except Exception:  # Such as a dict that another thread is changing.
            line = outbox.withhold(place, "failed")
        self._tray.append(line)
        outbox.loose += len(line)
        if outbox.loose > outbox.alarm:
            outbox.attend()

    def flush(self, timeout: float | None) -> bool:
        return self._outbox.flush(timeout)


_senders: dict[tuple[Path, ScrubOptions, float], Sender] = {}


def sender_for(settings: "Settings") -> Sink:
    key = (settings.home, settings.scrub_options, settings.payload_ttl)
    return _senders.get(key) or _senders.setdefault(key, Sender(*key))
