"""However a looping agent is built or run: 3 requests, 2 tool runs, and the caller hears of it."""

import asyncio
import threading
from contextlib import suppress

import pytest
from langchain.agents import middleware
from langchain_classic.agents import AgentExecutor, create_react_agent, create_tool_calling_agent
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import Tool
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import RetryPolicy

from agentguard import CircuitBreakerException, Guard
from agentguard_langchain import AgentGuardHandler
from tests.integrations.langchain.rig import QUESTION
from tests.support.server import Reply

PATHS = {}


def path(function):
    PATHS[function.__name__] = function
    return function


async def drain(stream):
    async for _ in stream:
        pass


def graph(rig, model=None, **node_options):
    model = model or rig.bound()
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda s: {"messages": [model.invoke(s["messages"])]}, **node_options)
    builder.add_node("tools", ToolNode([rig.fetch], handle_tool_errors=True))
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", tools_condition).compile()


def executor(rig, **options):
    prompt = ChatPromptTemplate([("user", "{input}"), ("placeholder", "{agent_scratchpad}")])
    agent = create_tool_calling_agent(rig.model(), [rig.fetch], prompt)
    return AgentExecutor(agent=agent, tools=[rig.fetch], **options)


@path
def invoke(rig, config):
    rig.agent().invoke(QUESTION, config)


@path
async def ainvoke(rig, config):
    await rig.agent().ainvoke(QUESTION, config)


@path
def stream_tokens(rig, config):
    list(rig.agent().stream(QUESTION, config, stream_mode="messages"))


@path
async def astream_tokens(rig, config):
    await drain(rig.agent().astream(QUESTION, config, stream_mode="messages"))


@path
async def astream_events(rig, config):
    await drain(rig.agent().astream_events(QUESTION, config, version="v2"))


@path
def stream_events_v3(rig, config):
    if not hasattr(agent := rig.agent(), "stream_events"):
        pytest.skip("this LangGraph has no stream_events")
    list(agent.stream_events(QUESTION, config, version="v3"))


@path
def batch(rig, config):
    rig.agent().batch([QUESTION], config)


@path
async def abatch(rig, config):
    await rig.agent().abatch([QUESTION], config)


@path
def with_config(rig, config):
    rig.agent().with_config(config).invoke(QUESTION)


@path
def tool_node_that_handles_errors(rig, config):
    rig.fail()
    graph(rig).invoke(QUESTION, config)


@path
def tool_retry_middleware(rig, config):
    rig.agent(middleware=[middleware.ToolRetryMiddleware()]).invoke(QUESTION, config)


@path
def model_retry_middleware(rig, config):
    rig.agent(middleware=[middleware.ModelRetryMiddleware()]).invoke(QUESTION, config)


@path
def model_fallback_middleware(rig, config):
    fallback = middleware.ModelFallbackMiddleware(rig.model())
    rig.agent(middleware=[fallback]).invoke(QUESTION, config)


@path
def with_retry(rig, config):
    graph(rig, rig.bound().with_retry(wait_exponential_jitter=False)).invoke(QUESTION, config)


@path
def with_fallbacks(rig, config):
    graph(rig, rig.bound().with_fallbacks([rig.bound()])).invoke(QUESTION, config)


@path
def retry_policy(rig, config):
    policy = RetryPolicy(retry_on=Exception, initial_interval=0.001, jitter=False)
    graph(rig, retry_policy=policy).invoke(QUESTION, config)


@path
def node_that_swallows_and_ends(rig, config):
    def node(state):
        with suppress(Exception):
            rig.agent().invoke(state)
        return {}

    StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile().invoke(
        QUESTION, config
    )


@path
def node_that_swallows_and_loops(rig, config):
    def node(state):
        with suppress(Exception):
            rig.agent().invoke(state)
        return {}

    builder = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
    builder.add_conditional_edges("node", lambda _: "node", ["node", END])
    builder.compile().invoke(QUESTION, config)


@path
def chain_that_raises_something_else(rig, config):
    def body(_):
        try:
            rig.agent().invoke(QUESTION)
        except Exception:
            raise KeyError("wrapped") from None

    RunnableLambda(body).invoke(None, config)


@path
def tool_that_wraps_an_agent_and_swallows(rig, config):
    def delegate(_):
        with suppress(Exception):
            rig.agent().invoke(QUESTION)
        return "It went wrong."

    Tool("delegate", delegate, "Ask another agent.").invoke("go", config)


@path
def graph_that_keeps_no_history(rig, config):
    def node(state):
        reply = rig.bound().invoke(f"Attempt {len(rig.ran)}")
        rig.fetch.invoke(reply.tool_calls[0]["args"])

    builder = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
    builder.add_edge("node", "node").compile().invoke(QUESTION, config)


@path
def functional_api(rig, config):
    ask, fetch = task(name="ask")(lambda m: rig.bound().invoke(m)), task(name="fetch")
    fetch = fetch(lambda call: rig.fetch.invoke(call))

    @entrypoint()
    def agent(messages):
        while True:
            reply = ask(messages).result()
            messages = [*messages, reply, fetch(reply.tool_calls[0]).result()]

    agent.invoke([HumanMessage("Read the page.")], config)


