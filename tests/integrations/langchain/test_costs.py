"""Costs against figures worked out by hand from the providers' price lists.

Per million tokens: gpt-4o is $2.50 in, $1.25 cached, $10 out; o3 is $2, $0.50, $8;
claude-sonnet-4-5 is $3 in, $0.30 read, $3.75 written for 5 minutes, $6 for an hour, $15 out.
"""

import asyncio
import gc
import inspect
from decimal import Decimal
from importlib.metadata import version

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel, FakeListLLM
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.retrievers import BaseRetriever
from openai import APIConnectionError, APITimeoutError, RateLimitError
from packaging.version import Version

import agentguard
from agentguard import Guard, ToolRule
from agentguard.engine.sinks import Sink
from agentguard_langchain import AgentGuardHandler, _spans, _translate
from tests.integrations.langchain.fakes import Instant
from tests.integrations.langchain.rig import FETCH, QUESTION, Rig
from tests.support.server import Reply, Tokens

PLAIN = Tokens(input=1000, output=200)
CLAUDE = Tokens(input=1000, output=200, cached=500, cache_write=300, cache_write_1h=100)

CASES = {
    "plain": ("openai", {}, PLAIN, "0.0045"),
    "cached": ("openai", {}, Tokens(input=1000, output=200, cached=800), "0.0035"),
    "reasoning": ("openai", {"model": "o3"}, Tokens(1000, 900, reasoning=700), "0.0092"),
    "responses": ("openai", {"use_responses_api": True}, Tokens(1000, 200, cached=800), "0.0035"),
    "streamed": ("openai", {"streaming": True, "stream_usage": True}, PLAIN, "0.0045"),
    "three choices": ("openai", {"n": 3}, PLAIN, "0.0045"),
    "anthropic cache": ("anthropic", {}, CLAUDE, "0.0051"),
    "anthropic streamed": ("anthropic", {"streaming": True}, PLAIN, "0.006"),
    "aliased": ("openai", {"model": "my-deployment"}, PLAIN, "0.0045"),
    "own rates": ("openai", {"model": "my-tune"}, PLAIN, "0.0014"),
    "free": ("openai", {"model": "my-laptop"}, PLAIN, "0"),
}
PRICES = {
    "my-deployment": "gpt-4o",
    "my-tune": {"input_per_million": 1, "output_per_million": 2},
    "my-laptop": "free",
}


@pytest.mark.parametrize("case", CASES)
def test_reported_usage_is_priced_as_billed(server, case):
    provider, options, usage, dollars = CASES[case]
    model = Rig(server, provider).model(**options)
    server.script = [Reply("Hello.", usage=usage)]
    with Guard(prices=PRICES).run() as run:
        model.invoke("Hi.")
    span = run.spans[1]
    assert (run.cost, span.cost) == (Decimal(dollars), Decimal(dollars))
    assert (span.usage.input_tokens, span.estimated, span.assumed) == (1000, False, False)


def test_wrappers_and_second_handlers_charge_once(rig):
    rig.server.script = [Reply("Hello.", usage=PLAIN)]
    model = rig.model(callbacks=[AgentGuardHandler(max_steps=7)])
    with Guard().run() as run:
        wrapped = model.bind(stop=["x"]).with_retry().with_fallbacks([model])
        wrapped.invoke("Hi.", {"callbacks": [AgentGuardHandler(), AgentGuardHandler(max_steps=8)]})
    assert (run.cost, run.steps, len(run.spans)) == (Decimal("0.0045"), 1, 2)


@pytest.mark.parametrize("method", ["invoke", "ainvoke"])
async def test_a_model_that_wraps_another_is_charged_once(rig, method):
    class Wrapper(BaseChatModel):
        _llm_type = "wrapper"

        def _generate(self, messages, *args, **kwargs):
            return ChatResult(generations=[ChatGeneration(message=rig.model().invoke(messages))])

    rig.server.script = [Reply("Hello.", usage=PLAIN)]
    with Guard().run() as run:
        if inspect.isawaitable(reply := getattr(Wrapper(), method)("Hi.")):
            await reply
    assert (run.cost, run.steps, run.record.assumed) == (Decimal("0.0045"), 1, False)


