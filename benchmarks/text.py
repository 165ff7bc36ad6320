"""What text and OpenTelemetry cost the agent's process: CPU, bytes on disk, and delay at exit.

python -m benchmarks.text
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from agentguard.engine.messages import Message, PromptChange, ToolCall
from agentguard.engine.records import RunRecord, SpanRecord, Usage
from agentguard.engine.sinks import Sink
from agentguard.export.otlp import otlp_sink
from agentguard.guard import Guard
from agentguard.payloads.outbox import outbox_for
from agentguard.payloads.sink import payload_sink_for
from agentguard.payloads.status import worker_status
from agentguard.settings import load
from tests.support.errands import long_run, tool_result
from tests.support.receiver import Receiver
from tests.support.worker import kill_worker, stop_worker

JOB = """
import sys, time
from agentguard.guard import Guard
guard = Guard(max_steps=None, **eval(sys.argv[1]))
try:
    with guard.run() as run:
        for n in [*range(200), 0, 0, 0]:
            with run.tool("find", n) as tool:
                tool.record(f"Order {n} has left the depot. " * 70)
except RuntimeError:
    print(time.time(), flush=True)
"""


def cpu_per_step(sink: Sink, settle: Any, steps: int, size: int = 2048, pause: float = 0) -> float:
    """Microseconds of all threads, until `settle` has seen the steps off."""
    run, now = RunRecord(os.urandom(13).hex(), "bench", {}, 0), time.time_ns()
    run.spans.append(SpanRecord(0, None, "agent", "bench", "bench", now))
    work = []
    for n in range(steps):
        model = SpanRecord(
            2 * n + 1, 0, "model", "gpt-4o", "bench", now, now + 9, "ok", None, n, "openai"
        )
        model.usage, model.nanos = Usage(900, 30), 2_550_000
        tool = SpanRecord(2 * n + 2, 0, "tool", "find", "bench", now, now + 9, "ok")
        reply = Message("assistant", "", [ToolCall(f"call_{n}", "find", {"order": n})])
        added = [reply, Message("tool", text := tool_result(n, size), call_id=f"call_{n}")]
        run.spans += model, tool
        work.append((model, tool, PromptChange(None, 0, added, None), reply, text))
    started = time.process_time()
    for model, tool, change, reply, text in work:
        sink.text(run, model, "input", change)
        sink.text(run, model, "output", reply)
        sink.span_ended(run, model)
        sink.text(run, tool, "input", reply.calls[0].args)
        sink.text(run, tool, "output", text)
        sink.span_ended(run, tool)
        if pause:
            time.sleep(pause)
    settle()
    return (time.process_time() - started) / steps * 1e6


def sender_cpu(home: Path) -> None:
    sink, outbox = payload_sink_for(load(home=home)), outbox_for(home)
    for steps, size in [(1, 2048), (20, 2048), (200, 2048), (1000, 2048), (10, 200_000)]:
        rounds = []
        for _ in range(3):
            rounds.append(cpu_per_step(sink, lambda: outbox._batch_worker.flush(None), steps, size))
            assert sink.flush(600)
        print(f"sender, {steps:>4} steps of {size:>7,} bytes: {median(rounds):6.0f} us a step")
    paced, idle = (cpu_per_step(each, lambda: None, 10, pause=1) for each in (sink, Sink()))
    print(f"sender, one step a second: {paced - idle:.0f} us a step")
    worker = psutil.Process(worker_status(home).pid)
    print(f"worker: {worker.memory_info().rss / 1e6:.0f} MB")


def otlp_cpu(home: Path) -> None:
    with Receiver() as collector:
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
        sink = otlp_sink(load(home=home))
        rounds = [cpu_per_step(sink, lambda: sink.flush(None), 1000) for _ in range(3)]
    print(f"OpenTelemetry: {median(rounds):.0f} us a step")


def bytes_stored(home: Path) -> None:
    guard = Guard(home=home, max_steps=None, max_cost=None)
    long_run(guard, 200)
    assert guard.flush(600)
    sizes = {path.name: path.stat().st_size for path in home.glob("*.db*")}
    print(f"200 steps: {sum(sizes.values()) / 1e3:.0f} kB, {sizes['texts.db'] / 1e3:.0f} of text")


def exit_delay(home: Path, what: str, **settings: object) -> None:
    delays = []
    for _ in range(5):
        command = [sys.executable, "-c", JOB, repr({"home": str(home), **settings})]
        ended = subprocess.run(command, capture_output=True, check=True).stdout
        delays.append(time.time() - float(ended))
        kill_worker(home)
    print(f"exit, {what}: median {median(delays):.2f} s, worst {max(delays):.2f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (sender_cpu, otlp_cpu, bytes_stored):
            try:
                measure(home := Path(scratch, measure.__name__))
            finally:
                stop_worker(home)
        exit_delay(home, "no text", payloads=False)
        exit_delay(home, "200 results and no worker yet")
        with Receiver(None) as silent:
            os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = silent.url
            exit_delay(home, "silent collector and webhook", otlp=True, webhook=silent.url)


if __name__ == "__main__":
    main()
