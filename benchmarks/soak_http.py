"""Runs for `benchmarks.soak` that only the HTTP adapter sees, through each of four clients."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import aiohttp
import httpx2
import openai
import requests

from agentguard import Guard
from benchmarks.soak_script import Way, find_order, stall_if_asked, until_stalled

BASE = os.environ["MODEL_URL"]
URL = f"{BASE}/chat/completions"

guard = Guard()
client, session = httpx2.Client(trust_env=False), requests.Session()
async_client = httpx2.AsyncClient(
    trust_env=False, limits=httpx2.Limits(max_keepalive_connections=0)
)
sdk = openai.OpenAI(base_url=BASE, api_key="x", http_client=client)
pool = ThreadPoolExecutor(1)


def _body(question: str, **more: Any) -> dict[str, Any]:
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": question}], **more}


def _converse(question: str, poster: Any = client) -> None:
    body = _body(question)
    with guard.run():
        while True:
            message = poster.post(URL, json=body).json()["choices"][0]["message"]
            if not (calls := message.get("tool_calls")):
                return
            result = {"tool_call_id": calls[0]["id"], "content": find_order(question)}
            body["messages"] += [message, {"role": "tool", **result}]


def _ask_in_a_pool(question: str) -> None:
    with guard.run():
        pool.submit(client.post, URL, json=_body(question)).result()


def _stream(question: str) -> None:
    with guard.run():
        list(sdk.chat.completions.create(**_body(question, stream=True)))


def _leave_the_stream(question: str) -> None:
    with guard.run(), sdk.chat.completions.create(**_body(question, stream=True)) as stream:
        next(stream)


async def _ask(question: str) -> None:
    with guard.run():
        await async_client.post(URL, json=_body(question))


async def _ask_by_aiohttp(question: str) -> None:
    with guard.run():
        async with aiohttp.request("POST", URL, json=_body(question)) as response:
            await response.json()


async def _cancel(question: str) -> None:
    async def read() -> None:
        with guard.run():
            async with async_client.stream("POST", URL, json=_body(question, stream=True)):
                await stall_if_asked(question)

    task = await until_stalled(lambda: asyncio.create_task(read()))
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


WAYS = [
    Way("ok", 40, _converse),
    Way("ok", 10, lambda question: _converse(question, session)),
    Way("ok", 15, _ask_in_a_pool),
    Way("ok", 5, _stream),
    Way("ok", 12, _ask, is_async=True),
    Way("ok", 8, _ask_by_aiohttp, is_async=True),
    Way("ok", 2, _leave_the_stream),
    Way("cancelled", 4, _cancel, is_async=True, cue="stall"),
    Way("tripped", 4, _converse, cue="loop"),
]