def test_a_wrapped_call_is_the_only_model_span_and_pays_for_its_tool(rig):
    rig.server.script = [Reply(calls=FETCH.calls, usage=PLAIN), Reply("Done.", usage=PLAIN)]
    with Guard().run() as run:
        rig.agent(Instant(answer=rig.bound().invoke)).invoke(QUESTION)
    first, second = [span for span in run.spans if span.kind == "model"]
    (tool,) = [span for span in run.spans if span.kind == "tool"]
    assert (first.proposed, first.cost, tool.chosen_by) == (("fetch",), Decimal("0.0045"), first.id)
    assert list(second.carried) == ["fetch"]


def test_a_call_made_while_reading_a_stream_is_charged_too(rig):
    rig.server.script = [Reply("Hello.", usage=PLAIN)]
    with Guard().run() as run:
        stream = rig.model(stream_usage=True).stream("Hi.")
        next(stream)
        rig.model().invoke("Is this polite?")
        list(stream)
    assert run.cost == Decimal("0.009")


def test_an_unknown_model_is_priced_high_with_one_warning(rig, caplog):
    rig.server.script = [Reply("Hello.", usage=PLAIN)]
    with Guard().run() as run:
        rig.model(model="mystery-9000").batch(["One.", "Two."], {"max_concurrency": 1})
    assert (run.cost, run.spans[1].assumed) == (Decimal("0.02"), True)
    assert len([record for record in caplog.records if "mystery-9000" in record.getMessage()]) == 1


def test_a_deployment_is_priced_as_the_model_that_answered(rig):
    rig.server.script = [Reply("Hello.", usage=PLAIN, model="gpt-4o-2024-08-06")]
    with Guard().run() as run:
        rig.model(model="prod-east").invoke("Hi.")
    assert (run.cost, run.spans[1].assumed) == (Decimal("0.0045"), False)


def test_a_stream_with_no_usage_is_counted(rig):
    rig.server.script = [Reply("word" + " word" * 199)]
    with Guard().run() as run:
        list(rig.model().stream("word" + " word" * 992))  # The chat format adds 7 tokens.
    span = run.spans[1]
    assert (span.usage[:2], span.estimated, run.cost) == ((1000, 200), True, Decimal("0.0045"))


def test_a_hit_in_langchains_cache_is_free(rig):
    rig.server.script = [Reply("Hello.", usage=PLAIN)]
    model = rig.model(cache=InMemoryCache())
    with Guard().run() as run:
        model.invoke("Hi.")
        model.invoke("Hi.")
    assert [span.cost for span in run.spans[1:]] == [Decimal("0.0045"), 0]


def test_a_completion_model_is_priced(rig):
    with Guard().run() as run:
        FakeListLLM(responses=["Hello."]).invoke("Hi.")
    assert run.cost > 0
    assert (run.spans[1].estimated, run.spans[1].assumed) == (True, True)


def test_a_call_that_the_provider_never_served_is_free(rig):
    rig.server.script = [Reply(status=429)]
    with Guard().run() as run:
        with pytest.raises(RateLimitError):
            rig.model().invoke("Hi.")
        rig.server.close()
        with pytest.raises(APIConnectionError):
            rig.model().invoke("Hi.")
    assert [(span.outcome, span.cost) for span in run.spans[1:]] == [("error", 0)] * 2


async def test_a_call_that_we_stopped_waiting_for_is_charged_its_allowance(rig):
    rig.server.script = [Reply("Hello.", delay=2)]
    with Guard().run() as run:
        with pytest.raises(APITimeoutError):
            rig.model(max_tokens=100, timeout=0.05).invoke("Hi.")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(rig.model(max_tokens=100).ainvoke("Hi."), 0.2)
    # Older versions report no end for a cancelled call, which then ends when it is collected.
    reported = Version(version("langchain-core")) >= Version("1.9.4")
    if not reported:
        await asyncio.sleep(0)
        gc.collect()
        Guard().flush()
    assert run.spans[1].outcome == "error"
    assert run.spans[2].outcome in (["cancelled"] if reported else ["cancelled", "abandoned"])
    assert {(span.usage.output_tokens, span.estimated) for span in run.spans[1:]} == {(100, True)}


