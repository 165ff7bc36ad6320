"""Costs against figures worked out by hand from the providers' price lists.

Per million tokens: gpt-4o is $2.50 in, $1.25 cached, $10 out; o3 is $2, $0.50, $8;
claude-sonnet-4-5 is $3 in, $0.30 read, $3.75 written for 5 minutes, $6 for an hour, $15 out;
gemini-2.5-flash is $0.30 in, $2.50 out; text-embedding-3-small is $0.02.
"""

from decimal import Decimal
from typing import Any

import anthropic
import openai
import pytest
from llama_index.core import PromptTemplate
from llama_index.core.llms import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    CustomLLM,
    ImageBlock,
    LLMMetadata,
    MockLLM,
)
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from llama_index.core.storage.kvstore import SimpleKVStore
from llama_index.llms.openai import OpenAI, OpenAIResponses
from pydantic import BaseModel

from agentguard import Guard
from agentguard.cost import tokens
from tests.support.money import eventually
from tests.support.server import Reply, Tokens

PLAIN = Tokens(input=1000, output=200)
CACHED = Tokens(input=1000, output=200, cached=800)
CLAUDE = Tokens(input=1000, output=200, cached=500, cache_write=300, cache_write_1h=100)
HI = [ChatMessage("Hi.")]
WITH_USAGE = {"additional_kwargs": {"stream_options": {"include_usage": True}}}


@pytest.fixture
def guard():
    guard = Guard(prices={"my-deployment": "gpt-4o"})
    for model in ("gpt-4o", "text-embedding-3-small"):  # Until tiktoken has loaded.
        eventually(lambda model=model: tokens.count(" ".join(texts(4)), model) == 2000)
    return guard


def billed(run):
    """The one span that cost anything."""
    (span,) = [span for span in run.spans if span.kind in ("model", "embedding")]
    assert span.cost == run.cost
    return span


