"""Loops that are not three identical calls, and trips in places that swallow errors."""

import asyncio

import pytest
from llama_index.core import Settings
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.callbacks import CallbackManager
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.query_engine import SubQuestionQueryEngine
from llama_index.core.question_gen import LLMQuestionGenerator
from llama_index.core.tools import FunctionTool, QueryEngineTool
from llama_index.llms.openai import OpenAI, OpenAIResponses
from pydantic import BaseModel

from agentguard import CircuitBreakerException
from agentguard.engine.messages import UNKNOWN_TOOL
from agentguard_llamaindex import AgentGuardHandler
from tests.integrations.llamaindex.rig import FETCH, stopped, turns
from tests.support.server import Call, Reply
from tests.support.trajectories import REPEAT_RULE_ONLY, Playback, sample

# No sentence comes twice, so that only a cap can cut it.
ESSAY = " ".join(f"w{number * 7919 % 10007}" for number in range(4000))


class NoArguments(BaseModel):
    pass


async def test_real_runs_stop_exactly_where_the_repeat_rule_says(rig):
    rig.guard(**REPEAT_RULE_ONLY)
    rig.server.limit = 2000
    agent = rig.agent(streaming=False)
    for trajectory in sample(200):
        playback = Playback(trajectory)
        rig.server.script = playback.reply
        agent.tools = [
            FunctionTool.from_defaults(playback.tool(name), name, name, fn_schema=NoArguments)
            for name in trajectory.tools
        ]
        try:
            await agent.run("Do the task.")
            tripped = False
        except CircuitBreakerException:
            tripped = True
        assert playback.outcome(tripped) == trajectory.expected, trajectory.id


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
async def test_two_agents_that_hand_off_to_each_other(rig, kind):
    def script(request):
        other = ("billing", "triage")[request.index % 2]
        call = Call("handoff", {"to_agent": other, "reason": "Not mine."})
        written = f"Thought: Not mine.\nAction: handoff\nAction Input: {call.arguments}"
        return Reply(calls=[call]) if kind is FunctionAgent else written

    rig.guard()
    rig.server.script = script
    team = [rig.agent(kind, name=name, description=name) for name in ("triage", "billing")]
    with stopped("cycle"):
        await AgentWorkflow(team, root_agent="triage").run("Help.")
    assert rig.counts[0] == 6
    assert rig.tree()[:5] == [
        "agent AgentWorkflow",
        "  agent triage",
        "    model gpt-4o",
        "    tool handoff",
        "  agent billing",
    ]


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
async def test_an_invented_tool_counts_and_its_name_is_not_metadata(rig, kind):
    def script(request):
        call = Call("Ann_Example", {"attempt": f"try {request.index}"})
        written = f"Thought: Hm.\nAction: {call.name}\nAction Input: {call.arguments}"
        return Reply(calls=[call]) if kind is FunctionAgent else written

    rig.guard()
    rig.server.script = script
    with pytest.raises(CircuitBreakerException) as caught:
        await rig.agent(kind).run("Go.")
    assert rig.counts[0] <= 6
    assert rig.run.spans[2].name == UNKNOWN_TOOL
    assert "Ann_Example" not in f"{caught.value} {rig.run.spans}"


async def test_a_react_agent_whose_reply_never_parses(rig):
    rig.guard(max_no_progress=2)
    rig.server.script = ["Thought: I must act.\nAction: fetch"]
    with stopped("no_progress"):
        await rig.agent(ReActAgent).run("Go.")
    assert rig.counts[0] <= 6


async def test_the_step_cap(rig):
    rig.guard(max_steps=2)
    with stopped("max_steps"):
        await rig.agent().run("Read the page.")
    assert rig.counts == (2, 2)


async def test_a_prompt_that_alone_passes_the_cap_sends_no_request(rig):
    rig.guard(max_cost=0.02)
    with stopped("max_cost"):
        await rig.agent(llm=rig.llm(max_tokens=10)).run("word " * 20_000)
    assert rig.counts == (0, 0)


async def test_spend_from_200_tasks_stays_under_the_cap(rig):
    rig.server.script, rig.server.limit = ["word " * 100], 200
    llm = rig.llm(max_tokens=100)
    with stopped("max_cost"), rig.watched(max_cost=0.05).run():
        calls = [llm.acomplete(f"Write about {n}.") for n in range(200)]
        await asyncio.gather(*calls, return_exceptions=True)
        for number in range(200):
            await llm.acomplete(f"Write more about {number}.")
    nanos = sum(r.usage.input * 2500 + r.usage.output * 10_000 for r in rig.server.requests)
    assert 45_000_000 <= nanos == rig.run.nanos <= 50_000_000