def test_the_tree_of_an_agent_that_retrieves(rig):
    class Shelf(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document("A page. " * 100)]

    rig.result = lambda: Shelf().invoke("pages")[0].page_content
    rig.server.script = [FETCH, "Done."]
    with Guard(tools={"fetch": ToolRule(fee=0.005)}).run("task") as run:
        rig.agent(name="reader").invoke(QUESTION)
    assert [(s.parent_id, s.kind, s.name, s.step, s.outcome) for s in run.spans] == [
        (None, "agent", "task", None, "ok"),
        (0, "agent", "reader", None, "ok"),
        (1, "model", "gpt-4o", 1, "ok"),
        (1, "tool", "fetch", None, "ok"),
        (3, "retrieval", "Shelf", None, "ok"),
        (1, "model", "gpt-4o", 2, "ok"),
    ]
    tool, last = run.spans[3], run.spans[5]
    assert (tool.cost, tool.chosen_by) == (Decimal("0.005"), 2)
    assert 0 < last.carried["fetch"] < last.input_nanos
    assert run.cost == sum(span.cost for span in run.spans)
    assert all(span.latency >= 0 for span in run.spans)


@pytest.mark.parametrize("system_prompt_changes", [False, True])
def test_a_message_is_read_once_however_often_it_is_sent(rig, monkeypatch, system_prompt_changes):
    read = []
    convert = _translate.message
    monkeypatch.setattr(_translate, "message", lambda m: read.append(m.content) or convert(m))
    rig.server.script = lambda request: f"Answer {request.index}"
    model, history = rig.model(), []
    with Guard().run():
        for turn in range(20):
            system = SystemMessage(f"It is {turn if system_prompt_changes else 0} o'clock.")
            history.append(HumanMessage(f"Question {turn}"))
            history.append(model.invoke([system, *history]))
    assert read.count("Question 0") == 1


def test_a_stream_that_is_dropped_ends_its_run_and_leaves_nothing(rig):
    rig.server.script = [FETCH, "Done."]
    handler = AgentGuardHandler()
    stream = rig.agent().stream(QUESTION, {"callbacks": [handler]})
    next(stream)
    del stream
    gc.collect()
    handler.guard.flush()
    assert [run.outcome for run in agentguard.runs()] == ["cancelled"]
    assert not any(span.is_open for span, _ in _spans._by_id.values())


def test_a_call_whose_end_is_never_reported_is_closed_and_charged(rig):
    class Vetoes(BaseCallbackHandler):
        raise_error = True

        def on_chat_model_start(self, *args, **kwargs):
            raise PermissionError

    handler = AgentGuardHandler()
    with pytest.raises(PermissionError):
        rig.model().invoke("Hi.", {"callbacks": [handler, Vetoes()]})
    gc.collect()
    handler.guard.flush()
    assert [run.outcome for run in agentguard.runs()] == ["abandoned"]


@pytest.mark.parametrize("broken", ["request", "reply", "result", "labels", "message"])
def test_an_error_of_ours_is_logged_and_the_agent_goes_on(
    rig, monkeypatch, caplog, swallowed, broken
):
    monkeypatch.setattr(_translate, broken, lambda *args: 1 / 0)
    rig.server.script = [FETCH, "Done."]
    guard = Guard()
    state = rig.agent().invoke(QUESTION, {"callbacks": [AgentGuardHandler(guard)]})
    assert state["messages"][-1].text == "Done."
    assert "internal error" in caplog.text
    gc.collect()
    guard.flush()
    swallowed.clear()


def test_a_broken_sink_does_not_disarm_the_breakers(rig, swallowed):
    class Broken(Sink):
        def span_ended(self, run, span):
            raise ZeroDivisionError

    guard = Guard()
    guard.policy.sinks = [Broken()]
    with pytest.raises(agentguard.CircuitBreakerException):
        rig.agent().invoke(QUESTION, {"callbacks": [AgentGuardHandler(guard)]})
    assert rig.counts == (3, 2)
    swallowed.clear()