@path
def agent_executor(rig, config):
    executor(rig).invoke({"input": "Read the page."}, config)


@path
async def agent_executor_async(rig, config):
    await executor(rig).ainvoke({"input": "Read the page."}, config)


@path
def agent_executor_streamed(rig, config):
    list(executor(rig).stream({"input": "Read the page."}, config))


@path
def agent_executor_constructor(rig, config):
    executor(rig, **config).invoke({"input": "Read the page."})


@path
async def agent_executor_constructor_async(rig, config):
    await executor(rig, **config).ainvoke({"input": "Read the page."})


@path
def classic_react(rig, config):
    rig.server.script = [Reply("I will look.\nAction: fetch\nAction Input: example.com")]
    prompt = PromptTemplate.from_template("{tools} {tool_names} {input} {agent_scratchpad}")
    agent = create_react_agent(rig.model(), [rig.fetch], prompt)
    AgentExecutor(agent=agent, tools=[rig.fetch]).invoke({"input": "Read the page."}, config)


@path
def handler_in_the_models_constructor(rig, config):
    rig.agent(rig.model(**config)).invoke(QUESTION)


@path
async def handler_in_the_models_constructor_async(rig, config):
    await rig.agent(rig.model(**config)).ainvoke(QUESTION)


@path
def two_handlers(rig, config):
    rig.agent(rig.model(callbacks=[AgentGuardHandler(max_steps=50)])).invoke(QUESTION, config)


@path
def by_hand(rig, config):
    rig.by_hand(config)


@path
def by_hand_with_plain_functions(rig, config):
    rig.by_hand(
        config, run_tool=lambda c: ToolMessage(rig.fetch.func(**c["args"]), tool_call_id=c["id"])
    )


@path
def by_hand_with_no_call_ids_for_the_tool(rig, config):
    rig.by_hand(
        config,
        run_tool=lambda c: ToolMessage(rig.fetch.invoke(c["args"], config), tool_call_id=c["id"]),
    )


@path
def by_hand_over_a_chain(rig, config):
    rig.by_hand(config, RunnableLambda(list) | rig.bound())


@path
def by_hand_with_a_new_handler_at_each_call(rig, config):
    messages = [HumanMessage("Read the page.")]
    while True:
        messages.append(rig.bound().invoke(messages, {"callbacks": [AgentGuardHandler()]}))
        call = messages[-1].tool_calls[0]
        messages.append(rig.fetch.invoke(call, {"callbacks": [AgentGuardHandler()]}))


@path
def by_hand_streamed(rig, config):
    def whole(messages):
        first, *rest = rig.bound().stream(messages, config)
        return sum(rest, first)

    rig.by_hand(config, type("Streaming", (), {"invoke": lambda _, m, __: whole(m)})())


@path
async def by_hand_with_a_new_task_for_each_call(rig, config):
    messages = [HumanMessage("Read the page.")]
    while True:
        messages.append(await asyncio.create_task(rig.bound().ainvoke(messages, config)))
        messages.append(await rig.fetch.ainvoke(messages[-1].tool_calls[0], config))


@path
def by_hand_inside_a_chain(rig, config):
    RunnableLambda(lambda _: rig.by_hand(None)).invoke(None, config)


@path
def scope_with_no_handler(rig, config):
    with Guard().run():
        rig.agent().invoke(QUESTION)


@path
def scope_whose_body_swallows(rig, config):
    with Guard().run():
        for _ in range(3):
            with suppress(Exception):
                rig.by_hand(config)


@path
def raw_thread_that_is_given_the_config(rig, config):
    def body(_, config):
        def work():
            with suppress(Exception):
                rig.agent().invoke(QUESTION, config)

        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    RunnableLambda(body).invoke(None, config)


@pytest.mark.filterwarnings("ignore:.*(beta|experimental|v3)")
@pytest.mark.parametrize("name", PATHS)
def test_a_looping_agent_is_stopped(either, name, caplog):
    with pytest.raises(CircuitBreakerException) as caught:
        if running := PATHS[name](either, {"callbacks": [AgentGuardHandler()]}):
            asyncio.run(running)
    assert either.counts == (3, 2)
    assert (caught.value.reason, caught.value.tool, caught.value.limit) == ("repeat", "fetch", 3)
    assert not [record for record in caplog.records if record.name.startswith("langchain_core")]
    # An earlier test's client may be collected now, and asyncio then logs its traceback.
    logged = [line for logger, _, line in caplog.record_tuples if logger != "asyncio"]
    assert "callback" not in "".join(logged)


def test_the_responses_api_is_stopped(rig):
    agent = rig.agent(rig.model(use_responses_api=True))
    with pytest.raises(CircuitBreakerException):
        agent.invoke(QUESTION, {"callbacks": [AgentGuardHandler()]})
    assert rig.counts == (3, 2)
