"""LlamaIndex's messages, models and responses, in the engine's forms."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal

from agentguard.adapter import (
    ROLES,
    Attachment,
    Message,
    ModelRequest,
    Role,
    ToolCall,
    Usage,
    digest,
    pick,
    read_args,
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
    text, calls, attachments = _read_blocks(source.blocks)
    extra = source.additional_kwargs
    if not calls and (older := extra.get("tool_calls")):
        calls = [read_call(call) for call in older]
    role = _ROLES.get(source.role, "user")
    call_id = extra.get("tool_call_id") if role == "tool" else None
    return Message(role, text, calls, call_id, attachments=attachments)


def _read_blocks(blocks: Iterable[Any]) -> tuple[str, list[ToolCall], list[Attachment]]:
    texts: list[str] = []
    calls: list[ToolCall] = []
    attachments: list[Attachment] = []
    for block in blocks:
        kind = block.block_type
        if kind == "text":
            texts.append(block.text)
        elif kind == "tool_call":
            args = read_args(block.tool_kwargs or {})
            calls.append(ToolCall(block.tool_call_id or "", block.tool_name, args))
        elif kind == "thinking":
            texts.append(block.content or "")
        elif kind == "citable":
            text, _, inner = _read_blocks(block.content)
            texts.append(text)
            attachments += inner
        elif kind in _MEDIA:
            priced_as, field = _MEDIA[kind]
            data = getattr(block, field)
            if isinstance(data, bytes):
                data = data.decode("latin-1")  # Blocks hold base64.
            else:
                data = str(block.url or block.path or "")
            attachments.append(Attachment(priced_as, data, getattr(block, "detail", None)))
    return "\n".join(filter(None, texts)), calls, attachments


def tool_result(output: Any) -> object:
    """What the model is shown of a `ToolOutput`. A picture stands as its hash."""
    if not hasattr(output, "blocks"):
        return output
    text, _, attachments = _read_blocks(output.blocks)
    return text + "".join([f"\n[{a.kind} {digest(a.data).hex()[:16]}]" for a in attachments])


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
    fields = vars(llm)
    sent = {**options, **(fields.get("additional_kwargs") or {})}
    model = sent.get("model") or fields.get("model")
    if not isinstance(model, str):
        model = llm.metadata.model_name  # Slow to build, so it is the last resort.
    # Which of these wins differs by provider, so the largest is the safe one.
    limits = [*map(fields.get, _OUTPUT_LIMITS), *map(sent.get, _OUTPUT_LIMITS)]
    return ModelRequest(
        type(llm).__name__ if model == "unknown" else model,
        [prompt] if isinstance(prompt, str) else prompt,
        message,
        tools if isinstance(tools := sent.get("tools"), list) else (),
        provider(llm.__class__),
        _internals.base_url(llm),
        max([n for n in limits if isinstance(n, int) and n > 0], default=None),
        sent.get("n") or 1,
        sent.get("service_tier"),
    )


def reply(response: Any) -> Message:
    """A `ChatResponse` or a `CompletionResponse`."""
    fields = vars(response)
    read = message(fields["message"] if "message" in fields else fields["text"])
    read.role = "assistant"
    return read


def _fields(value: Any) -> dict[str, Any]:
    """An SDK's object or its JSON as a dict. Asking pydantic for what it lacks is slow."""
    if isinstance(value, dict):
        return value
    fields = getattr(value, "__dict__", {})
    extra = getattr(value, "__pydantic_extra__", None)
    return fields | extra if extra else fields


def bill(response: Any) -> tuple[Usage | None, str | None]:
    """The usage that the provider reported, and the model that it named."""
    raw = _fields(response.raw)
    if raw.get("type") in ("response.completed", "response.incomplete"):
        raw = _fields(raw["response"])
    counts, model = _fields(raw.get("usage")), raw.get("model")
    usage = (
        read_usage({"usage": counts, "service_tier": raw.get("service_tier")})
        or _gemini_usage(raw.get("usage_metadata"))
        or _bedrock_usage(counts or pick(raw, "metadata", "usage"))
    )
    if usage is None:
        extra, said = response.additional_kwargs, _fields(vars(response).get("message"))
        places = [extra.get("usage"), pick(said, "additional_kwargs", "usage"), extra]
        usage = next(filter(None, (read_usage({"usage": each}) for each in places if each)), None)
    return usage, model if isinstance(model, str) else None


def _gemini_usage(counts: object) -> Usage | None:
    sent, got, cached, thought = (
        pick(counts, f"{name}_token_count") or 0
        for name in ("prompt", "candidates", "cached_content", "thoughts")
    )
    return Usage(sent, got + thought, cached, reasoning_tokens=thought) if sent else None


def _bedrock_usage(counts: object) -> Usage | None:
    sent, got, read, written = (
        pick(counts, f"{name}Tokens") or 0
        for name in ("input", "output", "cacheReadInput", "cacheWriteInput")
    )
    return Usage(sent + read + written, got, read, written) if sent else None


def piece(response: Any) -> str:
    """What one response of a stream adds: text, reasoning or a call's arguments."""
    text = response.delta or response.additional_kwargs.get("thinking_delta")
    if not text:
        raw = _fields(response.raw)
        if choices := raw.get("choices"):  # OpenAI's chat.
            calls = _fields(_fields(choices[0]).get("delta")).get("tool_calls")
            text = calls and _fields(_fields(calls[0]).get("function")).get("arguments")
        elif delta := raw.get("delta"):  # OpenAI's Responses, or Anthropic.
            text = _fields(delta).get("partial_json") or _fields(delta).get("thinking") or delta
    return text if isinstance(text, str) else ""


def first_argument(args: Any, *names: str) -> Any:
    """The first argument of a span's call, which may have been passed by one of `names`."""
    given = args.arguments
    for name in names:
        if name in given:
            return given[name]
    by_name = args.kwargs
    return next(iter([*args.args, *(by_name[name] for name in names if name in by_name)]), None)
