import pytest
from llama_index.core.extractors import KeywordExtractor
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.schema import TextNode
from llama_index.llms.openai import OpenAI

import agentguard
from tests.integrations.llamaindex.rig import stopped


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
