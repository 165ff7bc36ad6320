"""On every path, a looping agent sends 3 requests, runs its tool twice, and the caller is told."""

import asyncio
import contextlib

import pytest
from llama_index.core import Settings
from llama_index.core.agent.workflow import AgentWorkflow, CodeActAgent, FunctionAgent, ReActAgent
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from llama_index.llms.openai import OpenAIResponses
from workflows.retry_policy import retry_policy, stop_never, wait_fixed

import agentguard
from agentguard_llamaindex import AgentGuardHandler
from tests.integrations.llamaindex import flows
from tests.integrations.llamaindex.rig import FETCH, URL, answer, stopped
from tests.support.server import Call, Reply

KINDS = [FunctionAgent, ReActAgent, CodeActAgent]
both_ways = pytest.mark.parametrize("streaming", [True, False], ids=["streamed", "whole"])


@both_ways
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("in_team", [False, True], ids=["alone", "in AgentWorkflow"])
async def test_each_agent(rig, kind, streaming, in_team):
    rig.guard()
    agent = rig.looping(kind, streaming=streaming)
    with stopped():
        await (AgentWorkflow([agent]) if in_team else agent).run("Read the page.")
    assert rig.counts == (3, 2)
    assert (rig.run.outcome, rig.run.steps) == ("tripped", 3)
    assert [span.kind for span in rig.run.spans] == ["agent", *["model", "tool"] * 2, "model"]
    assert [span.chosen_by for span in rig.run.spans if span.kind == "tool"] == [1, 3]


@both_ways
async def test_the_responses_api(rig, streaming):
    rig.guard()
    with stopped():
        await rig.agent(llm=rig.llm(OpenAIResponses), streaming=streaming).run("Read the page.")
    assert rig.counts == (3, 2)


@pytest.mark.parametrize("kind", KINDS)
async def test_stream_events_ends_and_the_handler_raises(rig, kind):
    rig.guard()
    handler = rig.looping(kind).run("Read the page.")
    assert [event async for event in handler.stream_events()]
    with stopped():
        await handler
    assert rig.counts == (3, 2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["force", "generate"])
async def test_a_trip_exactly_at_max_iterations(rig, kind, method):
    rig.guard()
    with stopped():
        await rig.looping(kind).run("Read.", max_iterations=3, early_stopping_method=method)
    assert rig.counts == (3, 2)


@pytest.mark.parametrize("where", ["built before", "own manager", "new manager", "install", "env"])
async def test_each_way_to_switch_it_on(rig, where, monkeypatch, request):
    own = {"callback_manager": CallbackManager([AgentGuardHandler()])}
    agent = rig.agent(llm=rig.llm(**(own if where == "own manager" else {})))
    if where == "built before":
        rig.guard()
    elif where == "new manager":
        Settings.callback_manager = own["callback_manager"]
    elif where == "install":
        agentguard.install()
        request.addfinalizer(agentguard.uninstall)
    elif where == "env":
        monkeypatch.setenv("AGENTGUARD", "1")
    with stopped():
        await agent.run("Read the page.")
    assert rig.counts == (3, 2)


async def test_a_tool_that_raises(rig):
    rig.guard()
    rig.result = lambda: 1 / 0
    with stopped():
        await rig.agent().run("Read the page.")
    assert rig.counts == (3, 2)
    assert rig.run.spans[2].error_type == "ZeroDivisionError"


async def test_an_agent_inside_a_tool_that_swallows_errors(rig):
    async def delegate() -> str:
        """Ask a helper."""
        with contextlib.suppress(Exception):
            await rig.agent(name="helper").run("Read the page.")
        return "It failed."

    rig.guard()
    rig.server.script = [Reply(calls=[Call("delegate")]), FETCH]
    with stopped():
        await rig.agent(tools=[delegate]).run("Read the page.")
    assert rig.counts == (1 + 3, 2)
    assert rig.tree()[2:5] == ["  tool delegate", "    agent helper", "      model gpt-4o"]


async def test_an_agent_as_a_custom_workflow(rig):
    rig.guard()
    with stopped():
        await flows.tool_calling(rig.llm(), rig.fetch).run()
    assert rig.counts == (3, 2)


