"""One invocation is one run with one tree, and leaves nothing behind however it ends."""

import asyncio
import gc
from decimal import Decimal

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from llama_index.core import Settings
from llama_index.core.callbacks import LlamaDebugHandler
from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.llms import ChatMessage, CompletionResponse
from llama_index.core.tools import QueryEngineTool
from llama_index_instrumentation.dispatcher import Dispatcher

import agentguard_langchain
from agentguard import SettingsError
from agentguard.engine.sinks import Sink
from agentguard.tracking.span import Span
from agentguard_llamaindex import _internals, _nodes, _translate, register
from tests.integrations.llamaindex import flows
from tests.integrations.llamaindex.rig import FETCH, stopped, turns
from tests.integrations.llamaindex.test_costs import Scripted
from tests.support.server import Call, Reply, Tokens

PLAIN = Tokens(input=1000, output=200)  # $0.0045
DELEGATE = Reply(calls=[Call("delegate")], usage=PLAIN)
DONE = Reply("Done.", usage=PLAIN)
SLOW = Reply(" ".join(map(str, range(2000))), pace=0.005)
QUERY_TREE = [
    "custom RetrieverQueryEngine",
    "  retrieval VectorIndexRetriever",
    "    embedding text-embedding-3-small",
    "  custom CompactAndRefine",
    "    model gpt-4o",
]


def chat_openai(rig):
    return ChatOpenAI(model="gpt-4o", base_url=rig.server.url, api_key="x", max_retries=0)


def all_ended(rig):
    return all(each.ended_ns for run in rig.runs for each in [run, *run.spans])


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("sync", [True, False])
async def test_a_query(rig, streaming, sync):
    rig.guard()
    rig.server.script = ["It is blue."]
    engine = rig.index().as_query_engine(llm=rig.llm(), streaming=streaming)
    response = engine.query("Why?") if sync else await engine.aquery("Why?")
    if streaming:
        assert rig.run.outcome == "running"
        response = response.get_response() if sync else await response.get_response()
    assert (str(response), rig.tree()) == ("It is blue.", QUERY_TREE)
    assert {span.outcome for span in rig.run.spans} == {rig.run.outcome} == {"ok"}


@pytest.mark.parametrize("mode", ["simple", "context", "condense_question"])
@pytest.mark.parametrize("method", ["chat", "stream_chat", "astream_chat"])
async def test_each_turn_of_a_chat_engine_is_one_run(rig, mode, method):
    rig.guard()
    rig.server.script = ["It is blue."]
    engine = rig.index().as_chat_engine(mode, llm=rig.llm())
    for question in ("Why?", "And the sea?"):
        if method == "astream_chat":
            response = await engine.astream_chat(question)
            assert [piece async for piece in response.async_response_gen()]
        else:
            response = getattr(engine, method)(question)
            assert method == "chat" or list(response.response_gen)
    assert [run.outcome for run in rig.runs] == ["ok", "ok"]
    assert all_ended(rig)
    assert sum(run.steps for run in rig.runs) == rig.counts[0]


async def test_an_agent_with_a_query_engine(rig):
    rig.guard()
    rig.server.script = [Reply(calls=[Call("docs", {"input": "Why?"})]), "It is blue.", DONE]
    docs = QueryEngineTool.from_defaults(rig.index().as_query_engine(llm=rig.llm()), "docs")
    await rig.agent(tools=[docs], name="reader").run("Why is the sky blue?")
    inner = [f"    {line}" for line in QUERY_TREE]
    assert rig.tree() == ["agent reader", "  model gpt-4o", "  tool docs", *inner, "  model gpt-4o"]


NESTED = [
    "agent outer",
    "  model gpt-4o",
    "  tool delegate",
    "    agent inner",
    "      model gpt-4o",
    "  model gpt-4o",
]


@pytest.mark.parametrize("both_have_handlers", [False, True])
@pytest.mark.parametrize("outer", ["langchain", "llamaindex"])
async def test_one_framework_inside_the_other_is_one_tree(rig, outer, both_have_handlers):
    rig.server.script = [DELEGATE, DONE]
    guard = rig.guard() if both_have_handlers or outer == "llamaindex" else rig.watched()
    config = {"callbacks": [agentguard_langchain.AgentGuardHandler(guard)]}

    async def langchain(name, tools, config):
        agent = create_agent(chat_openai(rig), tools, name=name)
        await agent.ainvoke({"messages": [("user", "Go.")]}, config)

    async def delegate() -> str:
        """Ask a helper."""
        if outer == "langchain":
            await rig.agent(name="inner", streaming=False).run("Go.")
        else:
            await langchain("inner", [], config if both_have_handlers else {})
        return "It is done."

    if outer == "langchain":
        await langchain("outer", [delegate], config)
    else:
        await rig.agent(name="outer", tools=[delegate], streaming=False).run("Go.")
    assert rig.tree() == NESTED
    assert sum(span.cost for span in rig.run.spans) == Decimal("0.0135")
    assert (rig.run.nanos, rig.run.steps) == (13_500_000, 3)


