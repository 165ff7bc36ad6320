"""What holds under every adapter. A new one adds a function to `ADAPTERS`."""

import asyncio
from decimal import Decimal
from types import SimpleNamespace

import openai
import pytest

import agentguard
from agentguard import CircuitBreakerException, Guard
from tests.integrations.langchain import rig as langchain
from tests.integrations.llamaindex import rig as llamaindex
from tests.support.server import Call, ModelServer, Reply, Tokens

USAGE = Tokens(1000, 100)
COST = Decimal("0.0035")


def in_langchain(server, run, ran):
    rig = langchain.Rig(SimpleNamespace(url=server.url), "openai")
    rig.ran = ran
    rig.agent(rig.model(max_tokens=100)).invoke(langchain.QUESTION)


def in_llamaindex(server, run, ran):
    rig = llamaindex.Rig(SimpleNamespace(url=server.url))
    rig.ran = ran
    llm = llamaindex.OpenAI(model="gpt-4o", api_base=server.url, api_key="x", max_tokens=100)

    async def ask():
        await llamaindex.FunctionAgent(llm=llm, tools=[rig.fetch], streaming=False).run("Read it.")

    asyncio.run(ask())


def in_scopes(server, run, ran):
    client = openai.OpenAI(base_url=server.url, api_key="x")
    messages = [{"role": "user", "content": "Read it."}]
    request = {"model": "gpt-4o", "messages": messages, "max_tokens": 100}
    while True:
        with run.model_call(**request) as call:
            call.record(response := client.chat.completions.create(**request))
        messages.append(reply := response.choices[0].message)
        if not reply.tool_calls:
            return
        for each in reply.tool_calls:
            with run.tool(each.function.name, each.function.arguments, call_id=each.id) as tool:
                ran.append(each)
                tool.record(f"Page {len(ran)}")
            messages.append({"role": "tool", "tool_call_id": each.id, "content": "Read."})


def in_http(server, run, ran):
    client = openai.OpenAI(base_url=server.url, api_key="x")
    messages = [{"role": "user", "content": "Read it."}]
    while True:
        response = client.chat.completions.create(model="gpt-4o", messages=messages, max_tokens=100)
        messages.append(reply := response.choices[0].message)
        if not reply.tool_calls:
            return
        for each in reply.tool_calls:
            with run.tool(each.function.name, each.function.arguments):
                ran.append(each)
            messages.append({"role": "tool", "tool_call_id": each.id, "content": "Read."})


ADAPTERS = [in_langchain, in_llamaindex, in_scopes, in_http]


def fetch(page):
    return Reply(calls=[Call("fetch", {"url": str(page)})], usage=USAGE)


@pytest.fixture(params=ADAPTERS)
def play(request):
    """Run an agent on a script. Gives its run, why it stopped, its requests and its tool runs."""

    def run_agent(script, **settings):
        ran, reason = [], None
        with ModelServer(script) as server:
            try:
                with Guard(**settings).run() as run:
                    request.param(server, run, ran)
            except CircuitBreakerException as stop:
                reason = stop.reason
        return run, reason, len(server.requests), len(ran)

    return run_agent


def test_a_healthy_run_is_traced_priced_and_stored(play):
    run, *ending = play([fetch(1), Reply("Done.", usage=USAGE)])
    assert ending == [None, 2, 1]
    calls = [span for span in run.spans if span.kind in ("model", "tool")]
    assert [span.name for span in calls] == ["gpt-4o", "fetch", "gpt-4o"]
    assert calls[1].chosen_by == calls[0].id
    assert [(row.outcome, row.steps, row.cost) for row in agentguard.runs()] == [
        ("ok", 2, 2 * COST)
    ]


def test_the_third_identical_call_does_not_run(play):
    run, *ending = play([fetch(1)])
    assert (ending, run.outcome, run.cost) == (["repeat", 3, 2], "tripped", 3 * COST)


def test_no_request_follows_the_last_step(play):
    _, *ending = play(lambda request: fetch(request.index), max_steps=4)
    assert ending == ["max_steps", 4, 4]


def test_spend_stays_under_the_cap(play):
    run, reason, requests, _ = play(lambda request: fetch(request.index), max_cost=0.012)
    assert (reason, requests, run.cost) == ("max_cost", 3, 3 * COST)


def test_observe_mode_records_the_trip_and_stops_nothing(play):
    run, *ending = play([*[fetch(1)] * 4, "Done."], mode="observe")
    assert (ending, run.trip.reason, run.trip.enforced) == ([None, 5, 4], "repeat", False)
