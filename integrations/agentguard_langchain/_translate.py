"""LangChain's messages, parameters and results, in the engine's terms."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from agentguard.adapter import (
    CACHE_KEYS,
    ROLES,
    Message,
    ModelReply,
    ModelRequest,
    ToolCall,
    Usage,
    as_label,
    as_text,
    asks_cache,
    billed_text,
    contained,
    flatten_tools,
    is_cut_by_limit,
    is_local_fingerprint,
    items,
    note_fees,
    note_searches,
    pick,
    read_args,
    read_bill,
    read_content,
    read_usage,
)

_INTERNAL = ("ls_", "lc_", "langgraph_", "langsmith_", "checkpoint_", "_")
_MAX_TOKENS = ("max_completion_tokens", "max_output_tokens", "max_tokens", "num_predict")
_BASE_URLS = ("openai_api_base", "anthropic_api_url", "base_url", "azure_endpoint", "api_base")

_NESTED = ("model_kwargs", "extra_body")
_OPTIONS = frozenset((*_MAX_TOKENS, *_BASE_URLS, *_NESTED, *CACHE_KEYS, "n", "service_tier"))
_PLAIN_USAGE = frozenset(
    f"{part}_tokens{details}"
    for part in ("prompt", "completion", "total")
    for details in ("", "_details")
)
_MODEL_NAMES = ("model", "model_name", "model_id")


def labels(metadata: Mapping[str, Any]) -> Mapping[str, str]:
    own = {}
    for key in _users_keys(tuple(metadata)):
        if (text := as_label(metadata[key])) is not None:
            own[str(key)] = text
    return own


@lru_cache(maxsize=64)
def _users_keys(keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if not str(key).startswith(_INTERNAL)]


def message(source: BaseMessage | str) -> Message:
    if isinstance(source, str):
        return Message("user", source)
    fields = source.__dict__  # Type checks and missing attributes are slow on pydantic's models.
    content = fields["content"]
    if "tool_call_id" in fields:
        read = Message("tool", content, (), fields["tool_call_id"], fields.get("status") == "error")
    elif "tool_calls" in fields:
        calls = []
        for call in fields["tool_calls"] + fields["invalid_tool_calls"]:
            calls.append(ToolCall(call["id"] or "", call["name"] or "", call["args"]))
        if not calls and (older := fields["additional_kwargs"].get("function_call")):
            content = [*([content] if isinstance(content, str) else content), as_text(older)]
        read = Message("assistant", content, calls)
    else:
        read = Message(ROLES.get(fields.get("role") or fields["type"], "user"), content)
    if type(content) is not str:
        blocks = read_content(read.role, content)
        read.text, read.reasoning = blocks.text, blocks.reasoning
        read.attachments, read.asks_cache = blocks.attachments, blocks.asks_cache
    return read


def request(
    serialized: Mapping[str, Any] | None, sources: Sequence[BaseMessage | str], *about: Any
) -> ModelRequest:
    return _request(serialized, sources, *about) or ModelRequest.unread(sources)


@contained
def _request(
    serialized: Mapping[str, Any] | None,
    sources: Sequence[BaseMessage | str],
    metadata: Mapping[str, Any],
    params: Mapping[str, Any],
    options: Mapping[str, Any] | None,
) -> ModelRequest:
    shape = options.get("ls_structured_output_format") if options else None
    named = metadata.get("ls_model_name") or _first(params, _MODEL_NAMES) or params.get("_type")
    built_with = serialized and serialized.get("kwargs")
    read = ModelRequest(
        str(named or "unknown"),
        sources,
        message,
        params.get("tools") or params.get("functions") or ([shape] if shape else ()),
        metadata.get("ls_provider"),
        _first(built_with, _BASE_URLS) if built_with else None,
        # A middleware's own call, such as a summary, is no turn of the agent's either.
        structured=shape is not None or "lc_source" in metadata,
    )
    if read.provider and read.provider.startswith("google"):
        read.tools = flatten_tools(read.tools)
    if "ls_max_tokens" in metadata or not _OPTIONS.isdisjoint(params):
        _read_options(read, params, metadata.get("ls_max_tokens"))
    return read


def _read_options(read: ModelRequest, params: Mapping[str, Any], max_tokens: object) -> None:
    limits = (*map(params.get, _MAX_TOKENS), max_tokens)
    read.max_tokens = max([n for n in limits if isinstance(n, int) and n > 0], default=None)
    read.base_url = read.base_url or _first(params, _BASE_URLS)
    read.choices, read.service_tier = params.get("n") or 1, params.get("service_tier")
    read.asks_cache = asks_cache((params, *map(params.get, _NESTED)))


def _first(values: Mapping[str, Any], keys: Sequence[str]) -> str | None:
    for value in filter(None, map(values.get, keys)):
        if isinstance(value, str):
            return str(value)
    return None


def piece(token: object, chunk: object) -> str:
    """All that a chunk adds to the reply: text, reasoning and arguments."""
    text = token if isinstance(token, str) else billed_text(read_content("assistant", token))
    source = None if text else getattr(chunk, "message", None)
    if source is None:
        return text
    parts = [call.get("args") or "" for call in getattr(source, "tool_call_chunks", ())]
    return "".join(parts) or as_text(source.additional_kwargs.get("reasoning_content") or "")


def delta(event: Mapping[str, Any]) -> str:
    """The same, for an event of the content-block protocol."""
    added = event.get("delta")
    return as_text(pick(added, "text") or pick(added, "reasoning") or pick(added, "args") or "")


def reply(response: LLMResult) -> ModelReply:
    """The first choice, with the usage of all."""
    choices = response.generations
    if not choices or not choices[0]:
        return ModelReply(None, None)
    source = getattr(choices[0][0], "message", None)
    if source is None:
        totals = _totals(response)
        # A batch of completions reports its whole usage on the first, and {} on the others.
        said = Message("assistant", choices[0][0].text)
        return ModelReply(said, read_usage({"usage": totals}), free=totals == {})
    about, counts = source.response_metadata, getattr(source, "usage_metadata", None) or {}
    read = _bill(about, counts, about.get("token_usage") or about.get("usage") or _totals(response))
    read.message, read.model = message(source), about.get("model_name") or about.get("model")
    read.free = counts.get("total_cost") == 0
    read.signed_local = is_local_fingerprint(about.get("system_fingerprint"))
    read.cut_by_limit = is_cut_by_limit(about)
    if read.message.reasoning:
        note_fees(read, items(source.content))
    if grounding := about.get("grounding_metadata"):
        note_searches(read, grounding)
    return read


def _bill(about: Mapping[str, Any], counts: Mapping[str, Any], raw: object) -> ModelReply:
    """From the provider's `raw` usage where that says more than LangChain's `counts` do."""
    tier = about.get("service_tier") or pick(about, "serviceTier", "type")
    if raw and not (counts and _says_no_more(raw, counts)):
        read = read_bill({"usage": raw, "service_tier": tier})
        if read.usage and read.usage.input_tokens >= counts.get("input_tokens", 0):
            return read
    read = ModelReply(None, _usage(counts, tier) if counts else None)
    if brief := pick(counts, "input_token_details", "ephemeral_5m_input_tokens"):
        read.units = {"cache_write_5m_tokens": brief}
    return read


def _says_no_more(raw: object, counts: Mapping[str, Any]) -> bool:
    """True of a usual reply in OpenAI's format, which is then not read twice."""
    return (
        isinstance(raw, dict)
        and raw.keys() <= _PLAIN_USAGE
        and raw.get("total_tokens") == counts["input_tokens"] + counts["output_tokens"]
        and ("input_token_details" in counts or not raw.get("prompt_tokens_details"))
    )


