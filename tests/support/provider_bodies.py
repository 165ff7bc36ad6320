"""One exchange in each provider's wire format: a request, a whole reply, and the reply streamed.

Each request holds a system prompt, a question, two calls of `look` and their results. Each reply
thinks "Hm.", says "On it, é." and calls `look` with `{"q": 3}`, for 100 tokens in and 20 out.
"""

import base64
import json
import struct
import zlib
from typing import NamedTuple

SAID = ["On it", ", é."]
ARGUMENTS = ['{"q"', ": 3}"]
SCHEMA = {"type": "object", "properties": {"q": {"type": "integer"}}}


class Exchange(NamedTuple):
    url: str
    request: dict
    reply: dict
    events: list
    encode: object

    @property
    def stream(self):
        return self.encode(self.events)


def server_sent(events, end="\n"):
    lines = (f"event: x{end}data: {json.dumps(e, ensure_ascii=False)}{end}{end}" for e in events)
    return f": ping{end}{end}{''.join(lines)}".encode(errors="backslashreplace")


def json_array(events):
    return json.dumps(events, indent=2, ensure_ascii=False).encode()


def aws_frames(events):
    frames = b""
    for event in events:
        ((kind, payload),) = event.items()
        named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
        headers = b"".join(
            bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode()
            for k, v in named.items()
        )
        body = json.dumps(payload).encode()
        frame = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + body
        frames += frame + struct.pack(">I", zlib.crc32(frame))
    return frames


def aws_chunks(events):
    encoded = (base64.b64encode(json.dumps(event).encode()).decode() for event in events)
    return aws_frames([{"chunk": {"bytes": each}} for each in encoded])


def _chat():
    def call(n):
        function = {"name": "look", "arguments": json.dumps({"q": n})}
        return {"id": f"c{n}", "type": "function", "function": function}

    def chunk(finish=None, **delta):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return {"model": "gpt-4o-2024-08-06", "choices": choices, "usage": None}

    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Why?"}]},
        {"role": "assistant", "content": None, "tool_calls": [call(1), call(2)]},
        {"role": "tool", "tool_call_id": "c1", "content": "one"},
        {"role": "tool", "tool_call_id": "c2", "content": "two"},
    ]
    tools = [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}]
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    said = {"content": "".join(SAID), "reasoning_content": "Hm.", "tool_calls": [call(3)]}
    choice = {"message": {"role": "assistant", **said}, "finish_reason": "tool_calls"}
    return Exchange(
        "https://api.openai.com/v1/chat/completions",
        {"model": "gpt-4o", "messages": messages, "tools": tools, "max_tokens": 500},
        {"model": "gpt-4o-2024-08-06", "choices": [choice], "usage": usage},
        [
            chunk(role="assistant", reasoning_content="Hm."),
            *(chunk(content=piece) for piece in SAID),
            chunk(tool_calls=[{"index": 0, "id": "c3", "function": {"name": "look"}}]),
            *(chunk(tool_calls=[{"index": 0, "function": {"arguments": a}}]) for a in ARGUMENTS),
            chunk("tool_calls"),
            {"choices": [], "usage": usage},
        ],
        server_sent,
    )


def _responses():
    def call(n):
        named = {"type": "function_call", "id": f"fc{n}", "call_id": f"c{n}", "name": "look"}
        return named | {"arguments": json.dumps({"q": n})}

    def delta(kind, index, piece):
        return {"type": f"response.{kind}.delta", "output_index": index, "delta": piece}

    results = [
        {"type": "function_call_output", "call_id": call_id, "output": text}
        for call_id, text in [("c1", "one"), ("c2", "two")]
    ]
    request = {"model": "gpt-5", "instructions": "Be brief.", "max_output_tokens": 500}
    request["input"] = [{"role": "user", "content": "Why?"}, call(1), call(2), *results]
    request["tools"] = [{"type": "function", "name": "look", "parameters": SCHEMA}]
    text = {"type": "output_text", "text": "".join(SAID)}
    output = [
        {"type": "reasoning", "summary": [{"text": "Hm."}], "encrypted_content": "gAAA"},
        {"type": "message", "role": "assistant", "content": [text]},
        call(3),
    ]
    usage = {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 0}}
    reply = {"model": "gpt-5", "output": output, "usage": usage}
    events = [
        {"type": "response.created", "response": {"model": "gpt-5", "output": [], "usage": None}},
        delta("reasoning_summary_text", 0, "Hm."),
        *(delta("output_text", 1, piece) for piece in SAID),
        {"type": "response.output_item.added", "output_index": 2, "item": call(3)},
        *(delta("function_call_arguments", 2, piece) for piece in ARGUMENTS),
        {"type": "response.completed", "response": reply},
    ]
    return Exchange("https://api.openai.com/v1/responses", request, reply, events, server_sent)


