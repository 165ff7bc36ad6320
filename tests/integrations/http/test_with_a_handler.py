"""Calls that LangChain's callbacks alone would leave unmetered."""

import asyncio

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings

import agentguard
from agentguard import CircuitBreakerException
from agentguard_langchain import AgentGuardHandler, _translate
from tests.integrations.http import rig
from tests.integrations.http.test_caps import broken


@pytest.mark.parametrize("method", ["invoke", "ainvoke"])
def test_a_retriever_that_is_given_a_handler_has_its_embedding_booked(server, method):
    options = {"base_url": server.url, "api_key": "x", "check_embedding_ctx_length": False}
    store = InMemoryVectorStore(OpenAIEmbeddings(model="text-embedding-3-small", **options))
    found = getattr(store.as_retriever(), method)(
        "word " * 500, {"callbacks": [AgentGuardHandler()]}
    )
    if method == "ainvoke":
        asyncio.run(found)
    assert [run.cost for run in agentguard.runs()] == [rig.bill(server)] != [0]


def test_a_call_that_an_error_keeps_us_from_translating_is_still_capped(monkeypatch, swallowed):
    monkeypatch.setattr(_translate, "_first", broken)
    handler = AgentGuardHandler(max_cost=0.01)
    with pytest.raises(CircuitBreakerException):
        FakeListChatModel(responses=["Hi"]).invoke("Hi", {"callbacks": [handler]})
    assert swallowed
    swallowed.clear()