@pytest.mark.filterwarnings("ignore:There was a problem with the generation")
async def test_a_trip_in_the_output_cls_call(rig):
    rig.guard(max_steps=2)
    rig.server.script = [FETCH, "Done."]
    with stopped("max_steps"):
        await rig.agent(output_cls=NoArguments).run("Read the page.")
    assert rig.counts == (2, 1)


@pytest.mark.parametrize("use_async", [False, True])
def test_a_trip_inside_a_sub_question(rig, use_async):
    rig.guard(max_steps=1)
    rig.server.script = ['[{"sub_question": "Why blue?", "tool_name": "docs"}]', "It is."]
    llm = rig.llm()
    docs = QueryEngineTool.from_defaults(rig.index().as_query_engine(llm=llm), "docs", "Docs.")
    engine = SubQuestionQueryEngine.from_defaults(
        [docs], llm, LLMQuestionGenerator.from_defaults(llm), verbose=False, use_async=use_async
    )
    with stopped("max_steps"):
        engine.query("Why is the sky blue?")
    assert (rig.counts[0], rig.run.outcome) == (1, "tripped")


@pytest.mark.parametrize("takes_it", ["query engine", "Settings"])
def test_a_handler_in_an_llm_outlives_the_replacement_of_its_manager(rig, takes_it):
    llm = rig.llm(callback_manager=CallbackManager([AgentGuardHandler(max_cost=0.0001)]))
    engine = rig.index().as_query_engine(llm=llm) if takes_it == "query engine" else None
    Settings.llm, Settings.callback_manager = llm, CallbackManager()
    with stopped("max_cost"):
        engine.query("Why?") if engine else Settings.llm.complete("Why?")
    assert rig.counts == (0, 0)
    llm.callback_manager = CallbackManager()  # The user's own replacement does count.
    llm.complete("Why?")
    assert rig.counts == (1, 0)


async def test_every_guard_that_sees_a_run_applies_its_limits(rig):
    rig.guard(max_repeats=9)
    llm = rig.llm(callback_manager=CallbackManager([AgentGuardHandler(max_steps=2)]))
    with stopped("max_steps"):
        await rig.agent(llm=llm).run("Read the page.")
    assert (rig.counts, len(rig.run.spans)) == ((2, 2), 5)


async def test_observe_mode_reports_and_stops_nothing(rig):
    rig.guard(mode="observe")
    rig.server.script = turns(*[FETCH] * 5, "Done.")
    assert str(await rig.agent().run("Read the page.")) == "Done."
    assert (rig.counts, rig.run.trip.reason, rig.run.trip.enforced) == ((6, 5), "repeat", False)


async def by_agent(rig, llm):
    await rig.agent(llm=llm).run("Write.")


async def by_stream(rig, llm):
    list(llm.stream_complete("Write."))


async def by_query_engine(rig, llm):
    str(rig.index().as_query_engine(llm=llm, streaming=True).query("Write."))


async def by_chat_engine(rig, llm):
    list(SimpleChatEngine.from_defaults(llm=llm).stream_chat("Write.").response_gen)


async def by_async_chat_engine(rig, llm):
    engine = rig.index().as_chat_engine("context", llm=llm)
    async for _ in (await engine.astream_chat("Write.")).async_response_gen():
        pass


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    ("path", "kind"),
    [
        *[(by_agent, OpenAI), (by_agent, OpenAIResponses), (by_stream, OpenAI)],
        *[(by_query_engine, OpenAI), (by_chat_engine, OpenAI), (by_async_chat_engine, OpenAI)],
    ],
)
async def test_a_stream_that_passes_the_cap_is_cut_and_charged(rig, path, kind):
    rig.guard(max_cost=0.012)
    rig.server.script = [Reply(ESSAY, pace=0.0005)]
    with stopped("max_cost") as caught:  # Holding it holds the stream's frames.
        await path(rig, rig.llm(kind))
    (request,) = rig.server.requests
    assert await asyncio.to_thread(request.done.wait, 10)
    assert request.hung_up
    assert 0.008 < caught.value.cost <= 0.012
    assert rig.run.outcome == "tripped"


async def test_a_stream_of_arguments_that_repeats_itself_is_cut(rig):
    rig.guard()
    rig.server.script = [Reply(calls=[Call("fetch", {"url": "I will try again now. " * 2000})])]
    with stopped("no_progress"):
        await rig.agent().run("Go.")
    assert rig.counts == (1, 0)
