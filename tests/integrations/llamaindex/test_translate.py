"""The forms in which LlamaIndex's clients for other providers hold requests and usage."""

import pytest
from google.genai import types
from llama_index.core.base.llms.types import (
    CacheControl,
    CachePoint,
    ChatMessage,
    ChatResponse,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)
from llama_index.core.llms import MockLLM
from pydantic import BaseModel

from agentguard.engine.messages import tool_name
from agentguard.engine.records import Usage
from agentguard.providers.billing import may_be_billed
from agentguard_llamaindex import _translate


class Unset(BaseModel):
    """What Mistral's SDK puts in a field that the reply lacks."""


class GoogleGenAI(MockLLM):
    __module__ = "llama_index.llms.google_genai.base"
    _generation_config: dict = {"max_output_tokens": 200}  # noqa: RUF012


GEMINI = types.GenerateContentResponseUsageMetadata(
    prompt_token_count=100,
    tool_use_prompt_token_count=900,
    candidates_token_count=20,
    prompt_tokens_details=[{"modality": "AUDIO", "token_count": 60}],
)
BEDROCK = {"inputTokens": 10, "outputTokens": 20, "cacheWriteInputTokens": 90}
BEDROCK["cacheDetails"] = [{"ttl": "1h", "inputTokens": 90}]
MISTRAL = {"prompt_tokens": 100, "completion_tokens": 20, "service_tier": Unset()}


@pytest.mark.parametrize(
    ("raw", "usage"),
    [
        ({"usage_metadata": GEMINI.model_dump()}, Usage(1000, 20, input_audio_tokens=60)),
        ({"usage": BEDROCK}, Usage(100, 20, 0, 90, 90)),
        ({"metadata": {"usage": BEDROCK}}, Usage(100, 20, 0, 90, 90)),
        ({"usage": MISTRAL}, Usage(100, 20)),
        ({"data": {"usage": MISTRAL}}, Usage(100, 20)),
    ],
)
def test_each_clients_usage_is_read(raw, usage):
    assert _translate.bill(ChatResponse(message=ChatMessage(), raw=raw)).usage == usage


def test_geminis_limit_and_tools_are_read():
    tool = types.Tool(function_declarations=[{"name": "one"}, {"name": "two"}])
    request = _translate.request(GoogleGenAI(), "Hello", {"tools": [tool]})
    assert (request.max_tokens, request.tools) == (200, [{"name": "one"}, {"name": "two"}])


def test_bedrocks_tools_are_read():
    tools = {"tools": [{"toolSpec": {"name": "one"}}, {"cachePoint": {}}], "toolChoice": {}}
    request = _translate.request(MockLLM(), "Hello", {"tools": tools})
    assert list(map(tool_name, request.tools)) == ["one"]


def test_a_message_keeps_its_thinking_apart_and_names_a_call_that_has_no_id():
    blocks = [
        ThinkingBlock(content="Hm."),
        TextBlock(text="Looking."),
        ToolCallBlock(tool_name="look", tool_kwargs={}),
        CachePoint(cache_control=CacheControl(type="ephemeral", ttl="1h")),
    ]
    read = _translate.message(ChatMessage(role="assistant", blocks=blocks))
    assert (read.text, read.reasoning, read.calls[0].id) == ("Looking.", "Hm.", "look")
    assert read.asks_cache


def test_a_clients_error_about_a_reply_that_came_is_billed():
    assert may_be_billed(RuntimeError("Response was terminated early: MAX_TOKENS"))
    assert not may_be_billed(RuntimeError("No API key"))
