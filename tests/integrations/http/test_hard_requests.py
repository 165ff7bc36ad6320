"""Requests that are hard to see, to place or to limit. Each is booked once, within the cap."""

import asyncio
import gc
import gzip
import io
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial

import aiohttp
import anyio
import httpx2
import pytest
import requests
from langchain_core.caches import InMemoryCache
from langchain_openai import ChatOpenAI
from langchain_openai import OpenAI as Completions
from llama_index.core.llms import ChatMessage, MockLLM
from llama_index.core.tools import FunctionTool
from llama_index.llms.openai import OpenAI

import agentguard
from agentguard import CircuitBreakerException, Guard
from agentguard.cost import waits
from agentguard.providers.openai_chat import Chat
from agentguard_llamaindex import _translate as llamaindex_translate
from tests.integrations.http import rig
from tests.integrations.http.test_booked_once import USAGE, calls_of
from tests.integrations.http.test_caps import broken, limits, report
from tests.support.server import Reply

HI = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
BODY = json.dumps(HI).encode()
JSON = {"content-type": "application/json"}
COUNTED = {"usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
NOWHERE = "http://127.0.0.1/v1"


def mocked(answer):
    """A client whose every request gets `answer(request)`."""
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=answer(request)))
    return httpx2.Client(transport=transport)


# Whose request it is.


class InAPool(ChatOpenAI):
    def _generate(self, *args, **kwargs):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(partial(super()._generate, *args, **kwargs)).result()


def test_a_model_that_sends_from_another_thread_is_booked_once(server):
    with Guard().run() as run:
        InAPool(model="gpt-4o", base_url=server.url, api_key="x").invoke("Hi")
    assert (len(calls_of(run)), run.cost) == (1, rig.bill(server))


def test_a_batch_that_is_partly_cached_is_booked_once(server):
    model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x", cache=InMemoryCache())
    prompts = [model._convert_input(text).to_messages() for text in ("Known.", "New.")]
    with Guard().run() as run:
        model.generate(prompts[:1])
        model.generate(prompts)
    assert (len(server.requests), run.cost) == (2, rig.bill(server))


def test_one_request_for_a_whole_batch_is_booked_once():
    choices = [{"text": "Yes.", "index": n, "finish_reason": "stop"} for n in range(3)]
    client = mocked(lambda _: {"choices": choices, **COUNTED})
    model = Completions(model="gpt-4o", base_url=NOWHERE, api_key="x", http_client=client)
    with Guard().run() as run:
        model.generate(["One?", "Two?", "Three?"])
    assert run.cost == Decimal("0.0035")


@pytest.mark.parametrize("reader", ["a scope", "a tool"])
def test_a_stream_that_is_first_read_in_a_later_span_is_booked_once(server, reader):
    llm = OpenAI(model="gpt-4o", api_base=server.url, api_key="x", additional_kwargs=USAGE)
    with Guard().run() as run:
        stream = llm.stream_chat([ChatMessage("Hi")])
        if reader == "a tool":
            FunctionTool.from_defaults(lambda: len(list(stream)), name="speak").call()
        else:
            with run.tool("speak"):
                list(stream)
    assert (len(calls_of(run)), run.cost) == (1, rig.bill(server))


async def test_a_call_after_a_cancelled_one_is_a_call_of_its_own(server):
    def script(request):
        if request.index == 0:
            loop.call_soon_threadsafe(limit.reschedule, 0)
        return Reply("Done.", delay=60 * (request.index == 0))

    server.script, loop = script, asyncio.get_running_loop()
    model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x")
    with Guard().run() as run:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit:
                await model.ainvoke("Hi")
        await rig.ask(rig.async_gpt(server))
    assert [span.outcome for span in calls_of(run)] == ["cancelled", "ok"]


@pytest.mark.parametrize(("said", "runs"), [("Observation: page {}", 1), ("And page {}?", 3)])
def test_results_that_come_as_user_text_continue_the_run(server, said, runs):
    client, messages = rig.gpt(server), list(HI["messages"])
    agentguard.install()
    try:
        for n in range(3):
            client.chat.completions.create(model="gpt-4o", messages=messages)
            messages += [{"role": "assistant", "content": f"Action: read {n}"}]
            messages += [{"role": "user", "content": said.format(n)}]
        assert len(agentguard.runs()) == runs
    finally:
        agentguard.uninstall()


async def test_generators_that_one_task_reads_in_turn_each_keep_the_tasks_that_they_start(server):
    guard, client, runs = Guard(), rig.async_gpt(server), {}

    async def answer(words):
        with guard.run(labels={"customer": str(words)}) as runs[words]:
            for n in range(2):
                yield
                await asyncio.gather(rig.ask(client, f"{n} " * words))

    generators = answer(10), answer(90)
    for generator in generators * 3:
        await anext(generator, None)
    sent = {words: [s.usage.input_tokens for s in calls_of(run)] for words, run in runs.items()}
    assert sent == {10: [13, 13], 90: [93, 93]}


