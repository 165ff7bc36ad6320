"""Spend is measured at the server, which bills every request that reaches it."""

import asyncio
import gc
import multiprocessing
import os
import random
import signal
import string
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from itertools import count

import openai
import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import ChatMessage
from llama_index.llms.openai import OpenAI

import agentguard_langchain
import agentguard_llamaindex
from agentguard import Budget, CircuitBreakerException, Guard, ToolRule
from agentguard.engine.money import to_nanos
from tests.support.money import books, eventually, posix, redis_server
from tests.support.server import Call, ModelServer, Reply

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

# Round figures, so that about forty calls of 1,000 tokens in and 100 out spend a dollar.
PRICES = {"gpt-4o": {"input_per_million": 20, "output_per_million": 50}}
ANSWER = Reply("word " * 100, delay=0.01)
_serial = count()


def prompt(words=1000):
    return f"{next(_serial) % 1000}" + " word" * (words - 1)


def billed(server, per_input=20, per_output=50):
    for request in server.requests:
        request.done.wait(10)
    used = [request.usage for request in server.requests if request.usage]
    return Decimal(sum(each.input * per_input + each.output * per_output for each in used)) / 10**6


def assert_filled(server):
    assert Decimal("0.9") <= billed(server) <= 1


class LangChain:
    def __init__(self, guard, server, max_tokens=200):
        handler = agentguard_langchain.AgentGuardHandler(guard)
        self.model = ChatOpenAI(
            model="gpt-4o", base_url=server.url, api_key="x", max_retries=0, max_tokens=max_tokens
        ).with_config(callbacks=[handler])

    def call(self, text):
        self.model.invoke(text)

    def stream(self, text):
        list(self.model.stream(text))

    async def acall(self, text):
        await self.model.ainvoke(text)


class LlamaIndex:
    def __init__(self, guard, server, max_tokens=200):
        self.model = OpenAI(
            model="gpt-4o",
            api_base=server.url,
            api_key="x",
            max_retries=0,
            max_tokens=max_tokens,
            callback_manager=CallbackManager([agentguard_llamaindex.AgentGuardHandler(guard)]),
        )

    def call(self, text):
        self.model.chat([ChatMessage(content=text)])

    def stream(self, text):
        list(self.model.stream_chat([ChatMessage(content=text)]))

    async def acall(self, text):
        await self.model.achat([ChatMessage(content=text)])


class Scopes:
    def __init__(self, guard, server, max_tokens=200):
        self.guard, self.limit = guard, {"max_tokens": max_tokens} if max_tokens else {}
        options = {"base_url": server.url, "api_key": "x", "max_retries": 0}
        self.create = openai.OpenAI(**options).chat.completions.create
        self.acreate = openai.AsyncOpenAI(**options).chat.completions.create

    def request(self, text):
        return {"model": "gpt-4o", "messages": [{"role": "user", "content": text}], **self.limit}

    def call(self, text):
        with self.guard.run() as run, run.model_call(**self.request(text)) as call:
            call.record(self.create(**self.request(text)))

    def stream(self, text):
        with (
            self.guard.run() as run,
            run.model_call(**self.request(text)) as call,
            self.create(**self.request(text), stream=True) as chunks,
        ):
            for chunk in chunks:
                call.stream(chunk.choices[0].delta.content)

    async def acall(self, text):
        with self.guard.run() as run, run.model_call(**self.request(text)) as call:
            call.record(await self.acreate(**self.request(text)))


@pytest.fixture(params=[LangChain, LlamaIndex, Scopes])
def door(request):
    return request.param


@pytest.fixture
def server():
    with ModelServer([ANSWER], limit=200) as running:
        yield running


def until_stopped(call):
    with pytest.raises(CircuitBreakerException) as caught:
        while True:
            call(prompt())
    return caught.value


def from_threads(number, call):
    with ThreadPoolExecutor(number) as pool:
        return {trip.reason for trip in pool.map(until_stopped, [call] * number)}


@pytest.mark.parametrize("how", ["call", "stream"])
def test_calls_in_turn_fill_a_runs_cap_and_never_pass_it(door, server, how):
    guard = Guard(max_cost=1, prices=PRICES)
    client = door(guard, server)
    with suppress(CircuitBreakerException), guard.run() as run:
        trip = until_stopped(getattr(client, how))
    assert trip.reason == "max_cost"
    assert_filled(server)
    assert abs(run.cost - billed(server)) < Decimal("0.01")


