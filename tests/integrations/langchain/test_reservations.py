"""What a call sets aside follows what it asks the provider for."""

import pytest
from langchain_core.messages import HumanMessage

from agentguard import Budget, CircuitBreakerException, Guard
from agentguard.cost import tokens
from tests.integrations.langchain.rig import Rig
from tests.support.server import Reply, Tokens


def is_sent(rig, model, prompt, **settings):
    before = len(rig.server.requests)
    try:
        with Guard(**settings).run():
            model.invoke(prompt)
    except CircuitBreakerException:
        pass
    return len(rig.server.requests) > before


def test_the_priority_tier_reserves_at_its_own_price(rig):
    # 4,000 tokens out are $0.04, or $0.068 at priority.
    tiers = [rig.model(max_tokens=4000), rig.model(max_tokens=4000, service_tier="priority")]
    assert [is_sent(rig, model, "Hi.", max_cost=0.05) for model in tiers] == [True, False]


@pytest.mark.parametrize("where", ["block", "parameter"])
def test_only_a_request_that_asks_for_a_cache_reserves_for_its_dearest_write(server, where):
    rig, text, cache = (
        Rig(server, "anthropic"),
        "word " * 10_000,
        {"type": "ephemeral", "ttl": "1h"},
    )
    model, prompt = rig.model(max_tokens=10), text
    assert is_sent(rig, model, prompt, max_cost=0.07)
    if where == "block":
        prompt = [HumanMessage([{"type": "text", "text": text, "cache_control": cache}])]
    else:
        model = model.bind(cache_control=cache)
    assert not is_sent(rig, model, prompt, max_cost=0.07)


def test_a_short_prompt_under_a_small_cap_needs_no_tokenizer(server, monkeypatch):
    # Its output allowance is an eighth of the cap, but no count would change that.
    rig, counted = Rig(server, "anthropic"), []
    monkeypatch.setattr(tokens, "count", lambda text, model: counted.append(text) or 1)
    assert is_sent(rig, rig.model(max_tokens=4096), "Hi.", max_cost=0.50)
    assert not counted


def test_one_run_charges_each_customer_for_their_own_calls(rig):
    rig.server.script = [Reply("Hello.", usage=Tokens(input=400_000, output=0))]  # $1 a call.
    model = rig.model(max_tokens=10)
    with pytest.raises(CircuitBreakerException), Guard(budgets=[Budget(1, by="customer")]).run():
        for number, customer in enumerate("abca"):
            model.invoke(f"Request {number}", {"metadata": {"customer": customer}})
    assert len(rig.server.requests) == 3
