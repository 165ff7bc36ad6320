"""LangChain's messages, parameters and results, in the engine's terms."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from agentguard.engine.messages import Message, ToolCall
from agentguard.engine.spans import Usage
from agentguard.tracking.handlers import as_labels
from agentguard.tracking.prompts import ModelRequest, as_text
from agentguard.tracking.usage import pick, read_usage
from agentguard.tracking.wire import ROLES, read_args, read_content

_INTERNAL = ("ls_", "lc_", "langgraph_", "langsmith_", "checkpoint_", "_")
_MAX_TOKENS = ("max_completion_tokens", "max_output_tokens", "max_tokens", "num_predict")
_BASE_URLS = ("openai_api_base", "anthropic_api_url", "base_url", "azure_endpoint", "api_base")


@lru_cache(maxsize=1024)
def _is_label(key: str) -> bool:
    return not str(key).startswith(_INTERNAL)


def labels(metadata: Mapping[str, Any] | None) -> dict[str, str]:
    own = {key: metadata[key] for key in filter(_is_label, metadata)} if metadata else {}
    return own and as_labels(own)


def message(source: BaseMessage | str) -> Message:
    if isinstance(source, str):
        return Message("user", source)
    fields = source.__dict__  # Type checks and missing attributes are slow on pydantic's models.
    content = fields["content"]
    read = Message("user", content)
    if type(content) is not str:
        read.text, read.attachments = read_content(content)
        read.asks_cache = _asks_cache(content)
    if "tool_call_id" in fields:
        read.role, read.call_id = "tool", fields["tool_call_id"]
        read.failed = fields.get("status") == "error"
    elif "tool_calls" in fields:
        read.role = "assistant"
        read.calls = [
            ToolCall(call["id"] or "", call["name"] or "", call["args"])
            for call in fields["tool_calls"] + fields["invalid_tool_calls"]
        ]
        if not read.calls and "function_call" in fields["additional_kwargs"]:
            read.text += as_text(fields["additional_kwargs"]["function_call"])
    else:
        read.role = ROLES.get(fields.get("role") or fields["type"], "user")
    return read


def _asks_cache(parts: Sequence[object]) -> bool:
    """Whether any of these blocks, schemas or parameters holds a cache breakpoint."""
    for part in parts:
        if isinstance(part, dict):
            if "cache_control" in part or "cachePoint" in part:
                return True
            nested = part.get("content") or part.get("extras")
            if nested and _asks_cache(nested if isinstance(nested, list) else [nested]):
                return True
    return False


def request(
    serialized: Mapping[str, Any] | None,
    sources: Sequence[BaseMessage | str],
    metadata: Mapping[str, Any] | None,
    event: Mapping[str, Any],
) -> ModelRequest:
    metadata = metadata or {}
    params = event.get("invocation_params") or {}
    shape = (event.get("options") or {}).get("ls_structured_output_format")
    tools = params.get("tools") or params.get("functions") or ([shape] if shape else ())
    named = metadata.get("ls_model_name") or _first(params, ("model", "model_name", "model_id"))
    read = ModelRequest(str(named or params.get("_type") or "unknown"), sources, message, tools)
    read.provider = metadata.get("ls_provider")
    built_with = (serialized or {}).get("kwargs") or {}
    read.base_url = _first(built_with, _BASE_URLS) or _first(params, _BASE_URLS)
    for limit in (*map(params.get, _MAX_TOKENS), metadata.get("ls_max_tokens")):
        if isinstance(limit, int) and limit > (read.max_tokens or 0):
            read.max_tokens = limit
    read.choices, read.service_tier = params.get("n") or 1, params.get("service_tier")
    read.may_cache = _asks_cache(
        (params, params.get("model_kwargs"), params.get("extra_body"), *tools)
    )
    # A middleware's own call, such as a summary, is no turn of the agent's either.
    read.structured = shape is not None or "lc_source" in metadata
    return read


def _first(values: Mapping[str, Any], keys: Sequence[str]) -> str | None:
    for key in keys:
        if key in values and isinstance(values[key], str):
            return str(values[key])
    return None


def piece(token: object, chunk: object) -> str:
    """All that a chunk adds to the reply: text, reasoning and arguments."""
    text = token if isinstance(token, str) else read_content(token)[0]
    source = None if text else getattr(chunk, "message", None)
    if source is None:
        return text
    parts = [call.get("args") or "" for call in getattr(source, "tool_call_chunks", ())]
    return "".join(parts) or as_text(source.additional_kwargs.get("reasoning_content") or "")


def delta(event: Mapping[str, Any]) -> str:
    """The same, for an event of the content-block protocol."""
    added = event.get("delta")
    return as_text(pick(added, "text") or pick(added, "reasoning") or pick(added, "args") or "")


def reply(response: LLMResult) -> tuple[Message | None, Usage | None, str | None, bool]:
    """The first choice, the usage of all, the model that answered, and whether it was free."""
    if not response.generations or not response.generations[0]:
        return None, None, None, False
    first = response.generations[0][0]
    source = getattr(first, "message", None)
    totals = (response.llm_output or {}).get("token_usage")
    if source is None:
        # A batch of completions reports its whole usage on the first, and {} on the others.
        return Message("assistant", first.text), read_usage({"usage": totals}), None, totals == {}
    about, counts = source.response_metadata, getattr(source, "usage_metadata", None)
    usage = _usage(counts, about.get("service_tier")) if counts else read_usage({"usage": totals})
    cached = counts is not None and counts.get("total_cost") == 0
    return message(source), usage, about.get("model_name") or about.get("model"), cached


def _usage(counts: Mapping[str, Any], tier: str | None) -> Usage:
    sent = _details(counts.get("input_token_details"), tier)
    got = _details(counts.get("output_token_details"), tier)
    hour = sent.get("ephemeral_1h_input_tokens", 0)
    written = sent.get("ephemeral_5m_input_tokens", 0) + hour
    return Usage(
        input_tokens=counts.get("input_tokens") or 0,
        output_tokens=counts.get("output_tokens") or 0,
        cache_read_tokens=sent.get("cache_read", 0),
        cache_write_tokens=max(sent.get("cache_creation", 0), written),
        cache_write_1h_tokens=hour,
        reasoning_tokens=got.get("reasoning", 0),
        input_audio_tokens=sent.get("audio", 0),
        output_audio_tokens=got.get("audio", 0),
        service_tier=tier,
    )


def _details(counts: Mapping[str, int | None] | None, tier: str | None) -> dict[str, int]:
    """A service tier prefixes the names, as in `priority_cache_read`."""
    if not counts:
        return {}
    return {name.removeprefix(f"{tier}_"): count for name, count in counts.items() if count}


def tool(
    serialized: Mapping[str, Any] | None, text: str, inputs: Mapping[str, Any] | None
) -> tuple[str, object, bool]:
    """The tool's name and arguments, and whether it exists."""
    name = pick(serialized, "name") or "tool"
    if name == "invalid_tool" and inputs and "requested_tool_name" in inputs:
        return str(inputs["requested_tool_name"]), None, False  # AgentExecutor's stand-in.
    return name, read_args(text) if inputs is None else inputs, True


def documents(found: Sequence[Document]) -> list[object]:
    return [
        {"text": item.page_content, "metadata": item.metadata}
        if isinstance(item, Document)
        else item
        for item in found
    ]


def result(output: object) -> tuple[object, bool]:
    """A tool's result as the model will read it, and whether LangChain flags it as an error."""
    update = getattr(output, "update", None) if type(output).__name__ == "Command" else None
    if isinstance(update, dict) and isinstance(update.get("messages"), list):
        # A Command carries the whole state, with a new id on each message.
        output = next(reversed(update["messages"]), None)
    if isinstance(output, BaseMessage):
        read = message(output)
        return read.text, read.failed
    return output, False
