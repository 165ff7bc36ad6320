import asyncio
import gc

import pytest
from llama_index.core import Document, KeywordTableIndex, SummaryIndex, VectorStoreIndex
from llama_index.core.extractors import KeywordExtractor
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import TextNode
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.llms.openai import OpenAI

import agentguard
from tests.integrations.llamaindex.rig import stopped


@pytest.fixture(autouse=True)
def loop():
    """After any error, LlamaIndex leaves the other nodes' tasks on the thread's loop."""
    with asyncio.Runner() as runner:
        runner.get_loop()
        yield
    gc.collect()


@pytest.fixture
def ingest(rig):
    def run(nodes, **settings):
        rig.server.script = ["alpha, beta"]
        llm = OpenAI(model="gpt-4o", api_base=rig.server.url, api_key="x", max_tokens=20)
        pipeline = IngestionPipeline(transformations=[KeywordExtractor(llm, show_progress=False)])
        agentguard.install(**settings)
        pipeline.run(nodes=[TextNode(text=f"Part {n}:" + " word" * 400) for n in range(nodes)])

    yield run
    agentguard.uninstall()


def test_a_pipeline_is_one_run_of_one_step(rig, ingest):
    ingest(30, max_steps=2)
    assert [(run.name, run.steps) for run in agentguard.runs()] == [("IngestionPipeline", 1)]
    assert len(rig.server.requests) == 30


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")  # As at any error in it.
def test_a_pipeline_is_bounded_by_dollars(rig, ingest):
    with stopped("max_cost"):
        ingest(30, max_cost=0.01)
    assert 0 < sum(request.usage.input for request in rig.server.requests) * 2.5e-6 <= 0.01


def _vectors(llm):
    embedder = OpenAIEmbedding(api_base=llm.api_base, api_key="x")
    return {"embed_model": embedder, "transformations": [SentenceSplitter(), KeywordExtractor(llm)]}


INDEXING = {
    "from_documents": lambda llm, docs: VectorStoreIndex.from_documents(docs, **_vectors(llm)),
    "constructor": lambda llm, docs: KeywordTableIndex(SentenceSplitter()(docs), llm=llm),
    "insert_nodes": lambda llm, docs: KeywordTableIndex([], llm=llm).insert_nodes(docs),
    "refresh": lambda llm, docs: VectorStoreIndex([], **_vectors(llm)).refresh_ref_docs(docs),
    "arefresh": lambda llm, docs: asyncio.get_event_loop().run_until_complete(
        VectorStoreIndex([], **_vectors(llm)).arefresh_ref_docs(docs)
    ),
    "aextract": lambda llm, docs: asyncio.get_event_loop().run_until_complete(
        KeywordExtractor(llm).aextract(SentenceSplitter()(docs))
    ),
    "transform": lambda llm, docs: KeywordExtractor(llm)(SentenceSplitter()(docs)),
}


@pytest.fixture(params=INDEXING.values(), ids=INDEXING)
def index(request, rig):
    def run(**settings):
        rig.server.script = ["KEYWORDS: alpha, beta"]
        llm = OpenAI(model="gpt-4o", api_base=rig.server.url, api_key="x", max_tokens=20)
        agentguard.install(**settings)
        request.param(llm, [Document(text=f"Part {n}:" + " word" * 400) for n in range(12)])

    yield run
    agentguard.uninstall()


def test_indexing_is_one_run_of_one_step(rig, index):
    index(max_steps=2)
    assert [run.steps for run in agentguard.runs()] == [1]
    assert len(rig.server.requests) == 12


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_indexing_is_bounded_by_dollars(rig, index):
    with stopped("max_cost"):
        index(max_cost=0.01)
    assert 0 < sum(request.usage.input for request in rig.server.requests) * 2.5e-6 <= 0.01


def test_indexing_that_calls_no_model_is_no_run(rig):
    agentguard.install()
    try:
        SummaryIndex.from_documents([Document(text="One part.")])
    finally:
        agentguard.uninstall()
    assert not agentguard.runs()