def test_32_threads_fill_a_budget_and_never_pass_it(door, server):
    client = door(Guard(daily_budget=1, prices=PRICES), server)
    assert from_threads(32, client.call) == {"budget"}
    assert_filled(server)
    assert books() == (to_nanos(billed(server)), 0)


@pytest.mark.parametrize("limit", [{"max_cost": 1}, {"daily_budget": 1}], ids=["cap", "budget"])
async def test_200_tasks_fill_a_limit_and_never_pass_it(door, server, limit):
    guard = Guard(prices=PRICES, **limit)
    client = door(guard, server)
    with suppress(CircuitBreakerException), guard.run():
        # Calls that find only reservations in their way are refused, and can be tried again.
        for tasks in (200, 20, 5, 5):
            calls = [client.acall(prompt()) for _ in range(tasks)]
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
            assert all(
                each is None or isinstance(each, CircuitBreakerException) for each in outcomes
            )
    assert_filled(server)


@posix
@pytest.mark.parametrize("ledger", ["sqlite", "redis"])
def test_4_processes_of_8_threads_fill_a_budget_and_never_pass_it(
    server, ledger, tmp_path, request
):
    if ledger == "redis":
        redis = redis_server(tmp_path / "redis")
        redis.start()
        request.addfinalizer(redis.stop)
        ledger = redis.url
    guard = Guard(daily_budget=1, prices=PRICES, ledger=ledger)

    def work(client):
        assert from_threads(8, client.call) == {"budget"}

    clients = [door(guard, server) for door in (LangChain, LangChain, LlamaIndex, Scopes)]
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=work, args=[client]) for client in clients]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 4
    assert_filled(server)
    assert books(ledger) == (to_nanos(billed(server)), 0)


def test_a_prompt_that_alone_would_pass_the_cap_sends_no_request(door, server):
    client = door(Guard(max_cost=1, prices=PRICES), server)
    with pytest.raises(CircuitBreakerException, match="max_cost"):
        client.call(prompt(50_001))
    assert server.requests == []
    client.call(prompt(45_000))
    assert_filled(server)


def test_strict_cost_reserves_all_of_max_tokens_and_needs_one(door, server):
    guard = Guard(max_cost=1, prices=PRICES, strict_cost=True)
    for max_tokens in (None, 20_000):
        with pytest.raises(CircuitBreakerException):
            door(guard, server, max_tokens).call(prompt())
    assert server.requests == []
    door(guard, server, 19_000).call(prompt())


def test_without_max_tokens_the_overshoot_is_the_last_calls_output(door):
    with ModelServer([Reply("word " * 30_000)]) as server:
        until_stopped(door(Guard(daily_budget=1, prices=PRICES), server, None).call)
    assert len(server.requests) == 1
    assert books() == (to_nanos(billed(server)), 0)


def test_a_stream_is_cut_before_the_cap_and_charged_what_it_used(door):
    prices = {"gpt-4o": {"input_per_million": 20, "output_per_million": 500}}
    guard = Guard(daily_budget=1, prices=prices)
    letters = random.Random(1).choices(string.ascii_lowercase, k=30_000)
    text = " ".join(letters)  # A token each, and no repeats for the loop rules to find.
    with ModelServer([Reply(text, pace=0.0005)]) as server:
        with pytest.raises(CircuitBreakerException, match="streamed reply was cut"):
            door(guard, server, None).stream(prompt())
        assert server.requests[0].done.wait(30)
    assert server.requests[0].hung_up
    spent, reserved = books()
    assert reserved == 0
    assert 0.8e9 <= spent <= 1e9


def test_a_call_that_the_provider_rejects_costs_nothing(door):
    with ModelServer([Reply(status=400)]) as server, pytest.raises(openai.BadRequestError):
        door(Guard(daily_budget=1, prices=PRICES), server).call(prompt())
    assert books() == (0, 0)