# Bodies.


def by_aiohttp(url, **options):
    async def post():
        async with aiohttp.ClientSession() as session, session.post(url, **options) as response:
            await response.read()

    asyncio.run(post())


async def pieces():
    yield BODY[:9]
    yield BODY[9:]


def by_async_httpx(url):
    asyncio.run(httpx2.AsyncClient(verify=rig.TLS).post(url, content=pieces()))


UPLOADS = {
    "httpx": lambda url: httpx2.post(url, content=iter([BODY[:9], BODY[9:]]), verify=rig.TLS),
    "async httpx": by_async_httpx,
    "requests": lambda url: requests.post(url, data=iter([BODY[:9], BODY[9:]])),
    "requests' file": lambda url: requests.post(url, data=io.BytesIO(BODY)),
    "aiohttp": lambda url: by_aiohttp(url, data=pieces()),
    "aiohttp's file": lambda url: by_aiohttp(url, data=io.BytesIO(BODY), headers=JSON),
    "aiohttp's payload": lambda url: by_aiohttp(url, data=aiohttp.JsonPayload(HI)),
}


@pytest.mark.parametrize("upload", UPLOADS)
def test_a_body_that_is_uploaded_in_pieces_is_metered(server, upload):
    with Guard(max_cost=0.02).run() as run:
        UPLOADS[upload](f"{server.url}/chat/completions")
    assert run.cost == rig.bill(server) > 0
    assert 1990 < limits(server)[0] < 2000


def test_a_compressed_body_is_metered():
    sent = []
    client = mocked(lambda request: sent.append(gzip.decompress(request.content)) or COUNTED)
    with Guard(max_cost=0.02).run() as run:
        client.post(f"{NOWHERE}/chat/completions", content=gzip.compress(BODY))
    assert run.cost == Decimal("0.0035")
    assert 1990 < json.loads(sent[0])["max_tokens"] < 2000


def test_a_reply_that_is_written_later_is_charged_its_allowance():
    client = mocked(lambda _: {"status": "queued", "output": [], "usage": None})
    with Guard().run() as run:
        client.post(f"{NOWHERE}/responses", json={"model": "gpt-4o", "input": "Hi"})
    assert [(s.usage.output_tokens, s.estimated) for s in calls_of(run)] == [(1024, True)]


# Limits.


def test_aiohttp_raises_for_the_callers_errors_and_not_for_a_limit_of_ours(server):
    server.script = [Reply("max_tokens: 9000 > 2048", status=400), "Done.", Reply(status=500)]
    post = partial(by_aiohttp, f"{server.url}/chat/completions", json=HI, raise_for_status=True)
    with Guard(max_cost=0.10).run():
        post()
        with pytest.raises(aiohttp.ClientResponseError, match="500"):
            post()


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, "max_tokens is out of range"),
        (402, "It needs more credits, or fewer max_tokens. You can only afford 2900"),
        (413, "Request too large for the tokens a minute: Limit 3000, Requested 10050"),
    ],
)
def test_a_limit_that_says_nothing_of_the_models_own_is_still_sent(server, status, said):
    refusal = Reply(said, status=status)
    server.script = lambda request: refusal if (request.max_tokens or 0) > 3000 else report(15_000)
    with pytest.raises(CircuitBreakerException), Guard(max_cost=0.10).run():
        rig.ask(rig.gpt(server))
    assert (len(server.requests), 0 < rig.bill(server) < Decimal("0.03")) == (2, True)


def test_signed_requests_do_not_pass_the_cap_together(server):
    server.script = [report(3000)]
    client = rig.gpt(server, default_headers={"Authorization": "AWS4-HMAC-SHA256 x"})
    with Guard(max_cost=0.13).run(), ThreadPoolExecutor(8) as pool:
        for n in range(4):
            pool.submit(rig.ask, client, f"Item {n}", max_tokens=8000)
    assert limits(server) == [8000] * 4


def test_a_gateways_higher_cost_is_reserved_for_the_next_calls():
    client = mocked(lambda _: {"usage": {**COUNTED["usage"], "cost": 0.0175}})
    body = {**HI, "messages": [{"role": "user", "content": "word " * 995}], "max_tokens": 100}
    with pytest.raises(CircuitBreakerException), Guard(max_cost=0.05).run() as run:
        for _ in range(4):
            client.post(f"{NOWHERE}/chat/completions", json=body)
    assert run.cost == Decimal("0.035")


