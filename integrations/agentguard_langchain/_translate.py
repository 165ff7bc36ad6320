"""LangChain's messages, parameters and results, in the engine's terms."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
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
    read = _message(source)
    read.asks_cache = not isinstance(source.content, str) and _asks_cache(source.content)
    return read


def _asks_cache(parts: Sequence[object]) -> bool:
    """Whether any of these blocks, schemas or parameters holds a cache breakpoint."""
    for part in parts:
        if isinstance(part, dict):
            if "cache_control" in part or "cachePoint" in part:
                return True
            nested = part.get("content")
            if _asks_cache(nested if isinstance(nested, list) else [part.get("extras")]):
                return True
    return False


def _message(source: BaseMessage) -> Message:
    text, attachments = read_content(source.content)
    if isinstance(source, ToolMessage):
        return Message("tool", text, (), source.tool_call_id, source.status == "error", attachments)
    if not isinstance(source, AIMessage):
        role = getattr(source, "role", None) or source.type
        return Message(ROLES.get(role, "user"), text, attachments=attachments)
    calls = [
        ToolCall(call["id"] or "", call["name"] or "", call["args"])
        for call in (*source.tool_calls, *source.invalid_tool_calls)
    ]
    if not calls and "function_call" in source.additional_kwargs:
        text += as_text(source.additional_kwargs["function_call"])
    return Message("assistant", text, calls, attachments=attachments)


def request(
    serialized: Mapping[str, Any] | None,
    sources: Sequence[BaseMessage | str],
    metadata: Mapping[str, Any] | None,
    event: Mapping[str, Any],
) -> ModelRequest:
    metadata = metadata or {}
    params = event.get("invocation_params") or {}
    built_with = pick(serialized, "kwargs") or {}
    shape = pick(event, "options", "ls_structured_output_format")
    named = metadata.get("ls_model_name") or _first(params, ("model", "model_name", "model_id"))
    limits = [params.get(key) for key in _MAX_TOKENS] + [metadata.get("ls_max_tokens")]
    tools = params.get("tools") or params.get("functions") or ([shape] if shape else ())
    options = [params, params.get("model_kwargs"), params.get("extra_body"), *tools]
    return ModelRequest(
        model=str(named or params.get("_type") or "unknown"),
        sources=sources,
        convert=message,
        tools=tools,
        provider=metadata.get("ls_provider"),
        base_url=_first(built_with, _BASE_URLS) or _first(params, _BASE_URLS),
        max_tokens=max([n for n in limits if isinstance(n, int) and n > 0], default=None),
        choices=params.get("n") or 1,
        service_tier=params.get("service_tier"),
        may_cache=_asks_cache(options),
        # A middleware's own call, such as a summary, is no turn of the agent's either.
        structured=shape is not None or "lc_source" in metadata,
    )


def _first(values: Mapping[str, Any], keys: Sequence[str]) -> str | None:
    for key in keys:
        if isinstance(value := values.get(key), str):
            return value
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
    totals = pick(response.llm_output, "token_usage")
    if source is None:
        # A batch of completions reports its whole usage on the first, and {} on the others.
        return Message("assistant", first.text), read_usage({"usage": totals}), None, totals == {}
    about, counts = source.response_metadata, getattr(source, "usage_metadata", None)
    usage = _usage(counts, about.get("service_tier")) if counts else read_usage({"usage": totals})
    cached = counts is not None and counts.get("total_cost") == 0
    return message(source), usage, about.get("model_name") or about.get("model"), cached


def _usage(counts: Mapping[str, Any], tier: str | None) -> Usage:
    sent = counts.get("input_token_details") or {}
    got = counts.get("output_token_details") or {}

    def detail(details: Mapping[str, int | None], name: str) -> int:
        return details.get(name) or details.get(f"{tier}_{name}") or 0

    hour = detail(sent, "ephemeral_1h_input_tokens")
    return Usage(
        input_tokens=counts.get("input_tokens") or 0,
        output_tokens=counts.get("output_tokens") or 0,
        cache_read_tokens=detail(sent, "cache_read"),
        cache_write_tokens=max(
            detail(sent, "cache_creation"), detail(sent, "ephemeral_5m_input_tokens") + hour
        ),
        cache_write_1h_tokens=hour,
        reasoning_tokens=detail(got, "reasoning"),
        input_audio_tokens=detail(sent, "audio"),
        output_audio_tokens=detail(got, "audio"),
        service_tier=tier,
    )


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
    if isinstance(update, Mapping) and isinstance(update.get("messages"), list):
        # A Command carries the whole state, with a new id on each message.
        output = next(reversed(update["messages"]), None)
    if isinstance(output, BaseMessage):
        return read_content(output.content)[0], getattr(output, "status", None) == "error"
    return output, False
