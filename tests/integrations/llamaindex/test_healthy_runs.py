"""Runs that look like loops to a careless guard, and finish."""

import asyncio
import contextlib
import copy
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from llama_index.core import PromptTemplate, Settings
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.callbacks import CallbackManager
from llama_index.core.program import FunctionCallingProgram
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from pydantic import BaseModel
from workflows.context import PickleSerializer
from workflows.retry_policy import retry_policy, stop_after_attempt, wait_fixed

from agentguard import ToolRule
from agentguard_llamaindex import AgentGuardHandler
from tests.integrations.llamaindex import flows
from tests.integrations.llamaindex.rig import FETCH, REACT, URL, stopped, turns
from tests.support.server import Call, Reply

DONE = Reply("Done.")


class Verdict(BaseModel):
    """A judgement."""

    spam: bool


async def test_one_handler_serves_50_concurrent_runs(rig):
    rig.guard()
    rig.server.script, rig.server.limit = turns(FETCH, FETCH, DONE), 150
    agent = rig.agent()
    results = await asyncio.gather(*[agent.run("Read the page.") for _ in range(50)])
    assert {str(result) for result in results} == {"Done."}
    assert [(run.outcome, run.steps, len(run.spans)) for run in rig.runs] == [("ok", 3, 6)] * 50


def test_hand_written_loops_in_many_threads(rig):
    rig.guard()
    rig.server.script = turns(FETCH, FETCH, DONE)
    llm = rig.llm()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: rig.by_hand(llm, question=f"Read page {n}."), range(16)))
    assert [(run.outcome, run.steps) for run in rig.runs] == [("ok", 3)] * 16


@pytest.mark.parametrize("parallel", [True, False])
async def test_sibling_agents_make_the_same_call(rig, parallel):
    rig.server.script = turns(FETCH, FETCH, DONE)
    agent = rig.agent()
    with rig.watched().run() as run:
        if parallel:
            await asyncio.gather(*[agent.run("Read the page.") for _ in range(4)])
        else:
            for _ in range(4):
                await agent.run("Read the page.")
    assert (rig.counts, run.outcome) == ((12, 8), "ok")


@pytest.mark.parametrize("workers", [1, 4])
async def test_branches_of_a_workflow_make_the_same_call(rig, workers):
    rig.guard()
    assert await flows.fanning_out(lambda _: rig.fetch.acall(URL), 8, workers=workers).run() == 8
    assert (rig.counts, rig.run.outcome) == ((0, 8), "ok")


@pytest.mark.parametrize("how", ["workflow", "gather"])
async def test_a_parallel_batch_of_200_documents(rig, how):
    rig.server.script, rig.server.limit = [Reply("Not spam.", delay=0.05)], 200
    llm = rig.llm()

    def judge(number):
        return llm.acomplete(f"Is document {number} spam?")

    with rig.watched().run() as run:
        if how == "workflow":
            await flows.fanning_out(judge, 200, workers=16).run()
        else:
            await asyncio.gather(*map(judge, range(200)))
    assert (rig.counts[0], run.outcome) == (200, "ok")


@pytest.mark.parametrize("how", ["json", "program", "async program", "streamed program"])
async def test_five_structured_outputs_with_the_same_answer(rig, how):
    llm = rig.llm()
    prompt = PromptTemplate("Is it spam?")
    program = FunctionCallingProgram.from_defaults(Verdict, prompt=prompt, llm=llm)
    called = Reply(calls=[Call("Verdict", {"spam": False})])
    rig.server.script = ['{"spam": false}' if how == "json" else called]
    with rig.watched().run() as run:
        for _ in range(5):
            if how == "json":
                verdict = llm.structured_predict(Verdict, prompt)
            elif how == "streamed program":
                verdict = list(program.stream_call())[-1]
            else:
                verdict = program() if how == "program" else await program.acall()
            assert verdict.spam is False
    assert (run.outcome, run.steps, len(run.spans)) == ("ok", 5, 6)


def test_a_server_thread_answers_unrelated_requests_all_day(rig):
    rig.guard(max_steps=5)
    rig.server.script = ["Yes."]
    llm = rig.llm()
    engine = rig.index().as_query_engine(llm=llm)
    for number in range(10):
        llm.complete(f"Is {number} a number?")
        engine.query(f"Is {number} blue?")
    assert [(run.outcome, run.steps) for run in rig.runs] == [("ok", 1)] * 20


async def test_the_same_question_asked_of_an_agent_again_is_a_new_run(rig):
    rig.guard()
    rig.server.script = turns(FETCH, DONE)
    agent = rig.agent()
    for _ in range(4):
        await agent.run("Read the page.")
    assert [run.outcome for run in rig.runs] == ["ok"] * 4


async def test_a_steps_retry_policy(rig):
    rig.guard()
    rig.result = lambda: 1 / (len(rig.ran) == 5)
    policy = retry_policy(wait=wait_fixed(0), stop=stop_after_attempt(5))
    await flows.repeating(lambda ctx: rig.fetch.acall(url=URL), retry_policy=policy).run()
    assert (rig.counts, rig.run.outcome) == ((0, 5), "ok")


async def ask_three_times(ctx: Context) -> str:
    """Get approval."""
    for number in range(3):
        asking = InputRequiredEvent(prefix=f"May I? ({number})")
        await ctx.wait_for_event(HumanResponseEvent, asking, waiter_id=f"approval {number}")
    return "Approved."


