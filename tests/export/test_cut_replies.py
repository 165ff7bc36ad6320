"""A reply that ran out of tokens would teach a tuned model to stop in mid-sentence."""

import json

import pytest

from agentguard import Guard, runs
from agentguard.export.finetune import write_finetune
from agentguard.payloads.texts import Texts
from tests.support.server import ModelServer


def through_langchain(guard, url, limit):
    from langchain_openai import ChatOpenAI

    from agentguard_langchain import AgentGuardHandler

    model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="x", max_tokens=limit)
    model.invoke("Count.", {"callbacks": [AgentGuardHandler(guard)]})


def through_llamaindex(guard, url, limit):
    from llama_index.core.callbacks import CallbackManager
    from llama_index.core.llms import ChatMessage
    from llama_index.llms.openai import OpenAI

    from agentguard_llamaindex import AgentGuardHandler

    manager = CallbackManager([AgentGuardHandler(guard)])
    model = OpenAI("gpt-4o", api_base=url, api_key="x", max_tokens=limit, callback_manager=manager)
    model.chat([ChatMessage("Count.")])


def through_the_sdk(guard, url, limit):
    from openai import OpenAI

    with guard.run(), OpenAI(base_url=url, api_key="x") as client:
        messages = [{"role": "user", "content": "Count."}]
        client.chat.completions.create(model="gpt-4o", messages=messages, max_tokens=limit)


@pytest.mark.parametrize("ask", [through_langchain, through_llamaindex, through_the_sdk])
def test_only_the_whole_reply_is_exported(warm, tmp_path, ask):
    guard, file = Guard(), tmp_path / "train.jsonl"
    whole, earlier = "one two three four five six", {run.id for run in runs(limit=None)}
    with ModelServer([whole]) as server:
        ask(guard, server.url, 3)
        ask(guard, server.url, 50)
    assert guard.flush(60)
    write_finetune(warm, file)
    Texts(warm).erase([run.id for run in runs(limit=None) if run.id not in earlier])
    examples = map(json.loads, file.read_text().splitlines())
    assert [example["messages"][-1]["content"] for example in examples] == [whole]
