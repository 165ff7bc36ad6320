"""Messages in the forms that OpenAI's and Anthropic's APIs, and LangChain's blocks, use."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from agentguard.engine.messages import Attachment, Message, Role, ToolCall
from agentguard.providers.fields import fields, items, one_or_more, pick, string
from agentguard.providers.requests import as_text, asks_cache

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
    "computer_screenshot": "image",
    "audio": "audio",
    "input_audio": "audio",
    "file": "file",
    "input_file": "file",
    "document": "file",
    "video": "file",
    "media": "file",
    "audio_url": "audio",
    "document_url": "file",
    "file_url": "file",
    "video_url": "file",
    "input_video": "file",
}
_CALLS = {"tool_use", "tool_call", "function_call", "invalid_tool_call", "tool_call_chunk"}
_THINKING = {"thinking", "reasoning", "redacted_thinking", "reasoning_content", "reasoning_text"}
_PLACES = ("url", "base64", "data", "file_data", "image_url")
_DATA_URL = re.compile(r"data:(\w+)/[^,]{1,200};base64,")
_ARGUMENTS = ("args", "arguments", "input", "action", "actions", "operation")


def read_args(args: object) -> object:
    """Arguments as a value, so that JSON spacing makes no difference. Bad JSON stays a string."""
    if not isinstance(args, str):
        return args
    try:
        return json.loads(args)
    except (ValueError, RecursionError):
        return args


def read_call(call: object) -> ToolCall:
    inner = pick(call, "function") or pick(call, "custom") or call
    given = (pick(inner, key) for key in _ARGUMENTS)
    return ToolCall(
        string(pick(call, "call_id") or pick(call, "id")),
        string(pick(inner, "name")),
        read_args(next((args for args in given if args not in (None, "")), {})),
    )


def read_content(role: Role, content: object) -> Message:
    """A message from a string or a list of blocks. Calls are left out."""
    if isinstance(content, str) or content is None:
        return Message(role, content or "")
    texts: list[str] = []
    reasoning: list[str] = []
    attachments: list[Attachment] = []
    for block in _blocks(content):
        kind = string(pick(block, "type"))
        if kind in _ATTACHMENTS and not _is_written_out(block):
            attachments.append(_attachment(block, kind))
        elif kind in _THINKING:
            reasoning.append(_thought(block, kind))
        elif (text := _said(block)) is not None:
            texts.append(text)
        elif kind not in _CALLS and (held := _file_in(block)):
            attachments.append(held)
        elif kind not in _CALLS:
            # In a reply, it is the work of a tool that the provider ran. Elsewhere it is data.
            (reasoning if role == "assistant" else texts).append(as_text(block))
    read = Message(role, "\n".join(filter(None, texts)), attachments=attachments or ())
    read.reasoning = "\n".join(filter(None, reasoning))
    read.asks_cache = asks_cache(one_or_more(content))
    return read


def _blocks(content: object) -> Iterator[object]:
    for block in one_or_more(content):
        if pick(block, "type") == "tool_result":
            yield from one_or_more(pick(block, "content"))
        else:
            yield block


def _is_written_out(block: object) -> bool:
    """A document that is only text: Anthropic's, or Cohere's."""
    return pick(block, "source", "type") == "text" or isinstance(
        pick(block, "document", "data"), dict
    )


def _said(block: object) -> str | None:
    if isinstance(block, str):
        return block
    text = pick(block, "refusal" if pick(block, "type") == "refusal" else "text")
    return text if isinstance(text, str) else None


def _thought(block: object, kind: str) -> str:
    """What can be read of it. A signature or an encrypted form is not billed by its length."""
    parts = (pick(block, kind), pick(block, "summary"), pick(block, "content"), block)
    return "".join(_said(each) or "" for part in parts for each in one_or_more(part))


def _attachment(block: object, kind: str) -> Attachment:
    holders = [pick(block, kind), pick(block, "source"), block]
    places = [holders[0], *(pick(holder, place) for holder in holders for place in _PLACES)]
    data = next((place for place in places if isinstance(place, str | bytes)), "")
    detail = pick(holders[0], "detail") or pick(block, "detail")
    return Attachment(_ATTACHMENTS[kind], data, string(detail) or None)


def _file_in(block: object) -> Attachment | None:
    """A data URL in a block of a type that we do not know."""
    for outer in fields(block).values():
        for value in (outer, *fields(outer).values()):
            if isinstance(value, str) and (found := _DATA_URL.match(value)):
                return Attachment(_ATTACHMENTS.get(found[1], "file"), value)
    return None


def read_message(source: Any) -> Message:
    if isinstance(source, str):
        return Message("user", source)
    if isinstance(source, tuple) and len(source) == 2:
        source = {"role": source[0], "content": source[1]}
    kind, role, content = (
        string(pick(source, "type")),
        pick(source, "role"),
        pick(source, "content"),
    )
    if role is None and kind not in ROLES and (item := _read_item(source, kind)):
        return item
    whole = source if role is None and content is None else content
    message = read_content(ROLES.get(string(role) or kind, "user"), whole)
    blocks = items(content)
    calls = items(pick(source, "tool_calls")) or one_or_more(pick(source, "function_call"))
    calls = calls or [block for block in blocks if string(pick(block, "type")) in _CALLS]
    message.calls = [read_call(call) for call in calls]
    message.call_id = string(pick(source, "tool_call_id")) or None
    if message.role == "assistant":
        message.text = message.text or string(pick(source, "refusal"))
        message.reasoning += string(pick(source, "reasoning_content") or pick(source, "reasoning"))
    for block in blocks:
        if pick(block, "type") == "tool_result":
            message.role, message.call_id = "tool", string(pick(block, "tool_use_id")) or None
            message.failed = bool(pick(block, "is_error"))
    return message


def _read_item(item: object, kind: str) -> Message | None:
    """An item of the Responses API that is not a message."""
    call_id = string(pick(item, "call_id"))
    if kind.endswith("_call_output"):
        result = read_content("tool", pick(item, "output"))
        result.call_id, result.failed = call_id or None, pick(item, "status") == "failed"
        return result
    if kind == "function_call" or (call_id and kind.endswith("_call")):
        call = read_call(item)
        call.name = call.name or kind.removesuffix("_call")  # A computer or a shell.
        return Message("assistant", "", [call])
    if kind == "image_generation_call":
        return Message(
            "assistant", "", attachments=[Attachment("image", string(pick(item, "result")))]
        )
    if kind in ("reasoning", "compaction", "mcp_list_tools") or kind.endswith("_call"):
        return read_content("assistant", [item])
    return None