CASES = {
    "plain": ({}, PLAIN, "0.0045"),
    "cached": ({}, CACHED, "0.0035"),
    "reasoning": ({"model": "o3"}, Tokens(1000, 900, reasoning=700), "0.0092"),
    "responses": ({"kind": OpenAIResponses}, CACHED, "0.0035"),
    "three choices": ({"additional_kwargs": {"n": 3}}, PLAIN, "0.0045"),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("method", ["chat", "complete", "stream_chat", "astream_complete"])
async def test_reported_usage_is_priced_as_billed(rig, guard, case, method):
    options, usage, dollars = CASES[case]
    rig.server.script = [Reply("Hello there.", usage=usage)]
    llm = rig.llm(**options)
    asks = {} if case == "responses" else {"stream_options": {"include_usage": True}}
    with guard.run() as run:
        if method == "astream_complete":
            assert [piece async for piece in await llm.astream_complete("Hi.", **asks)]
        elif method == "stream_chat":
            assert list(llm.stream_chat(HI, **asks))
        else:
            llm.chat(HI) if method == "chat" else llm.complete("Hi.")
    span = billed(run)
    assert (span.cost, span.estimated, span.assumed) == (Decimal(dollars), False, False)


def test_a_stream_from_openai_is_asked_for_its_usage(rig, guard):
    rig.server.script = [Reply("Hello there.", usage=CACHED)]
    llm = rig.llm_at_openai()
    with guard.run() as run:
        assert list(llm.stream_chat(HI))[-1].message.content == "Hello there."
    assert (billed(run).cost, billed(run).estimated) == (Decimal("0.0035"), False)
    list(llm.stream_chat(HI))
    assert ["stream_options" in request.body for request in rig.server.requests] == [True, False]


def test_a_stream_from_elsewhere_is_sent_as_it_is_and_counted(rig, guard):
    rig.server.script = ["word " * 199 + "word"]
    with guard.run() as run:
        list(rig.llm().stream_complete("word " * 992 + "word"))  # 7 more tokens frame a message.
    assert "stream_options" not in rig.server.requests[0].body
    assert (billed(run).cost, billed(run).estimated) == (Decimal("0.0045"), True)


def test_an_image_is_reserved_for(rig, guard):
    rig.server.script = [Reply("A cat.", usage=None)]
    picture = ImageBlock(url="https://example.com/cat.png", detail="low")
    with guard.run() as run:
        rig.llm().chat([ChatMessage(blocks=[picture])])
    assert billed(run).usage.input_tokens == 85 + 7


def test_a_rejected_call_costs_nothing(rig, guard):
    rig.server.script = [Reply(status=429)]
    with guard.run() as run, pytest.raises(openai.RateLimitError):
        list(rig.llm().stream_chat(HI))
    assert (run.cost, billed(run).outcome) == (0, "error")


class Scripted(CustomLLM):
    """Answers through `ask`, as a user's own LLM class does."""

    model: str = "unknown"
    ask: Any = None

    @property
    def metadata(self):
        return LLMMetadata(model_name=self.model)

    @llm_completion_callback()
    def complete(self, prompt, formatted=False, **kwargs):
        return self.ask(prompt)

    @llm_completion_callback()
    def stream_complete(self, prompt, formatted=False, **kwargs):
        yield from self.ask(prompt)


def answering(raw):
    return lambda prompt: CompletionResponse(text="Hello.", raw=raw)


USAGE = {"usage": {"prompt_tokens": 1000, "completion_tokens": 200}}
GEMINI = {"prompt_token_count": 1000, "candidates_token_count": 50, "thoughts_token_count": 150}
BEDROCK = {"inputTokens": 500, "outputTokens": 200, "cacheReadInputTokens": 500}


@pytest.mark.parametrize(
    ("model", "raw", "dollars"),
    [
        ("my-deployment", USAGE, "0.0045"),
        ("a-router", {**USAGE, "model": "gpt-4o"}, "0.0045"),
        ("never-heard-of-it", USAGE, "0.01"),
        ("gemini-2.5-flash", {"usage_metadata": GEMINI}, "0.0008"),
        ("claude-sonnet-4-5", {"usage": BEDROCK}, "0.00465"),
    ],
)
async def test_three_methods_of_one_llm_are_one_call(guard, model, raw, dollars):
    with guard.run() as run:
        await Scripted(model=model, ask=answering(raw)).achat(HI)
    assert (billed(run).cost, run.steps) == (Decimal(dollars), 1)
    assert billed(run).assumed == (model == "never-heard-of-it")


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_llm_that_wraps_another_is_charged_once(rig, guard, streamed):
    rig.server.script = [Reply("Hello there.", usage=PLAIN)]
    inner = rig.llm(**WITH_USAGE)
    wrapper = Scripted(ask=inner.stream_complete if streamed else inner.complete)
    with guard.run() as run:
        if streamed:
            assert [piece async for piece in await wrapper.astream_chat(HI)]
        else:
            await wrapper.achat(HI)
    assert [span.nanos for span in run.spans[1:]] == [0, 4_500_000]
    assert (run.cost, run.steps) == (Decimal("0.0045"), 1)
    assert not run.record.assumed


class Compatible(OpenAI):
    """Overrides without `llm_chat_callback`, as OpenAILike does."""

    def chat(self, messages, **kwargs):
        return super().chat(messages, **kwargs)

    def stream_chat(self, messages, **kwargs):
        yield from super().stream_chat(messages, **kwargs)

    async def astream_chat(self, messages, **kwargs):
        return await super().astream_chat(messages, **kwargs)


async def test_a_subclass_that_passes_calls_to_its_base_is_charged_once(rig, guard):
    rig.server.script = [Reply("Hello there.", usage=PLAIN)]
    llm = rig.llm(Compatible, **WITH_USAGE)
    with guard.run() as run:
        llm.chat(HI)
        list(llm.stream_chat(HI))
        assert [piece async for piece in await llm.astream_chat(HI)]
    assert [span.nanos for span in run.spans[1:]] == [4_500_000] * 3


class Verdict(BaseModel):
    spam: bool


async def test_a_structured_llm_is_charged_once(rig, guard):
    rig.server.script = [Reply('{"spam": true}', usage=PLAIN)]
    with guard.run() as run:
        await rig.llm().as_structured_llm(Verdict).acomplete("Is it spam?")
    assert (billed(run).cost, run.steps, len(run.spans)) == (Decimal("0.0045"), 1, 2)


def test_a_structured_prediction_that_emits_no_event_is_counted(rig):
    guard = Guard(watch_http=False)
    rig.server.script = ['{"spam": true}']
    with guard.run() as run:
        rig.llm(OpenAIResponses).structured_predict(Verdict, PromptTemplate("{t}"), t="word " * 999)
    assert billed(run).estimated
    assert 1000 < billed(run).usage.input_tokens < 1100


class Claude(Scripted):
    """Shapes the SDK's responses as llama-index-llms-anthropic, which needs an older SDK, does."""

    model: str = "claude-sonnet-4-5"

    def _create(self, **options):
        hi = [{"role": "user", "content": "Hi."}]
        return self.ask.messages.create(model=self.model, max_tokens=500, messages=hi, **options)

    @llm_chat_callback()
    def chat(self, messages, **kwargs):
        return ChatResponse(message=ChatMessage("Hello."), raw=dict(self._create()))

    @llm_chat_callback()
    def stream_chat(self, messages, **kwargs):
        for event in self._create(stream=True):
            if event.type in ("content_block_delta", "message_delta"):
                yield ChatResponse(message=ChatMessage("Hello."), raw=dict(event), delta="")


@pytest.mark.filterwarnings("ignore:The model .* is deprecated")
@pytest.mark.parametrize(("streamed", "dollars"), [(False, "0.0051"), (True, "0.004875")])
def test_anthropic_usage(rig, guard, streamed, dollars):
    rig.server.script = [Reply("Hello.", usage=Tokens(1000, 200, 500, 300) if streamed else CLAUDE)]
    with anthropic.Anthropic(base_url=rig.server.origin, api_key="x") as client, guard.run() as run:
        llm = Claude(ask=client)
        list(llm.stream_chat(HI)) if streamed else llm.chat(HI)
    assert (billed(run).cost, billed(run).estimated) == (Decimal(dollars), False)


def test_the_mock_llm_is_free(guard):
    with guard.run() as run:
        MockLLM().complete("Hi.")
    assert (run.cost, run.steps) == (0, 1)


def texts(count):
    return [" ".join([word] * 500) for word in ("word", "cat", "dog", "sun")[:count]]


@pytest.mark.parametrize("method", ["get_text_embedding_batch", "aget_text_embedding_batch"])
@pytest.mark.parametrize("seen", [True, False])
async def test_embeddings_cost_money_but_no_steps(rig, method, seen):
    with Guard(watch_http=seen).run() as run:
        result = getattr(rig.embedder(embed_batch_size=3), method)(texts(4))
        assert len(await result if method.startswith("a") else result) == 4
    assert sum(request.usage.input for request in rig.server.embeddings) == 2000
    assert (billed(run).cost, billed(run).estimated, run.steps) == (Decimal("0.00004"), not seen, 0)


def test_cached_embeddings_are_free(rig, guard):
    embedder = rig.embedder(embeddings_cache=SimpleKVStore())
    with guard.run() as run:
        embedder.get_text_embedding_batch(texts(1))
        embedder.get_text_embedding_batch(texts(3))
        embedder.get_query_embedding(texts(1)[0])
    assert [span.nanos for span in run.spans[1:]] == [10_000, 20_000, 0]
