"""A caller that retries the same call gets through once the pause or the budget allows it."""

from functools import partial

import pytest
from langchain_core.language_models import FakeListChatModel

import agentguard
from agentguard_langchain import AgentGuardHandler

OBSTACLES = {
    "paused": (partial(agentguard.pause, all=True), partial(agentguard.resume, all=True)),
    "budget": (
        partial(agentguard.set_budget, "daily", 0),
        partial(agentguard.unset_budget, "daily"),
    ),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_a_retry_is_refused_only_while_the_obstacle_lasts(reason):
    place, lift = OBSTACLES[reason]
    config = {"callbacks": [AgentGuardHandler(daily_budget=5)]}
    model = FakeListChatModel(responses=["Hello."])
    place()
    for _ in range(2):
        with pytest.raises(agentguard.CircuitBreakerException) as refused:
            model.invoke("Hi.", config)
        assert refused.value.reason == reason
    lift()
    assert model.invoke("Hi.", config).content == "Hello."