def _totals(response: LLMResult) -> object:
    return (response.llm_output or {}).get("token_usage")


def _usage(counts: Mapping[str, Any], tier: str | None) -> Usage:
    input_tokens, output_tokens = counts.get("input_tokens") or 0, counts.get("output_tokens") or 0
    sent, got = counts.get("input_token_details"), counts.get("output_token_details")
    if not (sent or got):
        return Usage(input_tokens, output_tokens, service_tier=tier)
    sent, got = _details(sent, tier), _details(got, tier)
    hour = sent.get("ephemeral_1h_input_tokens", 0)
    written = sent.get("ephemeral_5m_input_tokens", 0) + hour
    return Usage(
        input_tokens,
        output_tokens,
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
    serialized: Mapping[str, Any], text: str, inputs: Mapping[str, Any] | None, call_id: str
) -> ToolCall:
    name = serialized.get("name") or "tool"
    if name == "invalid_tool" and inputs and "requested_tool_name" in inputs:
        # AgentExecutor's stand-in.
        return ToolCall(call_id, str(inputs["requested_tool_name"]), None, known=False)
    return ToolCall(call_id, name, read_args(text) if inputs is None else inputs)


def documents(found: Sequence[Document]) -> list[object]:
    return [
        {"text": item.page_content, "metadata": item.metadata}
        if isinstance(item, Document)
        else item
        for item in found
    ]


def result(output: Any) -> tuple[object, bool]:
    """A tool's result as the model will read it, and whether LangChain flags it as an error."""
    if type(output).__name__ == "Command":
        output = _last_message(output)
    if BaseMessage in type(output).__mro__:  # `isinstance` would run pydantic's own test.
        read = message(output)
        return read.text, read.failed
    return output, False


def _last_message(command: object) -> object:
    """A Command carries the whole state, with a new id on each message."""
    messages = pick(command, "update", "messages")
    if isinstance(pick(command, "update"), dict) and isinstance(messages, list):
        return next(reversed(messages), None)
    return command
