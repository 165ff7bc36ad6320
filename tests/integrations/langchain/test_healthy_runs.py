"""Work that looks like a loop from outside, and must finish."""

import asyncio
import itertools
import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain.agents import middleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableLambda, RunnableParallel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

import agentguard
from agentguard import CircuitBreakerException, Guard, ToolRule
from agentguard_langchain import AgentGuardHandler
from tests.integrations.langchain.rig import FETCH, QUESTION, turns
from tests.support.server import Call, Reply


class Branches(TypedDict):
    done: Annotated[list, operator.add]


class Sentiment(BaseModel):
    """How the text feels."""

    label: str


@pytest.fixture
def config():
    return {"callbacks": [AgentGuardHandler()], "configurable": {"thread_id": "t"}}


def stored_runs(config):
    config["callbacks"][0].guard.flush()
    return list(agentguard.runs())


def test_one_handler_serves_50_threads(rig, config):
    rig.server.script, rig.server.limit = turns(FETCH, FETCH, "Done."), 150
    agent = rig.agent()
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda _: agent.invoke(QUESTION, config), range(50)))
    assert rig.counts == (150, 100)
    assert [(run.outcome, run.steps) for run in stored_runs(config)] == [("ok", 3)] * 50


async def test_one_handler_serves_50_tasks(rig, config):
    rig.server.script, rig.server.limit = turns(FETCH, FETCH, "Done."), 150
    agent = rig.agent()
    await asyncio.gather(*(agent.ainvoke(QUESTION, config) for _ in range(50)))
    assert rig.counts == (150, 100)


def test_hand_written_loops_in_many_threads_with_one_reused_call_id(rig, config):
    fetch = Reply(calls=[Call("fetch", {"url": "a"}, id="call_0")])
    rig.server.script = turns(fetch, fetch, "Done.")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: rig.by_hand(config), range(8)))
    assert rig.counts == (24, 16)
    assert [run.steps for run in stored_runs(config)] == [3] * 8


@pytest.mark.parametrize("call_id", [None, "call_0"])
@pytest.mark.parametrize("parallel", [True, False])
def test_sibling_agents_make_the_same_call(rig, config, parallel, call_id):
    fetch = Reply(calls=[Call("fetch", {"url": "a"}, id=call_id)])
    rig.server.script = turns(fetch, fetch, "Done.")
    builder, before = StateGraph(Branches), START
    for name in "abcd":
        builder.add_node(name, lambda _: {"done": [rig.agent().invoke(QUESTION)]})
        builder.add_edge(before, name)
        before = START if parallel else name
    assert len(builder.compile().invoke({"done": []}, config)["done"]) == 4
    assert rig.counts == (12, 8)


@pytest.mark.parametrize("concurrency", [1, 8])
def test_send_branches_make_the_same_call(rig, config, concurrency):
    def branch(_):
        return {"done": [rig.fetch.invoke(rig.bound().invoke("Look it up.").tool_calls[0])]}

    builder = StateGraph(Branches).add_node(branch)
    builder.add_conditional_edges(START, lambda _: [Send("branch", {}) for _ in range(8)])
    builder.compile().invoke({"done": []}, {**config, "max_concurrency": concurrency})
    assert rig.counts == (8, 8)


def test_branches_of_a_parallel_chain_call_the_same_tool(rig, config):
    RunnableParallel(dict.fromkeys("abcde", rig.fetch)).invoke("a", config)
    assert len(rig.ran) == 5


async def test_a_parallel_batch_of_200_documents(rig, config):
    rig.server.script, rig.server.limit = ["positive"], 200
    with Guard().run() as run:
        await rig.model().abatch([f"Document {n}" for n in range(200)], config)
    assert (len(rig.server.requests), run.outcome) == (200, "ok")
    assert run.steps < 150


def test_a_batch_of_200_documents_on_a_small_pool(rig, config):
    rig.server.script, rig.server.limit = ["positive"], 200
    model, documents = rig.model(), [f"Document {n}" for n in range(200)]
    assert len(RunnableLambda(lambda _: model.batch(documents)).invoke(None, config)) == 200


@pytest.mark.parametrize("method", ["function_calling", "json_schema"])
def test_five_structured_outputs_with_the_same_answer(rig, method):
    answer = {"label": "positive"}
    calls = method == "function_calling"
    rig.server.script = [
        Reply(calls=[Call("Sentiment", answer)]) if calls else '{"label": "positive"}'
    ]
    model = rig.model().with_structured_output(Sentiment, method=method)
    with Guard().run() as run:
        assert [model.invoke("Good.").label for _ in range(5)] == ["positive"] * 5
    assert run.steps == 5


def test_extraction_through_bound_tools_gives_the_same_answer_for_many_documents(rig):
    with Guard().run():
        for number in range(10):
            rig.bound().invoke(f"Document {number}")
    assert rig.counts == (10, 0)


def test_many_questions_in_one_scope_need_the_same_lookup(rig):
    rig.server.script = turns(FETCH, "Done.")
    with Guard().run():
        for number in range(10):
            rig.by_hand(None, question=f"Question {number}")
    assert rig.counts == (20, 10)


def test_many_questions_that_need_the_same_lookup_and_end_in_structured_output(rig):
    rig.server.script = turns(FETCH, '{"label": "positive"}')
    with Guard().run():
        for number in range(5):
            messages = [
                question := HumanMessage(f"Question {number}"),
                rig.bound().invoke([question]),
            ]
            messages.append(rig.fetch.invoke(messages[-1].tool_calls[0]))
            rig.model().with_structured_output(Sentiment).invoke(messages)
    assert rig.counts == (10, 5)


