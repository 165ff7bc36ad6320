"""`AgentGuardMiddleware` on real agents: what the model is told, and what the caller gets."""

import asyncio
import gc
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    before_model,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

import agentguard
from agentguard import CircuitBreakerException, Guard, ToolRule
from agentguard.scopes import current_run
from agentguard_langchain import AgentGuardHandler, AgentGuardMiddleware
from tests.integrations.langchain.rig import FETCH, QUESTION, turns
from tests.support.server import Call, Reply

THREAD = {"configurable": {"thread_id": "1"}}
ANSWER = "It is all that I found."


def page(number):
    return Reply(calls=[Call("fetch", {"url": f"https://example.com/{number}"})])


def while_it_can(script):
    """A model that follows `script` for as long as it is offered tools."""
    return lambda request: script(request) if request.body.get("tools") else ANSWER


stubborn = while_it_can(lambda request: FETCH)
tireless = while_it_can(lambda request: page(request.turn))


@pytest.fixture(autouse=True)
def _pages(rig):
    rig.result = lambda: "A page."


def guarded(rig, script, *others, tools=None, checkpointer=None, **settings):
    rig.server.script = script
    middleware = AgentGuardMiddleware(**settings)
    agent = rig.agent(tools=tools, middleware=[middleware, *others], checkpointer=checkpointer)
    return agent, middleware.guard


def only_run(guard):
    assert guard.flush()
    (run,) = agentguard.runs()
    return run


def assert_every_call_is_answered(messages):
    asked = [call["id"] for message in messages for call in getattr(message, "tool_calls", ())]
    assert [message.tool_call_id for message in messages if message.type == "tool"] == asked


async def _astream(agent):
    stream = agent.astream(QUESTION, stream_mode=["messages", "values"])
    return [state async for mode, state in stream if mode == "values"][-1]


def _stream(agent):
    stream = agent.stream(QUESTION, stream_mode=["messages", "values"])
    return [state for mode, state in stream if mode == "values"][-1]


WAYS = {
    "invoke": lambda agent: agent.invoke(QUESTION),
    "ainvoke": lambda agent: asyncio.run(agent.ainvoke(QUESTION)),
    "stream": _stream,
    "astream": lambda agent: asyncio.run(_astream(agent)),
}


@pytest.mark.parametrize("where", ["the model", "a middleware"])
def test_the_last_turn_has_no_parameter_that_needs_tools(rig, where):
    @wrap_model_call
    def one_at_a_time(request, handler):
        return handler(request.override(model_settings=serial if where != "the model" else {}))

    rig.server.script, serial = stubborn, {"parallel_tool_calls": False}
    model = rig.model(model_kwargs=serial if where == "the model" else {})
    agent = create_agent(model, [rig.fetch], middleware=[one_at_a_time, AgentGuardMiddleware()])

    assert agent.invoke(QUESTION)["messages"][-1].text == ANSWER
    *earlier, last = ("parallel_tool_calls" in each.body for each in rig.server.requests)
    assert (set(earlier), last) == ({True}, False)


def test_a_refused_call_does_not_run_and_the_agent_recovers(rig):
    alerts = []
    script = turns(FETCH, FETCH, FETCH, page(1), Reply(ANSWER))
    agent, guard = guarded(rig, script, on_trip=alerts.append)

    result = agent.invoke(QUESTION)

    assert list(result) == ["messages"]
    assert rig.ran == ["https://example.com/a"] * 2 + ["https://example.com/1"]
    told = rig.server.requests[3].messages[-1]
    assert told["role"] == "tool"
    assert "fetch was called 3 times in a row" in told["content"]
    assert told in rig.server.requests[4].messages
    run = only_run(guard)
    assert (run.outcome, run.trip, alerts) == ("ok", None, [])
    spans = agentguard.reports.trace(run.id).spans
    calls = [span for span in spans if span.kind == "tool"]
    assert [span.outcome for span in calls] == ["ok", "ok", "refused", "ok"]
    assert spans[calls[2].chosen_by].step == 3


