"""A cap is never passed, with or without `max_tokens`, and work that it affords is finished."""

import asyncio
import contextlib
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import aiohttp
import openai
import pytest
from blockbuster import blockbuster_ctx
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

from agentguard import Budget, CircuitBreakerException, Guard
from agentguard.cost.waits import Wait
from agentguard.ledger.client import Claim
from agentguard.tracking import agents, meter
from tests.integrations.http import rig
from tests.support.money import books, posix
from tests.support.server import Reply


def report(words):
    return " ".join([*map(str, range(words - 1)), "END"])


def limits(server):
    return [request.max_tokens for request in server.requests]


def test_a_request_is_not_altered_while_its_worst_case_fits(server):
    with Guard(max_cost=0.17).run():
        rig.ask(rig.gpt(server))
    assert limits(server) == [None]


def test_a_small_limit_of_the_users_is_never_lowered(server):
    with pytest.raises(CircuitBreakerException), Guard(max_cost=0.03).run():
        rig.ask(rig.gpt(server), max_tokens=4096)
    assert limits(server) == []


def test_a_reply_that_the_users_own_limit_cuts_is_returned(server):
    server.script = [report(6000)]
    with Guard().run():
        assert rig.ask(rig.gpt(server), max_tokens=5000).choices[0].finish_reason == "length"


def test_observe_mode_alters_nothing_and_reports_only_what_would_be_refused(server):
    with Guard(max_cost=0.01, mode="observe").run() as run:
        rig.ask(rig.gpt(server))
        assert run.trip is None
        rig.ask(rig.gpt(server), "word " * 5000)
    assert (limits(server), run.trip.reason) == ([None, None], "max_cost")


def test_a_reply_that_our_limit_cut_is_asked_for_again_once_the_money_is_there(server):
    second_was_cut = threading.Event()

    def script(request):
        if request.index == 1:
            second_was_cut.wait(10)
        if request.index == 2:
            second_was_cut.set()
        return report(2000) if request.index > 1 else "Short."

    server.script, client = script, rig.gpt(server)
    with Guard(max_cost=0.17).run() as run, ThreadPoolExecutor(1) as pool:
        rig.ask(client, "First.")
        pool.submit(rig.ask, client, "Second.")
        while len(server.requests) < 2:
            second_was_cut.wait(0.01)
        assert rig.ask(client, "Third.").choices[0].message.content.endswith("END")
    assert limits(server)[2] < 2000 < (limits(server)[3] or 16_384)
    assert run.cost == rig.bill(server)


def test_a_request_with_a_tool_that_the_provider_runs_is_not_sent_again(server):
    server.script = [report(9000)]
    with pytest.raises(CircuitBreakerException, match="was cut at"), Guard(max_cost=0.08).run():
        rig.gpt(server).responses.create(model="gpt-4o", input="Hi", tools=[{"type": "web_search"}])
    assert len(server.requests) == 1


def test_a_limit_that_the_provider_rejects_is_corrected_and_remembered(server):
    too_large = Reply("max_tokens is too large. It supports at most 2048 tokens.", status=400)
    server.script = lambda request: too_large if (request.max_tokens or 0) > 2048 else "Done."
    for _ in range(2):
        with Guard(max_cost=0.10).run() as run:
            rig.ask(rig.gpt(server))
    assert (limits(server)[1:], run.cost) == ([None, None], rig.bill(server) / 2)


def test_a_limit_is_sent_under_the_name_that_the_provider_accepts(server):
    unknown = Reply("Unsupported parameter: 'max_tokens'.", status=400)
    server.script = lambda request: unknown if "max_tokens" in request.body else "Done."
    with Guard(max_cost=0.10).run():
        rig.ask(rig.gpt(server))
    assert "max_completion_tokens" in server.requests[1].body


def test_a_limit_stays_above_the_thinking_budget(server):
    thinking = {"type": "enabled", "budget_tokens": 5000}
    request = {"model": rig.CLAUDE, "messages": [{"role": "user", "content": "Hi"}]}
    with pytest.raises(CircuitBreakerException), Guard(max_cost=0.05).run():
        rig.claude(server).messages.create(**request, max_tokens=16_000, thinking=thinking)
    assert server.requests == []


@pytest.mark.parametrize("limit", [{"max_cost": 0.30}, {"daily_budget": 0.30}])
@pytest.mark.parametrize("max_tokens", [None, 4000])
async def test_a_fan_out_that_costs_a_third_of_its_cap_completes(server, limit, max_tokens):
    server.script = [report(250)]
    model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x", max_tokens=max_tokens)
    with Guard(**limit).run() as run:
        replies = await model.abatch([f"Item {n}" for n in range(40)])
    assert [reply.content[-3:] for reply in replies] == ["END"] * 40
    assert (run.cost, len(server.requests)) == (rig.bill(server), 40)