async def test_a_custom_workflow_that_fans_out_the_same_calls(rig):
    rig.guard()
    rig.server.script = [Reply(calls=[Call("fetch", {"url": url}) for url in "ab"])]
    with stopped():
        await flows.tool_calling(rig.llm(), rig.fetch).run()
    assert (rig.counts, rig.run.steps) == ((3, 4), 3)


async def test_a_custom_workflow_whose_llm_has_the_handler(rig):
    llm = rig.llm(callback_manager=CallbackManager([AgentGuardHandler(rig.watched())]))
    with stopped():
        await flows.tool_calling(llm, rig.fetch).run()
    assert rig.counts == (3, 2)
    assert rig.tree()[:3] == ["agent HandMade", "  model gpt-4o", "  tool fetch"]


@pytest.mark.parametrize("send", [False, True], ids=["returned", "sent"])
async def test_a_workflow_that_calls_a_tool_with_no_llm(rig, send):
    async def body(ctx):
        await rig.fetch.acall(url=URL)

    rig.guard()
    with stopped():
        await flows.repeating(body, send=send).run()
    assert rig.counts == (0, 2)


@pytest.mark.parametrize("how", ["swallows", "retries for ever", "spins"])
async def test_a_workflow_that_will_not_give_up(rig, how):
    llm = rig.llm()

    async def body(ctx):
        with contextlib.suppress(*[Exception] * (how != "retries for ever")):
            await llm.apredict_and_call([rig.fetch], "Read the page.")
        while how == "spins":
            with contextlib.suppress(Exception):
                await llm.apredict_and_call([rig.fetch], "Read the page.")

    rig.guard()
    policy = retry_policy(wait=wait_fixed(0.001), stop=stop_never())
    handler = flows.repeating(body, retry_policy=policy if "retries" in how else None).run()
    async with asyncio.timeout(10):
        async for _ in handler.stream_events():
            pass
    with stopped():
        await handler
    assert (rig.counts, rig.run.outcome) == ((3, 2), "tripped")


@both_ways
@pytest.mark.parametrize("scoped", [False, True], ids=["bare", "in a scope"])
def test_a_hand_written_loop(rig, streaming, scoped):
    llm = rig.llm()

    def streamed(*args, **kwargs):
        return list(llm.stream_chat_with_tools(*args, **kwargs))[-1]

    with stopped(), rig.watched().run() if scoped else contextlib.nullcontext(rig.guard()):
        rig.by_hand(llm, streamed if streaming else None)
    assert (rig.counts, rig.run.steps) == ((3, 2), 3)


@pytest.mark.parametrize("scoped", [False, True], ids=["bare", "in a scope"])
async def test_a_hand_written_loop_that_gathers_its_tools(rig, scoped):
    llm, history = rig.llm(), [ChatMessage("Read the page.")]
    with stopped(), rig.watched().run() if scoped else contextlib.nullcontext(rig.guard()):
        while True:
            response = await llm.achat_with_tools([rig.fetch], chat_history=history)
            calls = llm.get_tool_calls_from_response(response)
            outputs = await asyncio.gather(*[rig.fetch.acall(**c.tool_kwargs) for c in calls])
            history += [response.message, *map(answer, calls, outputs)]
    assert (rig.counts, rig.run.steps) == ((3, 2), 3)


def test_predict_and_call_for_ever(rig):
    rig.guard()
    llm = rig.llm()
    with stopped():
        while True:
            llm.predict_and_call([rig.fetch], "Read the page.")
    assert rig.counts == (3, 2)


def test_the_same_tool_call_for_ever(rig):
    rig.guard()
    with stopped():
        while True:
            rig.fetch(URL)
    assert rig.counts == (0, 2)


async def test_a_tool_that_wraps_another_of_its_name_is_one_call(rig):
    rig.guard()
    wrapper = FunctionTool.from_defaults(lambda url: rig.fetch(url), name="fetch")
    with stopped():
        await rig.agent(tools=[wrapper]).run("Read the page.")
    assert (rig.counts, len(rig.run.spans)) == ((3, 2), 6)