def _anthropic():
    def call(n):
        return {"type": "tool_use", "id": f"c{n}", "name": "look", "input": {"q": n}}

    def delta(index, **piece):
        return {"type": "content_block_delta", "index": index, "delta": piece}

    results = [
        {"type": "tool_result", "tool_use_id": "c1", "content": "one"},
        {"type": "tool_result", "tool_use_id": "c2", "content": [{"type": "text", "text": "two"}]},
    ]
    request = {"model": "claude-sonnet-4-5", "max_tokens": 500, "system": "Be brief."}
    request["tools"] = [{"name": "look", "input_schema": SCHEMA}]
    request["messages"] = [
        {"role": "user", "content": "Why?"},
        {"role": "assistant", "content": [call(1), call(2)]},
        {"role": "user", "content": results},
    ]
    head = {"type": "message", "role": "assistant", "model": "claude-sonnet-4-5-20250929"}
    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        {"type": "text", "text": "".join(SAID)},
        call(3),
    ]
    usage = {"input_tokens": 100, "output_tokens": 20}
    begun = head | {"content": [], "usage": usage | {"output_tokens": 1}}
    events = [
        {"type": "message_start", "message": begun},
        delta(0, thinking="Hm."),
        *(delta(1, text=piece) for piece in SAID),
        {"type": "content_block_start", "index": 2, "content_block": call(3) | {"input": {}}},
        *(delta(2, partial_json=piece) for piece in ARGUMENTS),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": usage | {"input_tokens": None},
        },
        {"type": "message_stop"},
    ]
    reply = head | {"content": content, "stop_reason": "tool_use", "usage": usage}
    return Exchange("https://api.anthropic.com/v1/messages", request, reply, events, server_sent)


def _gemini():
    def call(n):
        return {"functionCall": {"name": "look", "args": {"q": n}}}

    def chunk(parts, tokens, **ending):
        usage = {"promptTokenCount": 100, "candidatesTokenCount": tokens}
        candidates = [{"content": {"role": "model", "parts": parts}, **ending}]
        return {"candidates": candidates, "usageMetadata": usage, "modelVersion": "gemini-2.5-pro"}

    results = [{"functionResponse": {"name": "look", "response": said}} for said in ("one", "two")]
    request = {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {"role": "user", "parts": [{"text": "Why?"}]},
            {"role": "model", "parts": [call(1), call(2)]},
            {"role": "user", "parts": results},
        ],
        "tools": [{"functionDeclarations": [{"name": "look", "parameters": SCHEMA}]}],
        "generationConfig": {"maxOutputTokens": 500},
    }
    parts = [{"text": "Hm.", "thought": True}, *({"text": piece} for piece in SAID)]
    return Exchange(
        "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-pro:generateContent",
        request,
        chunk([*parts, call(3)], 20, finishReason="STOP"),
        [*(chunk([part], 5) for part in parts), chunk([call(3)], 20, finishReason="STOP")],
        lambda events: server_sent(events, "\r\n"),
    )


BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/"


def _converse():
    def call(n):
        return {"toolUse": {"toolUseId": f"c{n}", "name": "look", "input": {"q": n}}}

    def delta(index, **piece):
        return {"contentBlockDelta": {"contentBlockIndex": index, "delta": piece}}

    results = [
        {"toolResult": {"toolUseId": "c1", "content": [{"text": "one"}]}},
        {"toolResult": {"toolUseId": "c2", "content": [{"json": "two"}]}},
    ]
    request = {"system": [{"text": "Be brief."}], "inferenceConfig": {"maxTokens": 500}}
    request["toolConfig"] = {"tools": [{"toolSpec": {"name": "look", "inputSchema": SCHEMA}}]}
    request["messages"] = [
        {"role": "user", "content": [{"text": "Why?"}]},
        {"role": "assistant", "content": [call(1), call(2)]},
        {"role": "user", "content": results},
    ]
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm."}}}
    message = {"role": "assistant", "content": [thought, {"text": "".join(SAID)}, call(3)]}
    usage = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}
    start = {"toolUse": {"toolUseId": "c3", "name": "look"}}
    events = [
        {"messageStart": {"role": "assistant"}},
        delta(0, reasoningContent={"text": "Hm."}),
        *(delta(1, text=piece) for piece in SAID),
        {"contentBlockStart": {"contentBlockIndex": 2, "start": start}},
        *(delta(2, toolUse={"input": piece}) for piece in ARGUMENTS),
        {"messageStop": {"stopReason": "tool_use"}},
        {"metadata": {"usage": usage}},
    ]
    reply = {"output": {"message": message}, "stopReason": "tool_use", "usage": usage}
    url = f"{BEDROCK}us.amazon.nova-pro-v1%3A0/converse"
    return Exchange(url, request, reply, events, aws_frames)


def _invoked(exchange, model, **more):
    """The same bodies, as Bedrock's InvokeModel carries them."""
    request = {key: value for key, value in exchange.request.items() if key != "model"} | more
    metrics = {"inputTokenCount": 100, "outputTokenCount": 20}
    *events, last = exchange.events
    events.append(last | {"amazon-bedrock-invocationMetrics": metrics})
    return Exchange(f"{BEDROCK}{model}/invoke", request, exchange.reply, events, aws_chunks)


EXCHANGES = {
    "chat": _chat(),
    "responses": _responses(),
    "anthropic": _anthropic(),
    "gemini": _gemini(),
    "gemini array": _gemini()._replace(encode=json_array),
    "converse": _converse(),
    "invoke claude": _invoked(_anthropic(), "anthropic.claude-sonnet-4-5", anthropic_version="b"),
    "invoke nova": _invoked(_converse(), "amazon.nova-pro-v1:0"),
    "invoke openai": _invoked(_chat(), "openai.gpt-oss-120b-1:0"),
}
