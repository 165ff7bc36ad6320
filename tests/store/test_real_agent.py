import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

import agentguard
from agentguard.reports import trace
from agentguard.views.projection import project
from agentguard_langchain import AgentGuardHandler
from tests.support.server import Call, ModelServer, Reply


@tool
def fetch_url(url: str) -> str:
    """Fetch a page."""
    return "Service unavailable, try again. " * 100


def test_a_looping_langchain_agent_is_stored_priced_by_tool_and_projected():
    loop = Reply(calls=[Call("fetch_url", {"url": "https://example.com"})])
    config = {"callbacks": [AgentGuardHandler()], "metadata": {"customer": "jo@example.com"}}
    with (
        ModelServer([loop] * 3) as server,
        pytest.raises(agentguard.CircuitBreakerException) as stop,
    ):
        model = ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="test")
        create_agent(model, [fetch_url]).invoke({"messages": "Fetch it."}, config)

    (run,) = agentguard.runs(labels={"customer": "jo@example.com"})
    (fetch,) = agentguard.stats()
    stored = trace(run.id)

    assert (run.id, run.outcome, run.cost) == (stop.value.run_id, "tripped", stop.value.cost)
    assert run.labels["customer"].startswith("anon-")
    assert (fetch.calls, fetch.cost) == (2, run.cost)
    assert fetch.carrying_cost > fetch.choosing_cost > 0
    assert [b.span.kind for b in stored.tree() if b.looped] == ["model", "tool"] * 2 + ["model"]
    assert project(stored).cost > 1000 * run.cost
