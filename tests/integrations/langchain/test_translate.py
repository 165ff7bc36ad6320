"""What the callbacks alone can tell of a bill, from the fields that each client fills in."""

from decimal import Decimal

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from agentguard import Guard
from agentguard.engine.messages import tool_name
from agentguard_langchain import AgentGuardHandler, _translate

COUNTS = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
RAW = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
HOUR = {"type": "ephemeral", "ttl": "1h"}


def cost_of(name, content="Done.", about=None, counts=None, **options):
    said = AIMessage(content, usage_metadata=COUNTS | (counts or {}), response_metadata=about or {})
    model, guard = GenericFakeChatModel(messages=iter([said])), Guard()
    with guard.run() as run:
        model.invoke("Hello", {"callbacks": [AgentGuardHandler(guard)]}, model=name, **options)
    return run.cost


@pytest.mark.parametrize(
    ("name", "reply", "dollars"),
    [
        ("gpt-4o-mini", {"about": {"model_name": "gpt-4o"}}, "0.0035"),
        ("gpt-4o", {"about": {"token_usage": RAW | {"cost": 0.25}}}, "0.25"),
        ("gpt-4o", {"about": {"token_usage": RAW | {"total_tokens": 1200}}}, "0.0045"),
        # As Mistral's client, which leaves cache reads out of its counts.
        (
            "gpt-4o",
            {"about": {"token_usage": RAW | {"prompt_tokens_details": {"cached_tokens": 800}}}},
            "0.0025",
        ),
        ("gpt-4o", {"content": [{"type": "web_search_call", "id": "w"}]}, "0.0135"),
        ("amazon.nova-pro-v1:0", {"about": {"serviceTier": {"type": "priority"}}}, "0.00224"),
        (
            "gemini-3.5-flash",
            {"about": {"grounding_metadata": {"web_search_queries": ["a"]}}},
            "0.0164",
        ),
        (
            "gemini-2.5-flash-image",
            {"content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]},
            "0.0033",
        ),
        # A stream's usage does not split its cache writes by lifetime.
        (
            "claude-sonnet-4-6",
            {"counts": {"input_token_details": {"cache_creation": 1000}}, "cache_control": HOUR},
            "0.0075",
        ),
    ],
)
def test_what_langchain_passes_on_beside_its_counts_sets_the_price(name, reply, dollars):
    assert cost_of(name, **reply) == Decimal(dollars)


def test_thinking_and_the_providers_own_tools_are_apart_from_the_answer():
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "secret"},
        {"type": "server_tool_use", "name": "web_search", "input": {"query": "refunds"}},
        {"type": "text", "text": "Five days."},
    ]
    read = _translate.message(AIMessage(blocks))
    assert read.text == "Five days."
    assert read.reasoning.startswith("Hm.\n")
    assert "refunds" in read.reasoning
    assert _translate.piece(blocks[:1], None) == "Hm."


def test_geminis_grouped_functions_are_a_tool_each():
    tools = [{"function_declarations": [{"name": "one"}, {"name": "two"}]}]
    request = _translate.request({}, [], {"ls_provider": "google_genai"}, {"tools": tools}, None)
    assert list(map(tool_name, request.tools)) == ["one", "two"]
