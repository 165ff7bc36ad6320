"""Messages in the forms that OpenAI's and Anthropic's APIs, and LangChain's blocks, use."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from agentguard.engine.messages import Attachment, Message, Role, ToolCall
from agentguard.providers.requests import as_text
from agentguard.providers.usage import pick

ROLES: dict[object, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "ai": "assistant",
    "tool": "tool",
    "function": "tool",
}
_ATTACHMENTS: dict[object, Literal["image", "audio", "file"]] = {
    "image": "image",
    "image_url": "image",
    "input_image": "image",
    "audio": "audio",
    "input_audio": "audio",
    "file": "file",
    "input_file": "file",
    "document": "file",
    "video": "file",
    "media": "file",
}
_CALLS = {"tool_use", "tool_call", "function_call", "invalid_tool_call", "tool_call_chunk"}
_PLACES = ("url", "base64", "data", "file_data", "image_url")


def read_args(args: object) -> object:
    """Arguments as a value, so that JSON spacing makes no difference. Bad JSON stays a string."""
    if not isinstance(args, str):
        return args
    try:
        return json.loads(args)
    except (ValueError, RecursionError):
        return args


def read_call(call: object) -> ToolCall:
    inner = pick(call, "function") or call
    given = (pick(inner, key) for key in ("args", "arguments", "input"))
    return ToolCall(
        str(pick(call, "call_id") or pick(call, "id") or ""),
        str(pick(inner, "name") or ""),
        read_args(next((args for args in given if args is not None), {})),
    )


def read_content(content: object) -> tuple[str, Sequence[Attachment]]:
    """The text and the attachments of a string or a list of blocks. Calls are left out."""
    if isinstance(content, str) or content is None:
        return content or "", ()
    texts: list[str] = []
    attachments: list[Attachment] = []
    for block in content if isinstance(content, list | tuple) else [content]:
        kind = str(pick(block, "type"))
        if kind in _ATTACHMENTS and pick(block, "source", "type") != "text":
            attachments.append(_attachment(block, kind))
        elif kind == "tool_result":
            text, inner = read_content(pick(block, "content"))
            texts.append(text)
            attachments += inner
        elif kind in ("thinking", "reasoning", "redacted_thinking"):
            texts.append(as_text(pick(block, kind) or ""))
        elif kind not in _CALLS:
            text = pick(block, "text")
            texts.append(text if isinstance(text, str) else as_text(block))
    return "\n".join(filter(None, texts)), attachments


def _attachment(block: object, kind: str) -> Attachment:
    holders = [pick(block, kind), pick(block, "source"), block]
    places = [holders[0], *(pick(holder, place) for holder in holders for place in _PLACES)]
    data = next((place for place in places if isinstance(place, str | bytes)), "")
    detail = pick(holders[0], "detail") or pick(block, "detail")
    return Attachment(_ATTACHMENTS[kind], data, detail)


def read_message(source: Any) -> Message:
    if isinstance(source, str):
        return Message("user", source)
    if isinstance(source, tuple) and len(source) == 2:
        source = {"role": source[0], "content": source[1]}
    kind, content = pick(source, "type"), pick(source, "content")
    if kind == "function_call":
        return Message("assistant", "", [read_call(source)])
    if kind == "function_call_output":
        return Message("tool", read_content(pick(source, "output"))[0], (), pick(source, "call_id"))
    role = pick(source, "role")
    text, attachments = read_content(source if role is None and content is None else content)
    message = Message(ROLES.get(role or kind, "user"), text, attachments=attachments)
    blocks = content if isinstance(content, list) else ()
    calls = pick(source, "tool_calls") or [b for b in blocks if pick(b, "type") in _CALLS]
    message.calls = [read_call(call) for call in calls]
    message.call_id = pick(source, "tool_call_id")
    for block in blocks:
        if pick(block, "type") == "tool_result":
            message.role, message.call_id = "tool", pick(block, "tool_use_id")
            message.failed = bool(pick(block, "is_error"))
    return message


def read_reply(response: object) -> Message | None:
    """The reply in a chat completion, a Responses API response or an Anthropic message."""
    if isinstance(response, str):
        return Message("assistant", response)
    if choices := pick(response, "choices"):
        return read_message(pick(choices[0], "message") or {"role": "assistant"})
    if output := pick(response, "output"):
        parts = [read_message(item) for item in output]
        calls = [call for part in parts for call in part.calls]
        return Message("assistant", "".join(part.text for part in parts), calls)
    return read_message(response) if pick(response, "role") else None