@pytest.mark.parametrize("way", WAYS)
def test_an_agent_that_insists_lands_with_an_answer(either, way):
    alerts = []
    either.result = lambda: "A page."
    agent, guard = guarded(either, stubborn, on_trip=alerts.append)

    messages = WAYS[way](agent)["messages"]

    assert messages[-1].text == ANSWER
    assert either.counts == (5, 2)
    assert_every_call_is_answered(messages)
    run = only_run(guard)
    assert (run.outcome, run.trip.reason, run.steps) == ("landed", "repeat", 5)
    assert [trip.message[:10] for trip in alerts] == ["Landed run"]


def test_the_next_question_on_a_landed_thread_has_its_tools_and_a_valid_history(rig):
    agent, _ = guarded(rig, stubborn, checkpointer=InMemorySaver())
    agent.invoke(QUESTION, THREAD)
    assert "No more tools" in rig.server.requests[-1].messages[-1]["content"]

    rig.server.script = [*[FETCH] * 5, page(1), "Here it is."]
    messages = agent.invoke({"messages": [("user", "Try page 1.")]}, THREAD)["messages"]

    assert (messages[-1].text, rig.ran[-1]) == ("Here it is.", "https://example.com/1")
    assert "No more tools" not in str(rig.server.requests[-1].body)
    assert_every_call_is_answered(messages)


def test_a_last_turn_that_still_calls_a_tool_raises_and_leaves_a_valid_history(rig):
    alerts, retry = [], ModelRetryMiddleware(initial_delay=0)
    agent, guard = guarded(rig, [FETCH], retry, checkpointer=InMemorySaver(), on_trip=alerts.append)

    with pytest.raises(CircuitBreakerException, match=r"Stopped run .* in a row"):
        agent.invoke(QUESTION, THREAD)

    assert rig.counts == (5, 2)
    assert_every_call_is_answered(agent.get_state(THREAD).values["messages"])
    assert (only_run(guard).outcome, len(alerts)) == ("tripped", 1)


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_trip_inside_a_tool_raises_and_leaves_a_valid_history(rig, way):
    @tool
    def research(topic: str) -> str:
        """Ask an agent that has no middleware."""
        return rig.agent().invoke(QUESTION)

    def script(request):
        is_lead = "research" in str(request.body["tools"])
        return Reply(calls=[Call("research", {"topic": t}) for t in "abc"]) if is_lead else FETCH

    agent, _ = guarded(rig, script, tools=[research], checkpointer=InMemorySaver())
    with pytest.raises(CircuitBreakerException, match="3 times in a row"):
        WAYS[way](agent.with_config(THREAD, max_concurrency=1))
    assert rig.counts == (4, 2)
    assert_every_call_is_answered(agent.get_state(THREAD).values["messages"])


def test_insisting_on_the_call_that_closed_a_cycle_does_not_get_it_run(rig):
    laps = [page(1), page(2)] * 3
    agent, guard = guarded(rig, while_it_can(turns(*laps)))
    agent.invoke(QUESTION)
    assert rig.counts == (8, 5)
    assert only_run(guard).trip.reason == "cycle"


