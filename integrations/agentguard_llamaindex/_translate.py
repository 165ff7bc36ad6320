"""LlamaIndex's messages, models and responses, in the engine's forms."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal

from agentguard.adapter import (
    ROLES,
    Attachment,
    Message,
    ModelReply,
    ModelRequest,
    Role,
    ToolCall,
    asks_cache,
    contained,
    digest,
    fields,
    flatten_tools,
    is_cut_by_limit,
    items,
    note_fees,
    note_searches,
    pick,
    read_args,
    read_bill,
    read_call,
    read_usage,
)
from agentguard_llamaindex import _internals

_ROLES: dict[object, Role] = {**ROLES, "model": "assistant", "chatbot": "assistant"}
_MEDIA: dict[str, tuple[Literal["image", "audio", "file"], str]] = {
    "image": ("image", "image"),
    "audio": ("audio", "audio"),
    "video": ("file", "video"),
    "document": ("file", "data"),
}
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens")
_PACKAGES = ("llama_index.llms.", "llama_index.embeddings.", "llama_index.multi_modal_llms.")
_MOCKS = ("llama_index.core.llms.mock", "llama_index.core.embeddings.mock_embed_model")


def message(source: Any) -> Message:
    """A `ChatMessage`, or the prompt of a completion."""
    if isinstance(source, str):
        return Message("user", source)
    read = _read_blocks(_ROLES.get(source.role, "user"), source.blocks)
    if extra := source.additional_kwargs:
        if not read.calls and (older := extra.get("tool_calls")):
            read.calls = [read_call(call) for call in older]
        read.call_id = extra.get("tool_call_id") if read.role == "tool" else None
        read.asks_cache |= asks_cache([extra])
    return read


def _read_blocks(role: Role, blocks: Iterable[Any]) -> Message:
    texts: list[str] = []
    calls: list[ToolCall] = []
    attachments: list[Attachment] = []
    read = Message(role, "", calls, attachments=attachments)
    for block in blocks:
        kind = block.block_type
        if kind == "text":
            texts.append(block.text)
        elif kind == "tool_call":
            # A call with no id, as Ollama's, is answered under its tool's name.
            call_id = block.tool_call_id or block.tool_name
            calls.append(ToolCall(call_id, block.tool_name, read_args(block.tool_kwargs or {})))
        elif kind == "thinking":
            read.reasoning += block.content or ""
        elif kind == "cache":
            read.asks_cache |= asks_cache([vars(block)])
        elif kind == "citable":
            inner = _read_blocks(role, block.content)
            texts.append(inner.text)
            attachments += inner.attachments
        elif kind in _MEDIA:
            priced_as, field = _MEDIA[kind]
            data = getattr(block, field)
            if isinstance(data, bytes):
                data = data.decode("latin-1")  # Blocks hold base64.
            else:
                data = str(block.url or block.path or "")
            attachments.append(Attachment(priced_as, data, getattr(block, "detail", None)))
    read.text = "\n".join(filter(None, texts))
    return read


def tool_result(output: Any) -> object:
    """What the model is shown of a `ToolOutput`. A picture stands as its hash."""
    if not hasattr(output, "blocks"):
        return output
    read = _read_blocks("tool", output.blocks)
    hashes = [f"\n[{each.kind} {digest(each.data).hex()[:16]}]" for each in read.attachments]
    return read.text + "".join(hashes)


def documents(nodes: Sequence[Any]) -> list[str]:
    return [node.get_content() for node in nodes]


@lru_cache(256)
def provider(component: type) -> str | None:
    """Each provider's classes are in a package named for it."""
    if component.__module__ in _MOCKS:
        return "local"
    for base in component.__mro__:
        if base.__module__.startswith(_PACKAGES):
            name = base.__module__.split(".")[2]
            return "local" if name == "huggingface" and "API" not in base.__name__ else name
    return None


def request(llm: Any, prompt: Any, options: dict[str, Any]) -> ModelRequest:
    return _request(llm, prompt, options) or ModelRequest.unread(prompt)


@contained
def _request(llm: Any, prompt: Any, options: dict[str, Any]) -> ModelRequest:
    own = vars(llm)
    sent = {**options, **(own.get("additional_kwargs") or {})}
    model = sent.get("model") or own.get("model")
    if not isinstance(model, str):
        model = llm.metadata.model_name  # Slow to build, so it is the last resort.
    # Which of these wins differs by provider, so the largest is the safe one.
    limits = [*map(own.get, _OUTPUT_LIMITS), *map(sent.get, _OUTPUT_LIMITS)]
    tools, name = sent.get("tools"), provider(llm.__class__)
    if name == "google_genai":
        configs = sent.get("generation_config"), _internals.generation_config(llm)
        limits += [pick(config, "max_output_tokens") for config in configs]
        tools = flatten_tools(items(tools))
    elif isinstance(tools, dict):  # Bedrock's, with the choice of tool beside them.
        tools = [tool for tool in items(tools.get("tools")) if "cachePoint" not in tool]
    return ModelRequest(
        type(llm).__name__ if model == "unknown" else model,
        [prompt] if isinstance(prompt, str) else prompt,
        message,
        items(tools),
        name,
        _internals.base_url(llm),
        max([n for n in limits if isinstance(n, int) and n > 0], default=None),
        sent.get("n") or 1,
        sent.get("service_tier"),
        asks_cache([sent]),
    )


def reply(response: Any) -> Message:
    """A `ChatResponse` or a `CompletionResponse`."""
    own = vars(response)
    read = message(own["message"] if "message" in own else own["text"])
    read.role = "assistant"
    return read


def bill(response: Any) -> ModelReply:
    """What the provider reported, without the message."""
    raw = fields(response.raw)
    # The last event of a stream wraps it: that of OpenAI's Responses, of Mistral, or of Bedrock.
    for wrapper in ("response", "data", "metadata"):
        if "usage" not in raw and pick(raw, wrapper, "usage"):
            raw = fields(raw[wrapper])
    read = read_bill(raw)
    if read.usage is None:
        extra, said = response.additional_kwargs, fields(vars(response).get("message"))
        places = [extra.get("usage"), pick(said, "additional_kwargs", "usage"), extra]
        read.usage = next(
            filter(None, (read_usage({"usage": each}) for each in places if each)), None
        )
    if output := items(raw.get("output")):
        note_fees(read, output)
    if grounding := raw.get("grounding_metadata"):
        note_searches(read, grounding)
    read.cut_by_limit = is_cut_by_limit(raw)
    return read


def piece(response: Any) -> str:
    """What one response of a stream adds: text, reasoning or a call's arguments."""
    text = response.delta or response.additional_kwargs.get("thinking_delta")
    if not text:
        raw = fields(response.raw)
        if choices := raw.get("choices"):  # OpenAI's chat.
            calls = fields(fields(choices[0]).get("delta")).get("tool_calls")
            text = calls and fields(fields(calls[0]).get("function")).get("arguments")
        elif delta := raw.get("delta"):  # OpenAI's Responses, or Anthropic.
            text = fields(delta).get("partial_json") or fields(delta).get("thinking") or delta
    return text if isinstance(text, str) else ""


def first_argument(args: Any, *names: str) -> Any:
    """The first argument of a span's call, which may have been passed by one of `names`."""
    given = args.arguments
    for name in names:
        if name in given:
            return given[name]
    by_name = args.kwargs
    return next(iter([*args.args, *(by_name[name] for name in names if name in by_name)]), None)
