"""The providers' wire formats, for the scripted server: a whole reply, or a stream's events."""

import hashlib
import json
import re


class Word(str):
    """An event that carries one word of the text."""


def words(text):
    return re.findall(r"\s*\S+\s*|\s+", text)


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _data(document):
    return f"data: {json.dumps(document)}\n\n"


def _event(kind, **fields):
    return f"event: {kind}\n{_data({'type': kind, **fields})}"


def _chat_head(request, reply, kind):
    head = {"id": f"chatcmpl-{request.index}", "object": kind, "created": 1, "model": reply.model}
    return head | ({"service_tier": reply.service_tier} if reply.service_tier else {})


def _chat_usage(usage):
    return usage and {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }


def _finish_reason(reply):
    return "length" if reply.cut else "tool_calls" if reply.calls else "stop"


def _chat_call(call, arguments):
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def chat(request, reply):
    message = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
    if reply.calls:
        message["tool_calls"] = [_chat_call(call, call.arguments) for call in reply.calls]
    choice = {"message": message, "finish_reason": _finish_reason(reply)}
    choices = [{"index": index, **choice} for index in range(request.body.get("n") or 1)]
    head = _chat_head(request, reply, "chat.completion")
    return {**head, "choices": choices, "usage": _chat_usage(reply.usage)}


def chat_events(request, reply):
    head = _chat_head(request, reply, "chat.completion.chunk")

    def chunk(index, finish=None, **delta):
        choice = {"index": index, "delta": delta, "finish_reason": finish}
        return _data({**head, "choices": [choice]})

    for index in range(request.body.get("n") or 1):
        yield chunk(index, role="assistant", content=None if reply.calls else "")
        for word in words(reply.text):
            yield Word(chunk(index, content=word))
        for place, call in enumerate(reply.calls):
            yield chunk(index, tool_calls=[{"index": place, **_chat_call(call, "")}])
            for half in _halves(call.arguments):
                yield chunk(index, tool_calls=[{"index": place, "function": {"arguments": half}}])
        yield chunk(index, _finish_reason(reply))
    if reply.usage and (request.body.get("stream_options") or {}).get("include_usage"):
        yield _data({**head, "choices": [], "usage": _chat_usage(reply.usage)})
    yield "data: [DONE]\n\n"


def response(request, reply):
    output = []
    if reply.text or not reply.calls:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        message = {"type": "message", "id": f"msg_{request.index}", "role": "assistant"}
        output.append({**message, "status": "completed", "content": [part]})
    for call in reply.calls:
        item = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id}
        output.append(item | {"name": call.name, "arguments": call.arguments})
    usage = reply.usage and {
        "input_tokens": reply.usage.input,
        "output_tokens": reply.usage.output,
        "total_tokens": reply.usage.input + reply.usage.output,
        "input_tokens_details": {"cached_tokens": reply.usage.cached},
        "output_tokens_details": {"reasoning_tokens": reply.usage.reasoning},
    }
    return {
        "id": f"resp_{request.index}",
        "object": "response",
        "created_at": 1,
        "model": reply.model,
        "status": "incomplete" if reply.cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.cut else None,
        "service_tier": reply.service_tier,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": output,
        "usage": usage,
    }


def response_events(request, reply):
    whole = response(request, reply)
    begun = {**whole, "status": "in_progress", "output": [], "usage": None}
    yield _event("response.created", response=begun)
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            yield _event("response.output_item.added", item={**item, "content": []}, **at)
            at["content_index"] = 0
            part = item["content"][0]
            yield _event("response.content_part.added", part={**part, "text": ""}, **at)
            for word in words(reply.text):
                yield Word(_event("response.output_text.delta", delta=word, **at))
            yield _event("response.output_text.done", text=reply.text, **at)
            yield _event("response.content_part.done", part=part, **at)
        else:
            yield _event("response.output_item.added", item={**item, "arguments": ""}, **at)
            for half in _halves(item["arguments"]):
                yield _event("response.function_call_arguments.delta", delta=half, **at)
            yield _event("response.function_call_arguments.done", arguments=item["arguments"], **at)
        yield _event("response.output_item.done", item=item, **at)
    yield _event("response.completed", response=whole)


def _anthropic_usage(usage):
    if usage is None:  # The field is required.
        return {"input_tokens": 0, "output_tokens": 0}
    return {
        "input_tokens": usage.input - usage.cached - usage.cache_write,
        "output_tokens": usage.output,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write - usage.cache_write_1h,
            "ephemeral_1h_input_tokens": usage.cache_write_1h,
        },
    }


def message(request, reply):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.args}
        for call in reply.calls
    ]
    return {
        "id": f"msg_{request.index}",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": "max_tokens" if reply.cut else "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": _anthropic_usage(reply.usage),
    }


def message_events(request, reply):
    whole = message(request, reply)
    begun = {"content": [], "stop_reason": None, "usage": {**whole["usage"], "output_tokens": 0}}
    yield _event("message_start", message=whole | begun)
    calls = iter(reply.calls)
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            yield _event("content_block_start", index=index, content_block={**block, "text": ""})
            for word in words(reply.text):
                delta = {"type": "text_delta", "text": word}
                yield Word(_event("content_block_delta", index=index, delta=delta))
        else:
            yield _event("content_block_start", index=index, content_block={**block, "input": {}})
            for half in _halves(next(calls).arguments):
                delta = {"type": "input_json_delta", "partial_json": half}
                yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=delta, usage=whole["usage"])
    yield _event("message_stop")


def inputs(request):
    """The texts, or lists of token ids, that an embeddings request holds."""
    given = request.body["input"]
    return [given] if isinstance(given, str) or isinstance(given[0], int) else given


def embeddings(request):
    def vector(text):
        return [byte / 255 for byte in hashlib.sha256(str(text).encode()).digest()[:8]]

    data = [
        {"object": "embedding", "index": index, "embedding": vector(text)}
        for index, text in enumerate(inputs(request))
    ]
    usage = {"prompt_tokens": request.usage.input, "total_tokens": request.usage.input}
    return {"object": "list", "model": request.model, "data": data, "usage": usage}


FORMATS = {
    "completions": (chat, chat_events),
    "responses": (response, response_events),
    "messages": (message, message_events),
}