async def test_a_trip_in_llamaindex_stops_the_langchain_agent_around_it(rig):
    async def delegate() -> str:
        """Ask a helper."""
        return str(await rig.agent().run("Read the page."))

    rig.server.script = [DELEGATE, FETCH]
    config = {"callbacks": [agentguard_langchain.AgentGuardHandler()]}
    with stopped():
        await create_agent(chat_openai(rig), [delegate]).ainvoke({"messages": ["Go."]}, config)
    assert rig.counts == (1 + 3, 2)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_langchain_model_inside_a_llamaindex_llm_is_charged_once(rig, streamed):
    rig.guard()
    rig.server.script = [DONE]
    model = chat_openai(rig)

    def pieces(prompt):
        for chunk in model.stream(prompt, stream_usage=True):
            yield CompletionResponse(text="", delta=chunk.text)

    if streamed:
        list(Scripted(ask=pieces).stream_complete("Hi."))
    else:
        Scripted(ask=lambda hi: CompletionResponse(text=model.invoke(hi).text)).complete("Hi.")
    assert (rig.run.nanos, rig.run.steps) == (4_500_000, 1)


async def test_prompts_arguments_and_results_reach_the_text_sink(rig):
    class Texts(Sink):
        def text(self, run, span, part, value):
            seen.append((span.kind, part, getattr(value, "added", value)))

    seen = []
    rig.guard().policy.text_sink = Texts()
    rig.server.script = [FETCH, DONE]
    await rig.agent().run("Read the page.")
    question, _, call, args, result, added, _, answer = (value for *_, value in seen)
    assert (question, result, answer) == ("Read the page.", "404 Not Found", "Done.")
    assert call.calls[0].args == args == FETCH.calls[0].args
    assert [(m.role, m.call_id) for m in added] == [("assistant", None), ("tool", call.calls[0].id)]


def live_spans():
    gc.collect()
    return sum(issubclass(type(each), Span) for each in gc.get_objects())


@pytest.mark.parametrize("busy_with", ["a stream", "a tool"])
async def test_a_cancelled_run(rig, busy_with):
    async def delegate() -> str:
        """Take for ever."""
        rig.ran.append("delegate")
        await asyncio.Event().wait()

    rig.guard()
    rig.server.script = [SLOW if busy_with == "a stream" else DELEGATE]
    handler = rig.agent(tools=[delegate]).run("Go.")
    while not rig.ran and not any(request.sent > 5 for request in rig.server.requests):
        await asyncio.sleep(0.01)
    await handler.cancel_run()
    assert (rig.run.outcome, rig.run.spans[-1].outcome) == ("cancelled", "cancelled")
    assert all_ended(rig)
    assert rig.run.nanos > 0


def test_streams_and_runs_that_are_dropped_leave_nothing_behind(rig):
    guard = rig.guard()
    rig.server.script = [SLOW]
    llm = rig.llm()
    engine = rig.index().as_query_engine(llm=llm, streaming=True)
    guard.flush()
    before = live_spans()

    async def left_running():
        flows.repeating(lambda ctx: asyncio.Event().wait()).run()
        rig.agent().run("Go.")
        await anext(await llm.astream_complete("Five."))
        await asyncio.sleep(0.1)

    llm.stream_complete("One.")
    next(llm.stream_complete("Two."))
    engine.query("Three.")
    next(engine.query("Four.").response_gen)
    cycle = [llm.stream_complete("Six.")]
    cycle += [cycle, next(cycle[0])]
    del cycle
    asyncio.run(left_running())
    for _ in range(4):  # A frame is dropped once its children have been closed.
        gc.collect()
        guard.flush()
    assert (len(rig.runs), all_ended(rig)) == (8, True)
    assert (live_spans() <= before, len(_nodes.streams), _nodes.here.get()) == (True, 0, None)


def test_a_refusal_leaves_other_handlers_balanced(rig):
    rig.guard(max_steps=1)
    Settings.callback_manager.add_handler(debug := LlamaDebugHandler(print_trace_on_end=False))
    with stopped("max_steps"):
        rig.by_hand()
    assert [len(pair) for pair in debug.get_llm_inputs_outputs()] == [2]
    assert active_span_id.get() is None


@pytest.mark.parametrize("broken", ["request", "reply", "bill", "piece", "tool_result", "message"])
async def test_an_error_of_ours_never_breaks_the_agent(rig, monkeypatch, swallowed, broken):
    rig.guard()
    monkeypatch.setattr(_translate, broken, lambda *args: 1 / 0)
    rig.server.script = turns(FETCH, DONE)
    assert str(await rig.agent().run("Read the page.")) == "Done."
    assert rig.llm().chat([ChatMessage("Hi.")]).message.blocks
    assert swallowed
    assert all_ended(rig)
    swallowed.clear()


async def test_a_bad_setting_fails_before_the_first_call(rig, monkeypatch):
    monkeypatch.setenv("AGENTGUARD", "perhaps")
    handler = rig.agent().run("Read the page.")
    assert [event async for event in handler.stream_events()]
    with pytest.raises(SettingsError, match="AGENTGUARD"):
        await handler
    assert rig.counts == (0, 0)


def test_registering_twice_changes_nothing():
    hooked = Dispatcher.span_enter
    register()
    assert Dispatcher.span_enter is hooked


def test_a_workflows_package_too_old_to_guard_fails_loudly(monkeypatch, tmp_path):
    (old := tmp_path / "llama_index_workflows-2.15.1.dist-info").mkdir()
    (old / "METADATA").write_text("Name: llama-index-workflows\nVersion: 2.15.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SettingsError, match=r"lacks llama-index-workflows 2\.16"):
        _internals.check()


def test_a_version_that_lacks_what_we_wrap_fails_loudly(monkeypatch):
    monkeypatch.setattr(Dispatcher, "span_enter", lambda self, span: None)
    with pytest.raises(SettingsError, match=r"cannot guard .* lacks Dispatcher\.span_enter"):
        _internals.check()
