"""Text with no agent: said to the sender, or written to the store as the worker would."""

import time

import orjson

from agentguard.engine.sinks import Sink
from agentguard.payloads.payload import map_leaves
from agentguard.payloads.sink import payload_sink_for
from agentguard.payloads.snapshot import snapshot
from agentguard.payloads.texts import Entry, Texts
from agentguard.settings import load
from tests.support.records import Script

SCRIPT = """
import sys
from agentguard.engine.records import RunRecord, SpanRecord
from agentguard.payloads.sink import payload_sink_for
from agentguard.settings import load

sink, run = payload_sink_for(load()), RunRecord(sys.argv[1], "job", {}, 0)
for n in range(int(sys.argv[2])):
    text = f"Order {n} is for maria@example.com. " + "The parcel left the depot.\\n" * 75
    sink.text(run, SpanRecord(n, None, "tool", "find", "job", 0), "output", text)
"""


class Speaker:
    def __init__(self, **settings):
        self.settings = load(**settings)
        self.sink = payload_sink_for(self.settings)
        self.script = Script(Sink())
        self.id = self.script.run.id

    def say(self, value, part="output"):
        span = self.script.open("tool", "find")
        self.sink.text(self.script.run, span, part, value)
        return span.id

    def read(self):
        return Texts(self.settings.location).read(self.id)

    def stored(self):
        assert self.sink.flush(120)
        return [text.value for span in self.read().spans.values() for text in span.values()]


def entry(run_id, span_id, part, value, ttl=3600):
    payload = map_leaves(orjson.loads(snapshot(value)), orjson.dumps)
    return Entry(run_id, span_id, part, time.time_ns() + round(ttl * 1e9), payload)