def test_the_third_refusal_lands(rig):
    agent, guard = guarded(rig, while_it_can(lambda request: page(request.turn // 3)))
    rig.result = lambda: f"The page at {rig.ran[-1]}."
    agent.invoke(QUESTION)
    assert rig.counts == (10, 6)
    assert only_run(guard).outcome == "landed"


def test_an_error_streak_lands_with_no_turn_wasted(rig):
    rig.result = lambda: "Error: no such page"
    agent, guard = guarded(rig, tireless, max_error_streak=3)
    assert agent.invoke(QUESTION)["messages"][-1].text == ANSWER
    assert rig.counts == (4, 3)
    assert only_run(guard).trip.reason == "error_streak"


def test_the_last_step_is_kept_for_the_answer(rig):
    agent, guard = guarded(rig, tireless, max_steps=4)
    assert agent.invoke(QUESTION)["messages"][-1].text == ANSWER
    run = only_run(guard)
    assert (run.outcome, run.trip.reason, rig.counts) == ("landed", "max_steps", (4, 3))


@pytest.mark.parametrize("max_steps", [8, 9])
def test_the_steps_of_summaries_are_allowed_for(rig, max_steps):
    script = while_it_can(lambda request: page(request.index))
    rig.result = lambda: f"The page at {rig.ran[-1]}."
    summaries = SummarizationMiddleware(rig.model(), trigger=("messages", 4), keep=("messages", 2))
    agent, guard = guarded(rig, script, summaries, max_steps=max_steps)
    agent.invoke(QUESTION)
    run = only_run(guard)
    assert (run.outcome, run.trip.reason) == ("landed", "max_steps")


@pytest.mark.parametrize("words", [5, 2_000])
def test_the_last_dollars_are_kept_for_the_answer(either, words):
    either.result = lambda: f"{len(either.ran)} " + "word " * words
    cap = Decimal("0.03" if words == 5 else "0.20")
    agent, guard = guarded(either, tireless, max_cost=cap)

    assert agent.invoke(QUESTION)["messages"][-1].text == ANSWER

    run = only_run(guard)
    assert (run.outcome, run.trip.reason) == ("landed", "max_cost")
    assert len(either.ran) >= 3
    assert run.cost <= cap


def test_the_fees_of_tools_are_allowed_for(rig):
    middleware = AgentGuardMiddleware(max_cost=0.50, tools={"fetch": ToolRule(fee=0.10)})
    rig.server.script = tireless
    assert rig.agent(middleware=[middleware]).invoke(QUESTION)["messages"][-1].text == ANSWER
    assert len(rig.ran) == 4


def test_a_last_turn_that_cannot_be_paid_for_raises(rig):
    rig.result = lambda: "word " * 50_000
    agent, _ = guarded(rig, tireless, max_cost=0.05)
    with pytest.raises(CircuitBreakerException) as caught:
        agent.invoke(QUESTION)
    assert (caught.value.reason, rig.counts) == ("max_cost", (1, 1))


def test_a_landing_can_give_structured_output(rig):
    class Finding(BaseModel):
        text: str

    def script(request):
        is_last = len(request.body["tools"]) == 1
        return Reply(calls=[Call("Finding", {"text": ANSWER})]) if is_last else FETCH

    rig.server.script = script
    agent = rig.agent(middleware=[AgentGuardMiddleware()], response_format=ToolStrategy(Finding))
    assert agent.invoke(QUESTION)["structured_response"] == Finding(text=ANSWER)


def test_a_refusal_outlasts_a_pause_for_approval(rig):
    approval = HumanInTheLoopMiddleware({"fetch": True})
    agent, guard = guarded(rig, stubborn, approval, checkpointer=InMemorySaver())
    result = agent.invoke(QUESTION, THREAD)
    while "__interrupt__" in result:
        result = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert rig.counts == (5, 2)
    assert_every_call_is_answered(result["messages"])
    assert only_run(guard).outcome == "landed"


def test_a_sub_agent_and_its_lead_each_get_a_last_turn(rig):
    guard = Guard(max_steps=6)
    helper = rig.agent(middleware=[AgentGuardMiddleware(guard)])

    @tool
    def delegate() -> str:
        """Ask the helper."""
        return helper.invoke(QUESTION)["messages"][-1].text

    def script(request):
        is_lead = "delegate" in str(request.body["tools"])
        return Reply(calls=[Call("delegate")]) if is_lead else page(request.turn)

    lead, _ = guarded(rig, while_it_can(script), tools=[delegate], guard=guard)
    messages = lead.invoke(QUESTION)["messages"]
    assert [message.text for message in messages[-2:]] == [ANSWER, ANSWER]
    assert (only_run(guard).outcome, rig.counts) == ("landed", (7, 4))


def test_a_landed_run_takes_no_more_work(rig):
    agent, guard = guarded(rig, stubborn)
    with guard.run() as run:
        agent.invoke(QUESTION)
    assert (run.outcome, run.trip.reason) == ("landed", "repeat")
    assert [span.outcome for span in run.spans if span.kind == "agent"] == ["landed"] * 2

    with pytest.raises(CircuitBreakerException), guard.run() as run:
        agent.invoke(QUESTION)
        agent.invoke(QUESTION)
    assert (run.outcome, rig.counts) == ("tripped", (10, 4))


def test_runs_that_share_the_agent_land_apart(rig):
    def script(request):
        loops = request.messages[0]["content"] == "loop"
        return stubborn(request) if loops else turns(page(1), page(2), Reply("Done."))(request)

    agent, _ = guarded(rig, script)
    with ThreadPoolExecutor(4) as pool:
        questions = [{"messages": [("user", text)]} for text in ("loop", "work") * 2]
        answers = [result["messages"][-1].text for result in pool.map(agent.invoke, questions)]
    assert answers == [ANSWER, "Done."] * 2


def test_what_other_middleware_spends_before_the_first_turn_is_in_the_run(rig):
    @before_model
    def summarise(state, runtime):
        rig.model().invoke("Summarise this.")

    agent, guard = guarded(rig, [ANSWER], summarise)
    agent.invoke(QUESTION)
    assert only_run(guard).steps == 2


def test_it_guards_its_agent_inside_a_graph_that_has_no_guard(rig):
    agent, guard = guarded(rig, stubborn)
    graph = StateGraph(MessagesState)
    graph.add_sequence([("agent", agent), ("after", lambda _: rig.model().invoke("Hi") and None)])
    graph.add_edge(START, "agent")
    assert graph.compile().invoke(QUESTION)["messages"][-1].text == ANSWER
    assert (only_run(guard).steps, rig.counts) == (5, (6, 2))


def test_it_replaces_the_global_guard_and_adds_to_a_handler(rig):
    agent, _ = guarded(rig, tireless, max_steps=5)
    agentguard.install(max_steps=2)
    try:
        agent.invoke(QUESTION)
    finally:
        agentguard.uninstall()
    assert rig.counts == (5, 4)
    agent.invoke(QUESTION, {"callbacks": [AgentGuardHandler(max_steps=3)]})
    assert rig.counts == (8, 6)


def test_a_pickled_copy_has_the_same_guard(rig):
    middleware = AgentGuardMiddleware(max_steps=2)
    rig.server.script = tireless
    rig.agent(middleware=[pickle.loads(pickle.dumps(middleware))]).invoke(QUESTION)
    assert only_run(middleware.guard).outcome == "landed"


def test_a_budget_lands_its_run_too(rig):
    rig.result = lambda: f"{len(rig.ran)} " + "word " * 2_000
    agent, guard = guarded(rig, tireless, daily_budget=0.20)
    agent.invoke(QUESTION)
    run = only_run(guard)
    assert (run.outcome, run.trip.reason) == ("landed", "budget")
    assert "daily_budget" in run.trip.message


def test_it_only_watches_in_observe_mode(rig):
    agent, guard = guarded(rig, [*[FETCH] * 5, ANSWER], mode="observe", max_steps=4)
    agent.invoke(QUESTION)
    run = only_run(guard)
    assert (run.outcome, run.trip.enforced, rig.counts) == ("ok", False, (6, 5))


def test_a_refused_async_request_leaves_no_coroutine_unawaited(rig):
    async def stream():
        config = {"callbacks": [AgentGuardHandler(max_steps=1), BaseCallbackHandler()]}
        return [
            each async for each in rig.agent().astream(QUESTION, config, stream_mode="messages")
        ]

    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        with pytest.raises(CircuitBreakerException, match="limit of 1 steps"):
            asyncio.run(stream())
        gc.collect()
    assert not [each for each in shown if "never awaited" in str(each.message)]


def test_a_tool_can_ask_its_run_what_is_left(rig):
    seen = []
    rig.result = lambda: seen.append((run := current_run(), run.remaining + run.cost)) or "A page."
    agent, guard = guarded(rig, [FETCH, ANSWER], max_cost=0.50)
    agent.invoke(QUESTION)
    assert [(run.id, cap) for run, cap in seen] == [(only_run(guard).id, Decimal("0.5"))]