async def test_calls_that_waited_share_what_comes_free(server):
    """Each worst case is 16 cents. If the first to wake took that, the others would wait again."""
    server.script = [Reply("Yes.", delay=0.2)]
    client = rig.async_gpt(server)
    with Guard(max_cost=0.17).run():
        await asyncio.gather(*(rig.ask(client, f"Item {n}") for n in range(20)))
    limits = [request.max_tokens for request in server.requests]
    assert limits[0] is None
    assert None not in limits[1:10]


@pytest.mark.parametrize("seed", range(8))
def test_the_bill_never_passes_the_cap(server, seed):
    dice = random.Random(seed)
    cap = Decimal(dice.choice(["0.02", "0.06", "0.25"]))
    lengths = [dice.choice([0, 5, 300, 3000, 9000]) for _ in range(500)]
    server.script = lambda r: report(n) if (n := lengths[r.index]) else Reply(status=500)
    options = [
        dice.choice([{}, {}, {"max_tokens": 12_000}, {"max_tokens": 400}]) for _ in range(16)
    ]
    whole = []

    def note(n, response):
        cut = response.choices[0].finish_reason == "length"
        whole.append(not cut or options[n].get("max_tokens") == 400)

    def in_thread(n):
        note(n, rig.ask(client, f"Item {n}", **options[n]))

    async def in_task(client, n):
        note(n, await rig.ask(client, f"Item {n}", **options[n]))

    async def in_tasks():
        client = rig.async_gpt(server, max_retries=2)
        await asyncio.gather(*[in_task(client, n) for n in range(8, 16)], return_exceptions=True)

    client, limit = rig.gpt(server, max_retries=2), dice.choice(["max_cost", "daily_budget"])
    with contextlib.suppress(CircuitBreakerException), Guard(**{limit: cap}).run() as run:
        with ThreadPoolExecutor(5) as pool:
            for n in range(8):
                pool.submit(in_thread, n)
            asyncio.run(in_tasks())
    assert 0 < run.cost == rig.bill(server) <= cap
    assert all(whole)


@pytest.fixture
def waiting(monkeypatch):
    """Set once a call waits for money."""
    event, pause = threading.Event(), Wait.pause
    monkeypatch.setattr(Wait, "pause", lambda *args: event.set() or pause(*args))
    return event


@contextlib.contextmanager
def held_elsewhere(guard):
    """Another thread's run holds four cents."""
    holding, done = threading.Event(), threading.Event()

    def hold():
        with guard.run() as run, run.model_call("gpt-4o", "Hi", max_tokens=4000) as call:
            holding.set()
            done.wait(30)
            call.record(text="Hi", input_tokens=4, output_tokens=0)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        holding.wait(30)
        try:
            yield
        finally:
            done.set()


async def test_a_call_that_is_cancelled_while_it_waits_is_not_sent_or_charged(server, waiting):
    guard = Guard(daily_budget=0.05)
    model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x", max_tokens=4000)
    with held_elsewhere(guard), guard.run() as run:
        call = asyncio.create_task(model.ainvoke("Hi"))
        assert await asyncio.to_thread(waiting.wait, 10)
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
    assert (server.requests, run.cost, books()[1]) == ([], 0, 0)


class JobTimeout(Exception):
    def __init__(self, *, job):
        super().__init__(f"{job} is out of time")
        self.job = job


def gpt(server):
    return ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x", max_tokens=4000)


def claude(server):
    return ChatAnthropic(model=rig.CLAUDE, base_url=server.origin, api_key="x", max_tokens=2000)


@posix
@pytest.mark.parametrize("error", [JobTimeout(job="a"), TimeoutError("late"), Exception("late")])
@pytest.mark.parametrize(("chat", "watch_http"), [(gpt, True), (gpt, False), (claude, True)])
def test_the_hosts_time_limit_gets_through_a_wait(server, waiting, chat, watch_http, error):
    def time_is_up(*_):
        raise error.with_traceback(None)

    def signal_later():
        waiting.wait(10)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    guard, model = Guard(budgets=[Budget(0.05)], watch_http=watch_http), chat(server)
    before = signal.signal(signal.SIGUSR1, time_is_up)
    threading.Thread(target=signal_later).start()
    try:
        with held_elsewhere(guard), pytest.raises(type(error)) as caught, guard.run() as run:
            model.invoke("Hi")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (server.requests, run.cost) == ([], 0)
    assert (str(caught.value), vars(caught.value)) == (str(error), vars(error))
    assert caught.value.__reduce__() == error.__reduce__()  # A queue pickles a job's error.