def test_a_server_thread_answers_unrelated_requests_all_day(rig):
    rig.server.script, rig.server.limit = turns(FETCH, "Done."), 200
    config = {"callbacks": [AgentGuardHandler(max_steps=3)]}
    model = rig.bound()
    for number in range(40):
        rig.by_hand(config, model, question=f"Request {number}")
        model.invoke(f"One-shot {number}", config)
    assert rig.counts == (120, 40)
    assert len(stored_runs(config)) == 80


def test_the_same_question_asked_of_an_agent_again_is_a_new_run(rig, config):
    rig.server.script = turns(FETCH, "Done.")
    for _ in range(5):
        rig.agent().invoke(QUESTION, config)
        RunnableLambda(lambda _: rig.by_hand(None)).invoke(None, config)
    assert len(stored_runs(config)) == 10


def flaky(rig, failures):
    def result():
        if len(rig.ran) <= failures:
            raise ConnectionError("reset")
        return "The page."

    rig.result = result


def test_the_tool_retry_middleware(rig, config):
    flaky(rig, 5)
    rig.server.script = turns(FETCH, "Done.")
    retry = middleware.ToolRetryMiddleware(max_retries=5, initial_delay=0, jitter=False)
    rig.agent(middleware=[retry]).invoke(QUESTION, config)
    assert rig.counts == (2, 6)


def test_a_tools_with_retry(rig, config):
    flaky(rig, 4)
    retrying = RunnableLambda(rig.fetch.invoke).with_retry(
        stop_after_attempt=5, wait_exponential_jitter=False
    )
    assert retrying.invoke("a", config) == "The page."


def test_a_nodes_retry_policy(rig, config):
    flaky(rig, 4)
    policy = RetryPolicy(max_attempts=5, initial_interval=0.001, jitter=False)
    builder = StateGraph(Branches).add_edge(START, "node")
    builder.add_node("node", lambda _: {"done": [rig.fetch.invoke("a")]}, retry_policy=policy)
    assert builder.compile().invoke({"done": []}, config) == {"done": ["The page."]}


def test_an_interrupt_in_a_tool_resumed_three_times_is_one_run(rig, config):
    rig.server.script = turns(FETCH, "Done.")
    rig.result = lambda: "".join(interrupt("Sure?") for _ in range(3))
    agent = rig.agent(checkpointer=InMemorySaver())
    agent.invoke(QUESTION, config)
    assert [run.outcome for run in stored_runs(config)] == ["interrupted"]
    for answer in "yes":
        state = agent.invoke(Command(resume=answer), config)
    assert [message.content for message in state["messages"][-2:]] == ["yes", "Done."]
    assert [(run.outcome, run.steps) for run in stored_runs(config)] == [("ok", 2)]


def test_a_node_that_repeats_its_calls_at_each_resume(rig, config):
    def node(state):
        rig.fetch.invoke(rig.bound().invoke(state["messages"]).tool_calls[0])
        for _ in range(3):
            interrupt("Sure?")

    builder = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
    graph = builder.compile(checkpointer=InMemorySaver())
    for question in [QUESTION, *[Command(resume="y")] * 3]:
        graph.invoke(question, config)
    assert rig.counts == (4, 4)
    assert [run.outcome for run in stored_runs(config)] == ["ok"]


def test_a_thread_that_ends_in_structured_output_is_not_waiting(rig, config):
    rig.server.script = [Reply(calls=[Call("Sentiment", {"label": "positive"})])]
    agent = rig.agent(response_format=ToolStrategy(Sentiment), checkpointer=InMemorySaver())
    assert agent.invoke(QUESTION, config)["structured_response"].label == "positive"
    rig.server.script = [FETCH]
    rig.agent(checkpointer=InMemorySaver(), interrupt_before=["tools"]).invoke(QUESTION, config)
    assert [run.outcome for run in stored_runs(config)] == ["interrupted", "ok"]


def test_polling_passes_while_the_result_changes(rig):
    rig.server.script = turns(*[FETCH] * 20, "Done.")
    progress = itertools.count()
    rig.result = lambda: f"{next(progress) * 5}% done"
    handler = AgentGuardHandler(tools={"fetch": ToolRule(polls=True)})
    rig.agent().invoke(QUESTION, {"callbacks": [handler]})
    assert rig.counts == (21, 20)


def test_polling_passes_up_to_its_own_max_repeats(rig):
    rig.result = lambda: "pending"
    handler = AgentGuardHandler(tools={"fetch": ToolRule(polls=True, max_repeats=10)})
    with pytest.raises(CircuitBreakerException) as caught:
        rig.agent().invoke(QUESTION, {"callbacks": [handler]})
    assert (rig.counts, caught.value.limit) == ((10, 9), 10)


def test_a_new_user_turn_after_a_trip(either, config):
    agent = either.agent(checkpointer=InMemorySaver())
    with pytest.raises(CircuitBreakerException):
        agent.invoke(QUESTION, config)
    assert agent.get_state(config).values["messages"][-1].type == "tool"  # No call is unanswered.
    either.server.script = lambda request: FETCH if request.index == 3 else "Done."
    state = agent.invoke({"messages": [("user", "Try once more.")]}, config)
    assert state["messages"][-1].text == "Done."


def test_a_new_user_turn_after_a_trip_in_a_hand_written_loop(rig, config):
    model, messages = rig.bound(), [HumanMessage("Read the page.")]
    with pytest.raises(CircuitBreakerException):
        while True:
            messages.append(model.invoke(messages, config))
            messages.append(rig.fetch.invoke(messages[-1].tool_calls[0], config))
    with pytest.raises(CircuitBreakerException):
        model.invoke(messages, config)
    assert model.invoke([*messages, HumanMessage("Try once more.")], config).tool_calls
    assert rig.counts == (4, 2)
