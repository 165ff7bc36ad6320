"""200 parallel short calls to a dear model with no `max_tokens`, under the default cap and without.

    python -m benchmarks.fan_out [--calls N] [--delay SECONDS] [--model NAME]

Their worst cases add up to many times the cap, so a cap that only queued them would be slow. It
fails if a guarded fan-out takes over three times as long, or loses or cuts a reply.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI, DefaultAsyncHttpxClient, OpenAI

from agentguard import Guard
from agentguard.runtime import faults
from benchmarks.checks import Checks, forget_settings
from tests.support.server import ModelServer, Reply

ANSWER = "word " * 60
MAX_SLOWDOWN, ROUNDS = 3, 3


def sdk_threads(url, model, questions):
    def ask(question):
        reply = client.chat.completions.create(model=model, messages=_messages(question))
        return reply.choices[0].message.content

    with OpenAI(base_url=url, api_key="x") as client, ThreadPoolExecutor(len(questions)) as pool:
        return list(pool.map(ask, questions))


async def sdk_asyncio(url, model, questions):
    async def ask(question):
        reply = await client.chat.completions.create(model=model, messages=_messages(question))
        return reply.choices[0].message.content

    async with AsyncOpenAI(base_url=url, api_key="x") as client:
        return await asyncio.gather(*map(ask, questions))


def langchain_threads(url, model, questions):
    chat = ChatOpenAI(model=model, base_url=url, api_key="x")
    return [reply.text for reply in chat.batch(questions, {"max_concurrency": len(questions)})]


async def langchain_asyncio(url, model, questions):
    async with DefaultAsyncHttpxClient() as client:  # LangChain would keep its own open for good.
        chat = ChatOpenAI(
            model=model, base_url=url, api_key="x", http_async_client=client, timeout=60
        )
        return [reply.text for reply in await chat.abatch(questions)]


def _messages(question):
    return [{"role": "user", "content": question}]


def seconds_for(checks, fan_out, scope, options):
    questions = [f"Sum up review {n}: {'word ' * 100}" for n in range(options.calls)]
    with ModelServer([Reply(ANSWER, delay=options.delay)], limit=10 * options.calls) as server:
        started = time.perf_counter()
        with scope:
            answers = fan_out(server.url, options.model, questions)
            if asyncio.iscoroutine(answers):
                answers = asyncio.run(answers)
        seconds = time.perf_counter() - started
    if answers != [ANSWER] * options.calls or len(server.requests) != options.calls:
        checks.expect(False, f"{answers.count(ANSWER)} whole replies of {len(server.requests)}")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--delay", type=float, default=2, help="that the model takes to answer")
    parser.add_argument("--model", default="claude-opus-4-1")
    options, checks = parser.parse_args(), Checks()
    forget_settings()
    checks.topic(f"{options.calls} calls to {options.model}, each answered in {options.delay:g} s")
    with tempfile.TemporaryDirectory() as os.environ["AGENTGUARD_HOME"]:
        guard = Guard(payloads=False)
        for fan_out in (sdk_threads, sdk_asyncio, langchain_threads, langchain_asyncio):
            bare, guarded = [], []
            for _ in range(ROUNDS):
                bare.append(seconds_for(checks, fan_out, nullcontext(), options))
                guarded.append(seconds_for(checks, fan_out, guard.run(), options))
            alone, ours = statistics.median(bare), statistics.median(guarded)
            figure = f"{ours:.1f} s, against {alone:.1f} s unguarded: {ours / alone:.1f} times"
            checks.expect(ours <= MAX_SLOWDOWN * alone, f"{fan_out.__name__}: {figure}")
        guard.flush()
    checks.expect(not faults.counts, f"internal errors: {dict(faults.counts) or 0}")
    checks.exit()


if __name__ == "__main__":
    main()
