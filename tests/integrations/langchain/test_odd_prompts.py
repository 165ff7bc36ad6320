"""Prompts that a user's code or a middleware rewrites, or that hold more than text."""

import itertools

import numpy as np
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool

from agentguard import CircuitBreakerException, Guard
from agentguard_langchain import AgentGuardHandler
from tests.integrations.langchain.fakes import Instant


@tool
def fetch():
    """Fetch the page."""
    return "Try later."


def looping():
    ids = map(str, itertools.count())
    return Instant(
        answer=lambda _: AIMessage("", tool_calls=[{"name": "fetch", "args": {}, "id": next(ids)}])
    )


def test_summaries_do_not_hide_a_loop():
    model, numbers = looping(), itertools.count()
    writer = Instant(answer=lambda _: AIMessage(f"Summary {next(numbers)}"))
    summaries = SummarizationMiddleware(writer, trigger=("messages", 3), keep=("messages", 2))
    agent = create_agent(model, [fetch], middleware=[summaries])
    with pytest.raises(CircuitBreakerException) as caught:
        agent.invoke({"messages": ["Read it."]}, {"callbacks": [AgentGuardHandler()]})
    assert (caught.value.reason, len(model.prompts), len(writer.prompts)) == ("repeat", 3, 2)


def test_a_new_picture_is_a_new_question():
    model = Instant()
    with Guard().run() as run:
        for number in range(30):
            picture = {"type": "image_url", "image_url": {"url": f"https://example.com/{number}"}}
            model.invoke([HumanMessage(["Is it a cat?", picture])])
    assert run.steps == 30


@pytest.mark.parametrize("edited", [0, 1])
def test_a_message_that_is_written_into_is_a_new_question(edited):
    model, messages = Instant(), [SystemMessage("Is it spam?"), HumanMessage("Is it spam?")]

    def classify(config):
        for number in range(30):
            messages[edited].content = f"Mail {number}"
            model.invoke(messages, config)

    classify({"callbacks": [AgentGuardHandler(max_steps=5)]})
    with Guard().run():
        classify(None)
    assert len(model.prompts) == 60


@pytest.mark.parametrize("added", [[], ["Go on."]])
def test_a_message_that_grew_in_place_cannot_pass_the_cap(added):
    model, messages = Instant(), [HumanMessage("Hi.")]
    with pytest.raises(CircuitBreakerException, match="max_cost"), Guard(max_cost=0.1).run():
        model.invoke(messages)
        messages[0].content += " word" * 50_000
        model.invoke(messages + added)
    assert len(model.prompts) == 1


def test_a_rebuilt_history_that_carries_arrays_is_still_guarded():
    model, replies, config = looping(), [], {"callbacks": [AgentGuardHandler()]}
    with pytest.raises(CircuitBreakerException, match="3 times in a row"):
        for _ in range(10):
            history = [HumanMessage("Read it.")]
            for reply in replies:
                call_id = reply.tool_calls[0]["id"]
                history += reply, ToolMessage("Rows.", tool_call_id=call_id, artifact=np.ones(2))
            replies.append(model.invoke(history, config))