async def next_question(handler, asked):
    """A replayed step may ask an old question again."""
    async with contextlib.aclosing(handler.stream_events()) as events:
        async for event in events:
            if isinstance(event, InputRequiredEvent) and event.prefix not in asked:
                asked.add(event.prefix)
                return event
    return None


@pytest.mark.parametrize("saved", [False, True], ids=["live", "saved and restored"])
async def test_a_tool_that_waits_for_a_person_three_times_is_one_call(rig, saved):
    rig.guard(tools={"ask_three_times": ToolRule(fee=1)})
    rig.server.script = [Reply(calls=[Call("ask_three_times")]), DONE]
    agent = rig.agent(tools=[ask_three_times])
    handler, asked = agent.run("Go."), set()
    while await next_question(handler, asked):
        if saved:
            state = handler.ctx.to_dict(PickleSerializer())
            await handler.cancel_run()
            assert rig.run.outcome == "interrupted"
            handler = agent.run(ctx=Context.from_dict(agent, state, PickleSerializer()))
        handler.ctx.send_event(HumanResponseEvent(response="yes"))
    assert str(await handler) == "Done."
    assert (rig.run.outcome, rig.counts[0], rig.run.nanos // 10**9) == ("ok", 2, 1)


async def test_a_step_that_repeats_its_call_at_each_resume(rig):
    async def body(ctx):
        await rig.fetch.acall(url=URL)
        return await ask_three_times(ctx)

    rig.guard()
    handler = flows.repeating(body).run()
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            handler.ctx.send_event(HumanResponseEvent(response="yes"))
    assert (await handler, rig.counts[0], rig.run.outcome) == ("Approved.", 0, "ok")
    assert 4 <= len(rig.ran) <= 7  # LlamaIndex may also replay it, as timing has it.


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
async def test_polling_passes_while_the_result_changes(rig, kind):
    rig.guard(tools={"fetch": ToolRule(polls=True)})
    percent = count(0, 10)
    rig.result = lambda: f"{next(percent)}% done"
    end = Reply("Thought: It is over.\nAnswer: Done.")
    rig.server.script = [*[FETCH if kind is FunctionAgent else REACT] * 8, end]
    await rig.agent(kind).run("Wait for the job.")
    assert (rig.counts, rig.run.outcome) == ((9, 8), "ok")
    assert rig.run.spans[-1].carried["fetch"] > 0


async def test_polling_passes_up_to_its_own_max_repeats(rig):
    rig.guard(tools={"fetch": ToolRule(polls=True, max_repeats=6)})
    rig.result = lambda: "pending"
    with stopped():
        await rig.agent().run("Wait for the job.")
    assert rig.counts == (6, 5)


@pytest.mark.parametrize(
    ("reason", "settings"),
    [("repeat", {}), ("max_cost", {"max_cost": 1, "tools": {"fetch": ToolRule(fee=0.6)}})],
)
async def test_a_new_user_turn_after_a_trip_has_no_unanswered_call(rig, reason, settings):
    rig.guard(**settings)
    agent = rig.agent()
    ctx = Context(agent)
    with stopped(reason):
        await agent.run("Read the page.", ctx=ctx)
    rig.server.script = [DONE]
    assert str(await agent.run("Never mind.", ctx=ctx)) == "Done."
    sent = rig.server.requests[-1].messages
    asked = [call["id"] for message in sent for call in message.get("tool_calls", ())]
    assert asked == [message["tool_call_id"] for message in sent if message["role"] == "tool"]
    assert [run.outcome for run in rig.runs] == ["tripped", "ok"]


async def test_a_supervisor_whose_worker_does_new_work_each_time(rig):
    def handoff(agent, reason):
        return Reply(calls=[Call("handoff", {"to_agent": agent, "reason": reason})])

    rig.guard()
    rig.result = lambda: f"All about {rig.ran[-1]}."
    rig.server.script = []
    for topic in ("apples", "bridges", "comets", "dunes", "eels"):
        work = Reply(calls=[Call("fetch", {"url": topic})])
        rig.server.script += [handoff("worker", "next"), work, handoff("boss", "done")]
    rig.server.script.append(DONE)
    team = [rig.agent(name=name, description=name) for name in ("boss", "worker")]
    assert str(await AgentWorkflow(team, root_agent="boss").run("Go.")) == "Done."
    agents = {span.agent for span in rig.run.spans if span.name == "fetch"}
    assert (rig.run.steps, agents) == (16, {"worker"})


async def test_a_handler_in_one_llm_leaves_the_others_alone(rig):
    rig.llm(callback_manager=CallbackManager([AgentGuardHandler(rig.watched())]))
    rig.server.script = turns(*[FETCH] * 5, DONE)
    await rig.agent().run("Read the page.")
    rig.by_hand()
    assert (rig.counts, rig.runs) == ((12, 10), [])


async def test_a_handler_replaces_the_global_guard_and_can_be_removed(rig, monkeypatch):
    handler = AgentGuardHandler(max_repeats=5)
    Settings.callback_manager.add_handler(handler)
    monkeypatch.setenv("AGENTGUARD", "1")
    with stopped():
        await rig.agent().run("Read the page.")
    assert rig.counts == (5, 4)
    monkeypatch.delenv("AGENTGUARD")
    Settings.callback_manager.remove_handler(copy.deepcopy(handler))
    rig.server.script = turns(*[FETCH] * 6, DONE)
    assert str(await rig.agent().run("Read the page.")) == "Done."
