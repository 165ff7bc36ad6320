"""A deployment's name says nothing of its price, so the framework or a reply must."""

import openai
import pytest
from langchain_openai import AzureChatOpenAI

from agentguard import CircuitBreakerException, Guard
from agentguard_langchain import AgentGuardHandler
from tests.support.server import Reply

MINI = Reply("Hi", model="gpt-4o-mini-2024-07-18")
LONG = "word " * 40_000  # $0.006 on that model, and $0.20 at the assumed price.
PICTURES = [{"type": "image_url", "image_url": {"url": "http://127.0.0.1/a.png"}}] * 10


def azure(server):
    return {"azure_endpoint": server.origin, "api_key": "x", "api_version": "2025-04-01-preview"}


def ask(server, name, *contents):
    with openai.AzureOpenAI(**azure(server)) as client, Guard(max_cost=0.05).run():
        for content in contents:
            messages = [{"role": "user", "content": content}]
            client.chat.completions.create(model=name, max_tokens=50, messages=messages)


def test_a_deployment_is_reserved_as_the_model_that_answered_for_it(server):
    server.script = [MINI]
    ask(server, "support", "Hello", LONG)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("name", "replies", "last"),
    [
        ("model-router", [MINI], LONG),
        ("support", [Reply("Hi", model="gpt-4o"), MINI], LONG),
        ("support", [MINI], PICTURES),
    ],
    ids=["a router", "two models have answered", "pictures are dear on that model"],
)
def test_a_cheap_reply_admits_no_call_that_may_pass_the_cap(server, name, replies, last):
    server.script = replies
    with pytest.raises(CircuitBreakerException):
        ask(server, name, *map(str, range(len(replies))), last)
    assert len(server.requests) == len(replies)


def test_the_model_that_the_framework_was_told_prices_the_first_call(server):
    server.script = [MINI]
    model = AzureChatOpenAI(
        azure_deployment="support", model="gpt-4o-mini", max_tokens=50, **azure(server)
    )
    # The body then names no listed model, as a Bedrock profile's request does not.
    model.bind(extra_body={"model": "support"}).invoke(
        LONG, {"callbacks": [AgentGuardHandler(max_cost=0.05)]}
    )
    assert server.requests[0].model == "support"
