"""Whatever sends a request, and however its reply comes, the books equal the provider's bill."""

import asyncio
import inspect
from decimal import Decimal

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from llama_index.core.llms import ChatMessage
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.llms.openai import OpenAI, OpenAIResponses
from pydantic import BaseModel, Field

from agentguard import CircuitBreakerException, Guard
from tests.integrations.http import rig
from tests.support.server import Call, Reply

HELLO = [{"role": "user", "content": "Hello there."}]
USAGE = {"stream_options": {"include_usage": True}}


def openai_chat(server, streams, awaits):
    client = (rig.async_gpt if awaits else rig.gpt)(server)
    return rig.ask(client, **({"stream": True, **USAGE} if streams else {}))


def openai_responses(server, streams, awaits):
    client = (rig.async_gpt if awaits else rig.gpt)(server)
    return client.responses.create(model="gpt-4o", input=HELLO, stream=streams)


def anthropic_messages(server, streams, awaits):
    client = (rig.async_claude if awaits else rig.claude)(server)
    return client.messages.create(model=rig.CLAUDE, messages=HELLO, max_tokens=99, stream=streams)


def _langchain(model, streams, awaits):
    return getattr(model, "a" * awaits + ("stream" if streams else "invoke"))(HELLO)


def langchain_chat(server, *how):
    return _langchain(
        ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x", stream_usage=True), *how
    )


def langchain_responses(server, *how):
    model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x", use_responses_api=True)
    return _langchain(model, *how)


def langchain_anthropic(server, *how):
    return _langchain(
        ChatAnthropic(model=rig.CLAUDE, base_url=server.origin, api_key="x", max_tokens=8000), *how
    )


def _llamaindex(llm, streams, awaits):
    return getattr(llm, "a" * awaits + "stream_" * streams + "chat")([ChatMessage("Hello there.")])


def llamaindex_chat(server, streams, awaits):
    extra = USAGE if streams else {}
    llm = OpenAI(model="gpt-4o", api_base=server.url, api_key="x", additional_kwargs=extra)
    return _llamaindex(llm, streams, awaits)


def llamaindex_responses(server, *how):
    return _llamaindex(OpenAIResponses(model="gpt-4o", api_base=server.url, api_key="x"), *how)


CALLERS = [
    *(openai_chat, openai_responses, anthropic_messages),
    *(langchain_chat, langchain_responses, langchain_anthropic),
    *(llamaindex_chat, llamaindex_responses),
]


def complete(caller, server, streams, awaits):
    async def on_loop():
        result = caller(server, streams, True)
        result = await result if inspect.isawaitable(result) else result
        return [piece async for piece in result] if streams else result

    if awaits:
        return asyncio.run(on_loop())
    result = caller(server, streams, False)
    return list(result) if streams else result


def calls_of(run):
    return [span for span in run.spans if span.kind in ("model", "embedding")]