# Streams, and waiting.


def test_a_stream_may_use_nearly_all_of_the_cap(server):
    words = ["red", "blue", "green", "dog", "cat", "tree", "house", "runs", "sees", "big", "old"]
    server.script = [" ".join(random.Random(0).choices(words, k=1900))]
    request = {**HI, "model": rig.CLAUDE, "max_tokens": 8000, "stream": True}
    with Guard(max_cost=0.032).run() as run:
        list(rig.claude(server).messages.create(**request))
    assert run.cost == rig.bill(server)


def test_a_stream_that_is_dropped_is_charged_when_it_is_collected(server):
    server.script = [report(200)]
    with Guard().run() as run:
        next(rig.ask(rig.gpt(server), stream=True))
        gc.collect()
        assert run.cost > 0


async def streamed(client, n, **options):
    stream = await rig.ask(client, f"Item {n}", stream=True, **USAGE, **options)
    return [chunk async for chunk in stream]


async def test_streams_wait_for_each_other_however_long_that_takes(server, monkeypatch):
    monkeypatch.setattr(waits, "WAIT_SECONDS", 0.3)
    server.script, client = [Reply("Late.", delay=0.5), "Soon."], rig.async_gpt(server)
    with Guard(max_cost=0.05).run() as run:
        await asyncio.gather(*[streamed(client, n, max_tokens=4000) for n in range(2)])
    assert run.cost == rig.bill(server)


async def test_a_long_stream_is_not_cut_to_let_queued_calls_begin(server):
    long_one_ended = threading.Event()

    def script(request):
        if request.index == 0:
            return Reply(report(900) + " and so on" * 20, delay=0.3)
        long_one_ended.wait(10)
        return "Short."

    async def first():
        try:
            await streamed(client, 0)
        finally:
            long_one_ended.set()

    server.script, client = script, rig.async_gpt(server)
    with Guard(max_cost=0.105).run() as run:
        await asyncio.gather(first(), *[streamed(client, n) for n in range(1, 12)])
    assert (run.cost, len(server.requests)) == (rig.bill(server), 12)


def test_calls_wait_for_each_other_under_trio(server):
    async def fan_out():
        client = rig.async_gpt(server)
        async with anyio.create_task_group() as group:
            for n in range(4):
                group.start_soon(partial(rig.ask, client, f"Item {n}", max_tokens=4000))

    pytest.importorskip("trio")
    with Guard(max_cost=0.05).run() as run:
        anyio.run(fan_out, backend="trio")
    assert (run.cost, len(server.requests)) == (rig.bill(server), 4)


@pytest.mark.parametrize("library", ["httpx", "aiohttp"])
async def test_a_call_that_is_cancelled_in_the_queue_for_a_connection_is_free(server, library):
    server.script = [Reply(delay=60)]
    if library == "httpx":
        client = httpx2.AsyncClient(verify=rig.TLS, limits=httpx2.Limits(max_connections=1))
    else:
        client = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1))
    with Guard().run() as run:
        async with client:
            post = partial(client.post, f"{server.url}/chat/completions", json=HI)
            calls = [asyncio.ensure_future(post()) for _ in range(3)]
            while not server.requests:
                await asyncio.sleep(0.01)
            for call in reversed(calls):
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)
    assert [span.nanos > 0 for span in calls_of(run)] == [True, False, False]


def test_a_time_out_is_charged_while_another_calls_error_is_being_handled(server):
    server.script = [Reply(delay=60)]
    with Guard().run() as run, pytest.raises(Exception, match="timed out"):
        try:
            raise ConnectionRefusedError
        except ConnectionRefusedError:
            requests.post(f"{server.url}/chat/completions", json=HI, timeout=(10, 0.1))
    assert run.cost > 0


# Errors of our own.


@pytest.mark.parametrize("method", ["read_request", "read_answer"])
def test_a_body_that_an_error_keeps_us_from_reading_is_not_free(
    server, monkeypatch, swallowed, method
):
    monkeypatch.setattr(Chat, method, broken)
    with pytest.raises(CircuitBreakerException), Guard(max_cost=0.05).run():
        for n in range(20):
            rig.ask(rig.gpt(server), f"{n} " + "word " * 2000)
    assert 0 < rig.bill(server) <= Decimal("0.05")
    assert swallowed
    swallowed.clear()


def test_a_call_that_an_error_keeps_us_from_translating_is_still_capped(monkeypatch, swallowed):
    monkeypatch.setattr(llamaindex_translate, "provider", broken)
    with pytest.raises(CircuitBreakerException), Guard(max_cost=0.01).run():
        MockLLM().complete("Hi")
    assert swallowed
    swallowed.clear()
