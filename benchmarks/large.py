"""The CPU to refuse a 50 MB prompt, to pass a long stream on, and to list many live runs.

python -m benchmarks.large
"""

import contextvars
import os
import random
import tempfile
import time
from contextlib import ExitStack, nullcontext

import httpx2
import orjson
from click.testing import CliRunner
from langchain_openai import ChatOpenAI

from agentguard import CircuitBreakerException, Guard
from agentguard.cli import top
from benchmarks.checks import forget_settings
from benchmarks.results import prose
from tests.support.provider_bodies import server_sent

URL = "http://127.0.0.1:9/v1"
MB = 2**20


def milliseconds(work):
    """The least of three, in this thread."""
    times = []
    for _ in range(3):
        started = time.thread_time()
        work()
        times.append(time.thread_time() - started)
    return min(times) * 1e3


def client_of(pieces):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(pieces)))
    return httpx2.Client(transport=transport, base_url=URL)


def refusals(guard):
    def refused(ask):
        try:
            with guard.run() as run:
                ask(run)
        except CircuitBreakerException:
            return
        raise AssertionError("It was not refused.")

    client, text = client_of([]), prose(random.Random(1), MB)
    chat = ChatOpenAI(model="gpt-4o", api_key="x", base_url=URL, http_client=client)
    for shape, texts in {
        "one message": [text * 50],
        "25,000 messages": [text[at : at + 2100] for at in range(25_000)],
    }.items():
        messages = [{"role": "user", "content": each} for each in texts]
        body = orjson.dumps({"model": "gpt-4o", "messages": messages})
        ways = {
            "a scope": lambda run, sent=messages: run.model_call("gpt-4o", sent).__enter__(),
            "HTTP": lambda _, sent=body: client.post("/chat/completions", content=sent),
            "LangChain": lambda _, sent=messages: chat.invoke(sent),
        }
        for way, ask in ways.items():
            yield (
                f"Refusing 50 MB in {shape}, through {way}",
                milliseconds(lambda a=ask: refused(a)),
            )


def streams(guard):
    def read(client, scope):
        body = {"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
        with scope:
            client.post("/chat/completions", json=body)

    for count in (1_000, 30_000):
        words = prose(random.Random(2), count * 12).split()[:count]
        events = [{"choices": [{"index": 0, "delta": {"content": f" {word}"}}]} for word in words]
        client = client_of([server_sent([event]) for event in events])
        bare = milliseconds(lambda client=client: read(client, nullcontext()))
        ours = milliseconds(lambda client=client: read(client, guard.run()))
        yield f"Added to a stream of {count:,} events, through HTTP", ours - bare


def live_runs(guard):
    def start():
        stack = ExitStack()
        run = stack.enter_context(guard.run("support", labels={"customer": "acme"}))
        for step in range(10):
            with run.model_call("gpt-4o", f"Step {step}.") as call:
                call.record(input_tokens=100, output_tokens=10)
        return stack

    def show():
        assert f"{len(live):,} live runs" in CliRunner().invoke(top.command, ["--once"]).output

    live = []
    for count in (10, 1_000):
        while len(live) < count:
            live.append((context := contextvars.Context(), context.run(start)))
        guard.flush(60)
        yield (
            f"`agentguard top --once` with {count:,} live runs, after start-up",
            milliseconds(show),
        )
    for context, stack in live:
        context.run(stack.close)


def main():
    forget_settings()
    with tempfile.TemporaryDirectory() as os.environ["AGENTGUARD_HOME"]:
        guard = Guard(payloads=False)
        print("| What | CPU, ms |\n|---|--:|")
        for measure in (refusals, streams, live_runs):
            for name, figure in measure(guard):
                print(f"| {name} | {figure:,.0f} |", flush=True)
        guard.flush(60)


if __name__ == "__main__":
    main()