@pytest.mark.parametrize("awaits", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("caller", CALLERS)
def test_a_call_is_booked_once_as_billed(server, caller, streams, awaits):
    server.script = ["A reply of six short words."]
    with Guard(daily_budget=50).run() as run:
        complete(caller, server, streams, awaits)
    (span,) = calls_of(run)
    assert (run.cost, run.steps, span.estimated, span.outcome) == (rig.bill(server), 1, False, "ok")
    assert run.remaining == 10 - run.cost


@pytest.mark.parametrize("awaits", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("caller", [each for each in CALLERS if each is not anthropic_messages])
def test_a_reply_too_long_for_the_cap_trips_within_it(server, caller, streams, awaits):
    server.script = [" ".join(map(str, range(3000)))]
    with pytest.raises(CircuitBreakerException) as stop, Guard(max_cost=0.01).run():
        complete(caller, server, streams, awaits)
        raise AssertionError("A cut reply was returned.")
    assert (stop.value.reason, stop.value.__cause__, len(server.requests)) == ("max_cost", None, 1)
    assert 0 < rig.bill(server) <= Decimal("0.01")


def test_a_scope_around_an_sdk_call_is_one_call(server):
    with Guard().run() as run, run.model_call("gpt-4o", "Hello.") as call:
        call.record(rig.ask(rig.gpt(server)))
    assert (len(calls_of(run)), run.cost) == (1, rig.bill(server))


def test_a_response_that_is_reported_after_the_call_is_one_call(server):
    server.script = [Reply(calls=[Call("fetch", {"url": url})]) for url in "aabb"]
    messages = [{"role": "user", "content": "Go."}]
    with Guard().run() as run:
        for _ in range(4):
            response = rig.gpt(server).chat.completions.create(model="gpt-4o", messages=messages)
            with run.model_call("gpt-4o", messages) as call:
                call.record(response)
            said = response.choices[0].message
            result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "A page."}
            messages += [said, result]
    assert (len(calls_of(run)), run.cost, run.outcome) == (4, rig.bill(server), "ok")


@pytest.mark.parametrize("method", ["generate", "agenerate"])
def test_each_prompt_of_one_generate_is_booked_once(server, method):
    model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x")
    prompts = [model._convert_input("word " * n).to_messages() for n in (5, 500, 50)]
    with Guard().run() as run:
        result = getattr(model, method)(prompts)
        if inspect.isawaitable(result):
            asyncio.run(result)
    assert (len(calls_of(run)), run.cost) == (3, rig.bill(server))


def test_embeddings_are_booked_in_both_frameworks(server):
    texts, options = [f"Text number {n}" for n in range(25)], {"api_key": "x"}
    options["model"] = "text-embedding-3-small"
    with Guard().run() as run:
        OpenAIEmbeddings(
            base_url=server.url, chunk_size=10, check_embedding_ctx_length=False, **options
        ).embed_documents(texts)
        embedder = OpenAIEmbedding(api_base=server.url, embed_batch_size=10, **options)
        embedder.get_text_embedding_batch(texts)
        asyncio.run(embedder.aget_text_embedding_batch(texts))
    assert (len(server.embeddings), run.cost, run.steps) == (9, rig.bill(server), 0)
    assert not run.record.estimated


def test_a_billed_reply_that_the_client_rejects_is_booked(server):
    class Invoice(BaseModel):
        total: int = Field(gt=0)

    server.script = ['{"total": -1}']
    model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x")
    with pytest.raises(ValueError, match="greater than"), Guard().run() as run:
        model.with_structured_output(Invoice).invoke("Read it.")
    assert run.cost == rig.bill(server) > 0


def test_an_sdks_retries_are_each_admitted_and_only_what_is_billed_is_booked(server):
    server.script = [Reply(status=429), Reply(status=500), "Done."]
    with Guard().run() as run:
        ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x", max_retries=2).invoke("Hi")
    assert (len(server.requests), len(calls_of(run)), run.cost) == (3, 1, rig.bill(server))


def test_an_attempt_that_times_out_is_charged_its_allowance_and_not_its_worst_case(server):
    server.script = [Reply("Late.", delay=60)]
    with pytest.raises(Exception, match="timed out"), Guard().run() as run:
        rig.ask(rig.gpt(server, timeout=0.2, max_retries=1))
    assert [(s.usage.output_tokens, s.estimated) for s in calls_of(run)] == [(1024, True)] * 2


def test_a_request_that_reaches_no_server_is_free(server):
    server.close()
    with pytest.raises(Exception, match="Connection error"), Guard().run() as run:
        rig.ask(rig.gpt(server))
    assert (run.cost, run.remaining) == (0, 10)


def test_a_stream_that_is_closed_early_is_charged_for_what_came(server):
    server.script = [Reply("one two three " * 2000, pace=0.001)]
    with Guard().run() as run, rig.ask(rig.gpt(server), stream=True) as stream:
        for _ in range(10):
            next(stream)
    (span,) = calls_of(run)
    assert (span.outcome, span.estimated) == ("cancelled", True)
    assert span.usage.output_tokens >= 9


def test_without_watch_http_only_callbacks_meter(server):
    with Guard(watch_http=False).run() as run:
        rig.ask(rig.gpt(server))
        unseen = rig.bill(server)
        ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x").invoke("Hi")
    assert run.cost == rig.bill(server) - unseen
