"""The form in which one part of a span's text travels to the worker and is stored.

A payload is JSON. Its frame (roles, flags, the names of known tools) is metadata, and each of its
leaves is text: raw on the way to the worker, then scrubbed, and in the store a slot's number.

    ["value", LEAF]
    ["message", MESSAGE]
    ["prompt", base_id, kept, [MESSAGE, ...], [[tool name or null, LEAF], ...] or null, moved]
    MESSAGE = [role, LEAF, [[LEAF, name or LEAF, LEAF, known], ...], LEAF, failed, [kind, ...]]

A message that has reasoning holds it in one more leaf, at its end.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import orjson
from msgspec.structs import astuple

from agentguard.engine.messages import (
    Attachment,
    Message,
    PromptChange,
    ToolCall,
    definition,
    tool_name,
)
from agentguard.privacy.options import READ_CHARS

Payload = Sequence[Any]


def to_payload(value: object) -> Payload:
    if type(value) is PromptChange:
        tools = None if value.tools is None else [(tool_name(t), t) for t in value.tools]
        added = [*map(_flatten, value.added)]
        return "prompt", value.base_id, value.kept, added, tools, value.moved
    if type(value) is Message:
        return "message", _flatten(value)
    return "value", value[:READ_CHARS] if type(value) is str else value


def from_payload(payload: Payload) -> object:
    match payload:
        case "prompt", base_id, kept, added, tools, moved:
            schemas = None if tools is None else [_named(schema, name) for name, schema in tools]
            return PromptChange(base_id, kept, [_message(m) for m in added], schemas, tuple(moved))
        case "message", message:
            return _message(message)
    return payload[1]


def map_leaves(
    payload: Payload,
    change: Callable[[Any], Any],
    change_schema: Callable[[Any], Any] | None = None,
) -> Payload:
    """The same frame, with `change` applied to each leaf that is not empty."""

    def leaf(value: object, change: Callable[[Any], Any] = change) -> object:
        return value if value is None or (isinstance(value, str) and not value) else change(value)

    def message(fields: Sequence[Any]) -> Sequence[Any]:
        role, text, calls, call_id, failed, kinds, *reasoning = fields
        calls = [
            (leaf(id_), name if known else leaf(name), leaf(args), known)
            for id_, name, args, known in calls
        ]
        return role, leaf(text), calls, leaf(call_id), failed, kinds, *map(leaf, reasoning)

    match payload:
        case "prompt", base_id, kept, added, tools, moved:
            schemas = tools and [(name, leaf(it, change_schema or change)) for name, it in tools]
            return "prompt", base_id, kept, [message(m) for m in added], schemas, moved
        case "message", fields:
            return "message", message(fields)
    return "value", leaf(payload[1])


def check_names(payload: Payload, tools: set[str]) -> Payload:
    """Mark the invented names in a prompt's history, where no framework says which they are.

    A name is known once a schema or a checked reply has shown it. `tools` gathers those of a run.
    """
    match payload:
        case "message", [_, _, calls, *_]:
            tools.update(name for _, name, _, known in calls if known)
        case "prompt", _, _, added, schemas, _:
            tools.update(name for name, _ in schemas or () if name)
            for _, _, calls, *_ in added:
                for call in calls:
                    call[3] = call[3] and call[1] in tools
    return payload


def share_results(payload: Payload, is_known: Callable[[object], bool]) -> Payload:
    """Where a prompt holds a known result as JSON, put that value in place of the string."""
    for message in payload[3] if payload[0] == "prompt" else ():
        if message[0] == "tool" and message[1].startswith(("{", "[")):
            with suppress(ValueError, TypeError):  # It is not JSON, or is nested too deeply.
                if is_known(value := orjson.loads(message[1])):
                    message[1] = value
    return payload


def _flatten(message: Message) -> Sequence[Any]:
    return (
        message.role,
        message.text[:READ_CHARS],
        [*map(astuple, message.calls)] if message.calls else (),
        message.call_id,
        message.failed,
        [attachment.kind for attachment in message.attachments] if message.attachments else (),
        *([message.reasoning[:READ_CHARS]] if message.reasoning else ()),
    )


def _message(fields: Sequence[Any]) -> Message:
    role, text, calls, call_id, failed, kinds, *reasoning = fields
    if not isinstance(text, str):  # A result that the prompt held as JSON, stored as the value.
        text = orjson.dumps(text).decode()
    attachments = [Attachment(kind) for kind in kinds]
    read = Message(role, text, [ToolCall(*call) for call in calls], call_id, failed, attachments)
    read.reasoning = "".join(reasoning)
    return read


def _named(schema: object, name: str | None) -> object:
    # A tool's name is metadata, and must match its calls even if it reads like a person's.
    if name is not None:
        definition(schema)["name"] = name
    return schema
