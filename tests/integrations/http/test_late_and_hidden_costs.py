"""Costs that a reply does not state when it comes."""

import json
from decimal import Decimal

import httpx2
import openai
import pytest

from agentguard import Guard
from tests.integrations.http import rig
from tests.support.server import Reply, Tokens

QUESTION = [{"role": "user", "content": "Think."}]


@pytest.mark.parametrize(("model", "output"), [("gpt-5", 1024), ("o3", 1024), ("gpt-4o", 2)])
def test_a_stream_with_no_usage_is_charged_for_reasoning_that_it_may_hide(server, model, output):
    server.script = ["Yes."]
    with Guard().run() as run:
        list(rig.gpt(server).chat.completions.create(model=model, messages=QUESTION, stream=True))
    assert (run.spans[-1].usage.output_tokens, run.spans[-1].estimated) == (output, True)


def test_a_search_model_is_charged_its_search(server):
    server.script = [Reply("It is cold.", usage=Tokens(input=1, output=1))]
    with Guard().run() as run:
        rig.gpt(server).chat.completions.create(model="gpt-4o-search-preview", messages=QUESTION)
    assert run.cost >= Decimal("0.01")


def background_provider(request):
    said = {"id": "resp_1", "model": "gpt-4o", "output": [], "status": "queued"}
    if request.method == "POST":
        assert json.loads(request.content)["background"]
    elif "done" in request.url.params:
        usage = {"input_tokens": 400, "output_tokens": 9_000, "input_tokens_details": {}}
        said |= {"status": "completed", "usage": usage}
    return httpx2.Response(200, json=said)


def test_a_background_response_is_charged_once_it_has_been_retrieved():
    http = httpx2.Client(transport=httpx2.MockTransport(background_provider))
    responses = openai.OpenAI(
        base_url="http://127.0.0.1/v1", api_key="x", http_client=http
    ).responses
    with Guard().run() as run:
        job = responses.create(model="gpt-4o", input="Research it.", background=True)
        assert responses.retrieve(job.id).status == "queued"
        assert run.cost < Decimal("0.011")
        for _ in range(2):
            assert responses.retrieve(job.id, extra_query={"done": 1}).status == "completed"
    assert run.cost == Decimal("0.091")