async def test_a_budget_holds_where_blocking_an_event_loop_is_an_error(server):
    model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x", max_tokens=10)
    await model.ainvoke("The SDK loads its own modules first.")
    guard, before = Guard(daily_budget=0.02), rig.bill(server)
    with blockbuster_ctx() as detectors:
        for name, detector in detectors.functions.items():
            if name.startswith(("io.", "os.path.", "os.stat", "os.listdir", "threading.Lock")):
                detector.deactivate()  # As LangGraph's server does.
        with pytest.raises(CircuitBreakerException) as stop, guard.run() as run:
            for n in range(20):
                await model.ainvoke(f"{n} " + "word " * 2000)
    assert stop.value.reason == "budget"
    assert 0 < run.cost == rig.bill(server) - before <= Decimal("0.02")


def broken(*_, **__):
    raise ZeroDivisionError


@pytest.mark.parametrize(
    ("part", "settings", "reason"),
    [
        ((agents.Agents, "read"), {}, "max_cost"),
        ((meter.Meter, "rough_cost"), {}, "max_cost"),
        ((Claim, "hold"), {"daily_budget": 5}, "ledger_down"),
        ((Claim, "hold"), {"daily_budget": 5, "ledger_down": "allow"}, "max_cost"),
    ],
)
@pytest.mark.parametrize("watch_http", [True, False])
def test_an_error_of_ours_lifts_no_limit(
    server, monkeypatch, swallowed, part, settings, reason, watch_http
):
    monkeypatch.setattr(*part, broken)
    model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x", max_tokens=10)
    with pytest.raises(CircuitBreakerException) as stop:
        with Guard(max_cost=0.02, watch_http=watch_http, **settings).run():
            for n in range(20):
                model.invoke(f"{n} " + "word " * 2000)
    assert (stop.value.reason, rig.bill(server) <= Decimal("0.02")) == (reason, True)
    assert swallowed
    swallowed.clear()


@pytest.mark.parametrize("streams", [False, True])
def test_a_call_made_inside_another_that_has_its_own_reply_is_no_wrapped_call(streams):
    with Guard().run() as run, run.model_call("gpt-4o", "Write.") as outer:
        if streams:
            outer.stream("Once")
        with run.model_call("gpt-4o-mini", "Is it safe?") as inner:
            inner.record(text="Yes.", input_tokens=1000, output_tokens=1)
        outer.record(text="Once upon a time.", input_tokens=4, output_tokens=999)
    assert run.cost == Decimal("0.0101506")


@contextlib.asynccontextmanager
async def slow_sibling(server, **options):
    """A call that has reserved all that it could, and stays in flight during the block."""
    release = threading.Event()
    server.script = lambda request: "Soon." if request.index else str(release.wait(20))
    task = asyncio.create_task(rig.ask(rig.async_gpt(server), **options))
    while not server.requests:
        await asyncio.sleep(0.01)
    try:
        yield
    finally:
        release.set()
        await task


async def test_a_sync_call_on_the_loop_finds_money_beside_a_call_with_no_limit(server):
    with Guard(max_cost=0.10).run():
        async with slow_sibling(server):
            assert rig.ask(rig.gpt(server), max_tokens=50).choices[0].message.content == "Soon."


@pytest.mark.parametrize("client", ["httpx", "aiohttp"])
async def test_a_clients_own_timeout_ends_its_wait_for_money(server, client):
    with Guard(max_cost=0.05).run() as run:
        async with slow_sibling(server, max_tokens=4000):
            with pytest.raises((openai.APITimeoutError, TimeoutError)):
                if client == "httpx":
                    await rig.ask(rig.async_gpt(server), max_tokens=4000, timeout=0.05)
                async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(0.05)) as session:
                    body = {"model": "gpt-4o", "messages": [], "max_tokens": 4000}
                    await session.post(f"{server.url}/chat/completions", json=body)
    assert (len(server.requests), run.cost, run.trip) == (1, rig.bill(server), None)


def test_a_turn_of_a_conversation_that_the_provider_holds_is_not_sent_twice(server):
    server.script = [report(6000)]
    with pytest.raises(CircuitBreakerException, match="was cut"), Guard(max_cost=0.02).run():
        rig.gpt(server).responses.create(model="gpt-4o", input="Go on.", conversation="conv_1")
    assert len(server.requests) == 1


def test_a_trip_is_no_outage_to_a_router(server):
    with pytest.raises(CircuitBreakerException) as stop, Guard(max_cost=0.01).run():
        rig.ask(rig.gpt(server), max_tokens=4096)
    assert stop.value.status_code == 400
