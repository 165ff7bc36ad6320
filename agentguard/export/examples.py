"""One conversation with any provider, as an example in OpenAI's chat format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson
from msgspec.structs import replace

from agentguard.engine.messages import Message, ToolCall, definition
from agentguard.privacy.spelling import PLACEHOLDER

Example = dict[str, Any]

# Open models think within their text, each family between marks of its own.
_THINKING_MARKS = {
    **{
        f"<{tag}>": f"</{tag}>"
        for tag in ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")
    },
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
}
_THINKING = re.compile(
    "|".join(rf"{re.escape(a)}.*?(?:{re.escape(b)}|\Z)\s*" for a, b in _THINKING_MARKS.items()),
    re.DOTALL | re.IGNORECASE,
)
# A chat template may have supplied the opening mark.
_UNOPENED = re.compile(rf"(?s)\A.*?(?:{'|'.join(map(re.escape, _THINKING_MARKS.values()))})\s*")
# gpt-oss answers in its final channel. A server may drop the marks and leave their words.
_CHANNELS = re.compile(
    r"(?s)\A(?:.*<\|channel\|>final.*?<\|message\|>|analysis.*assistantfinal|.*<\|channel\|>.*)"
)
_ANSWER_MARKS = re.compile(r"<\|(return|end|(START|END)_RESPONSE|(begin|end)_of_solution)\|>")
_PARAMETERS = ("parameters", "input_schema", "parameters_json_schema")
_TYPES = ("OBJECT", "ARRAY", "STRING", "NUMBER", "INTEGER", "BOOLEAN", "NULL")


def example_of(messages: Sequence[Message], schemas: Sequence[object]) -> Example | None:
    """None if it would teach a bad habit. The last message is the model's reply."""
    # Images and files are not stored, and an answer without them would teach guessing.
    if any(each.attachments for each in messages):
        return None
    tools = [tool for schema in schemas if (tool := _tool(schema))]
    turns = [*_with_call_ids(map(_without_thinking, _whole_turns(messages)))]
    if not _calls_are_answered(turns):
        return None
    weighed = list(_weighed(turns, tools))
    if weighed[-1].get("weight") == 0:
        return None
    return {"messages": weighed, "tools": tools} if tools else {"messages": weighed}


def _whole_turns(messages: Iterable[Message]) -> list[Message]:
    """A history may hold a reply in parts: a prefill, a stream's chunks, an item for each call."""
    turns: list[Message] = []
    for message in messages:
        if turns and message.role == turns[-1].role == "assistant":
            before = turns.pop()
            # Two whole messages need a gap. A chunk brings its own.
            gap = "\n\n" * (before.text.endswith((".", "!", "?")) and message.text[:1].isupper())
            text, calls = before.text + gap + message.text, [*before.calls, *message.calls]
            turns.append(replace(message, text=text, calls=calls))
        else:
            turns.append(message)
    return turns


def _calls_are_answered(messages: Iterable[Message]) -> bool:
    """Not so where a history was trimmed, or where the provider holds its beginning."""
    waiting = 0
    for message in messages:
        if (message.role == "tool") != (waiting > 0):
            return False
        waiting += len(message.calls) - (message.role == "tool")
    return True


def _without_thinking(message: Message) -> Message:
    if message.role != "assistant":
        return message
    text = message.text
    for pattern in (_THINKING, _UNOPENED, _CHANNELS, _ANSWER_MARKS):
        text = pattern.sub("", text)
    return replace(message, text=text)


def _with_call_ids(messages: Iterable[Message]) -> Iterator[Message]:
    """Some providers give a call no id, or its tool's name. Scrubbing may have taken one, too."""
    used: set[str] = set()
    waiting: list[tuple[ToolCall, str]] = []
    for position, message in enumerate(messages):
        if message.calls:
            waiting = []
            for index, call in enumerate(message.calls):
                is_own = call.id not in ("", call.name) and call.id not in used
                usable = is_own and not PLACEHOLDER.search(call.id)
                used.add(id_ := call.id if usable else f"call_{position}_{index}")
                waiting.append((call, id_))
            yield replace(message, calls=[replace(call, id=id_) for call, id_ in waiting])
        elif message.role == "tool" and waiting:
            named = (n for n, (c, _) in enumerate(waiting) if message.call_id in (c.id, c.name))
            yield replace(message, call_id=waiting.pop(next(named, 0))[1])
        else:
            yield message


def _weighed(messages: Iterable[Message], tools: list[Example]) -> Iterator[Example]:
    """A message with no weight is context: the model learns the recovery, and not the mistake."""
    given = _placeholders(tools)
    for message in messages:
        made = _message(message)
        used = _placeholders(made)
        if message.role == "assistant" and not (_is_well_formed(message) and used <= given):
            made["weight"] = 0
        given |= used
        yield made


def _placeholders(value: object) -> set[tuple[str, str]]:
    """Each one's kind and number, so that a part of a name counts as the name."""
    return set(PLACEHOLDER.findall(orjson.dumps(value).decode()))


def _is_well_formed(reply: Message) -> bool:
    valid = all(call.known and isinstance(call.args, dict) for call in reply.calls)
    return valid and not reply.failed and bool(reply.text or reply.calls)


def _message(message: Message) -> Example:
    made: Example = {"role": message.role}
    if message.text or not message.calls:
        made["content"] = message.text
    if message.calls:
        made["tool_calls"] = [_call(call) for call in message.calls]
    if message.role == "tool":
        made["tool_call_id"] = message.call_id
    return made


def _call(call: ToolCall) -> Example:
    arguments = call.args if isinstance(call.args, str) else orjson.dumps(call.args).decode()
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _tool(schema: object) -> Example | None:
    """A function's schema in OpenAI's form. A provider's own tool has none."""
    given = definition(schema)
    parameters = next((given[key] for key in _PARAMETERS if given.get(key) is not None), None)
    if "inputSchema" in given:
        parameters = given["inputSchema"].get("json")
    if "name" not in given or (parameters is None and given.get("type", "function") != "function"):
        return None
    function = {
        key: given[key] for key in ("name", "description", "strict") if given.get(key) is not None
    }
    function["parameters"] = _json_schema(parameters) or {"type": "object", "properties": {}}
    return {"type": "function", "function": function}


def _json_schema(node: object) -> object:
    """Gemini writes types in capitals, and has a null for each keyword that is not used."""
    if isinstance(node, list):
        return [*map(_json_schema, node)]
    if not isinstance(node, dict):
        return node
    if node.get("type") in _TYPES:
        node = {key: value for key, value in node.items() if value is not None}
        node["type"] = node["type"].lower()
    return {key: _json_schema(value) for key, value in node.items()}