async def test_a_cancelled_call_is_charged_as_the_provider_may_bill_it(door):
    with ModelServer([Reply("word " * 100, delay=30)]) as server:
        guard = Guard(daily_budget=1, prices=PRICES)
        task = asyncio.create_task(door(guard, server).acall(prompt()))
        while not (server.requests and server.requests[0].usage):
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    del task
    await asyncio.sleep(0)
    gc.collect()  # Before 1.9.4, LangChain reports no end for it.
    guard.flush()
    spent, reserved = books()
    assert reserved == 0
    assert to_nanos(billed(server)) <= spent <= 0.04e9


@posix
def test_a_process_killed_in_mid_call_is_charged():
    with ModelServer([Reply("word " * 100, delay=30)]) as server:
        client = LangChain(Guard(daily_budget=1, prices=PRICES), server)
        child = multiprocessing.get_context("fork").Process(target=client.call, args=[prompt()])
        child.start()
        eventually(lambda: server.requests and server.requests[0].usage)
        os.kill(child.pid, signal.SIGKILL)
        child.join()
    spent, reserved = books()
    assert reserved == 0
    assert spent >= to_nanos(billed(server))


def test_no_request_is_sent_while_the_ledger_is_down(door, server, tmp_path):
    with redis_server(tmp_path / "redis") as redis:
        client = door(Guard(daily_budget=1, prices=PRICES, ledger=redis.url), server)
        redis.stop()
        assert until_stopped(client.call).reason == "ledger_down"
        assert server.requests == []
        redis.start()

        def answered():
            with suppress(CircuitBreakerException):
                client.call(prompt())
            return server.requests

        eventually(answered)


def test_langchains_metadata_chooses_the_budget(server):
    guard = Guard(budgets=[Budget(0.06, per="day", by="customer")], prices=PRICES)
    model = LangChain(guard, server).model
    for metadata in ({"customer": "acme"}, {"customer": 7}, {}):
        until_stopped(model.with_config(metadata=metadata).invoke)
    assert len(server.requests) == 6


@tool
def search(query: str) -> str:
    """Search the web."""
    return f"{query} " + "word " * 2000


def searching(request):
    return Reply(calls=[Call("search", {"query": f"topic {request.index}"})])


def test_a_claude_agent_with_a_growing_history_stays_under_the_cap():
    handler = agentguard_langchain.AgentGuardHandler(max_cost=1, max_no_progress=None)
    with ModelServer(searching) as server:
        model = ChatAnthropic(
            model="claude-sonnet-4-5", base_url=server.origin, api_key="x", max_tokens=1024
        )
        with pytest.raises(CircuitBreakerException, match="max_cost"):
            create_agent(model, [search]).invoke({"messages": "Go."}, {"callbacks": [handler]})
    assert Decimal("0.75") <= billed(server, 3, 15) <= 1


def test_a_tools_fee_is_reserved_before_its_body_runs():
    guard = Guard(daily_budget=1, tools={"search": ToolRule(fee=0.30)})
    bodies = []

    def use(query):
        with guard.run() as run, run.tool("search", query):
            bodies.append(query)

    assert from_threads(8, use) == {"budget"}
    assert (len(bodies), books()) == (3, (900_000_000, 0))


@pytest.mark.parametrize("framework", ["langchain", "llamaindex"])
async def test_an_agents_tool_fees_and_tokens_share_the_cap(framework):
    guard = Guard(max_cost=1, prices=PRICES, tools={"search": ToolRule(fee=0.30)})
    bodies = []

    def search(query: str) -> str:
        """Search the web."""
        bodies.append(query)
        return f"All about {query}."

    with (
        ModelServer(searching) as server,
        pytest.raises(CircuitBreakerException, match=r"could cost \$0.30"),
    ):
        if framework == "langchain":
            model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x", max_tokens=200)
            config = {"callbacks": [agentguard_langchain.AgentGuardHandler(guard)]}
            await create_agent(model, [search]).ainvoke({"messages": "Go."}, config)
        else:
            await FunctionAgent(llm=LlamaIndex(guard, server).model, tools=[search]).run("Go.")
    assert (len(bodies), len(server.requests)) == (3, 4)


def test_a_call_far_from_the_cap_holds_no_more_than_it_could_cost():
    """Tiers that it does not use are dearer. Held at those, this reply would be cut."""
    with Guard(max_cost=0.25).run() as run, run.model_call("gpt-5", "Write.") as call:
        for number in range(5050):
            call.stream(f" item {number},")
    assert run.outcome == "ok"
    assert 0.24 < run.cost < 0.25
