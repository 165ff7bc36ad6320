"""Amazon Bedrock: Converse, and InvokeModel with the body of each maker's own API."""

import binascii
import re
from typing import Any
from urllib.parse import unquote

from agentguard.engine.messages import Message, ModelReply
from agentguard.engine.records import Usage
from agentguard.providers.anthropic import Messages, read_messages_request
from agentguard.providers.api import (
    NO_HEADERS,
    Api,
    Headers,
    largest_limit,
    new_request,
    note_structure,
    read_whole,
    split_results,
    split_url,
    without_breakpoints,
)
from agentguard.providers.drafts import Draft
from agentguard.providers.fields import (
    Json,
    fields,
    items,
    one_or_more,
    parse_json,
    pick,
    positive,
    string,
)
from agentguard.providers.openai_chat import Chat, read_input
from agentguard.providers.requests import ModelRequest, as_text, asks_cache
from agentguard.providers.usage import read_usage
from agentguard.providers.wire import read_message

_PROVIDER = "amazon_bedrock"
_MODEL = re.compile(r"/model/(.+)/[\w-]+$")
_NOVA_LIMIT = "max_new_tokens"  # The older name of maxTokens.


class Converse(Api):
    path = re.compile(r"/model/.+/converse(-stream)?$")

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        if not ("messages" in body or "promptVariables" in body):
            return None
        system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
        sources = [
            part
            for message in (*system, *items(body.get("messages")))
            for part in split_results(without_breakpoints(message), _is_result)
        ]
        request = new_request(url, body, _model(url), _PROVIDER, sources, _read_message)
        tools, config = items(pick(body, "toolConfig", "tools")), body.get("inferenceConfig")
        request.tools = [tool for tool in tools if not pick(tool, "cachePoint")]
        request.asks_cache |= asks_cache(tools)
        request.provider_tools = any(pick(tool, "systemTool") for tool in tools)
        request.max_tokens = largest_limit(pick(config, "maxTokens"), pick(config, _NOVA_LIMIT))
        request.service_tier = string(pick(body, "serviceTier", "type")) or None
        request.streams = _streams(url)
        forced = bool(pick(body, "toolConfig", "toolChoice", "tool"))
        note_structure(request, pick(body, "outputConfig", "textFormat"), forced)
        return request

    def with_output_limit(self, url: str, body: Json, tokens: int, renamed: bool = False) -> Json:
        config = fields(body.get("inferenceConfig"))
        name = _NOVA_LIMIT if _NOVA_LIMIT in config else "maxTokens"
        return body | {"inferenceConfig": config | {name: tokens}}

    def least_output(self, body: Json) -> int:
        return _MESSAGES.least_output(fields(body.get("additionalModelRequestFields")))

    def read_answer(self, body: Json, reply: ModelReply) -> None:
        reply.cut_by_limit = body.get("stopReason") == "max_tokens"
        reply.model = string(pick(body, "trace", "promptRouter", "invokedModelId")) or None
        if message := pick(body, "output", "message"):
            reply.message = _read_message(fields(message) | {"role": "assistant"})

    def read_event(self, event: Json, draft: Draft) -> None:
        if block := event.get("contentBlockDelta"):
            index, delta = pick(block, "contentBlockIndex"), pick(block, "delta")
            draft.add_text(pick(delta, "text"))
            draft.add_reasoning(pick(delta, "reasoningContent", "text"))
            draft.add_arguments(index, pick(delta, "toolUse", "input"))
        elif _is_callers(call := pick(event, "contentBlockStart", "start", "toolUse")):
            index = pick(event, "contentBlockStart", "contentBlockIndex")
            draft.add_call(index, pick(call, "toolUseId"), pick(call, "name"))
        elif "messageStop" in event:
            draft.body["stopReason"] = pick(event, "messageStop", "stopReason")
            draft.stopped = True
        elif "metadata" in event:
            draft.body |= fields(event["metadata"])
            draft.finished = True
        elif "output" in event:
            read_whole(event, draft)


def _model(url: str) -> str:
    return unquote(found[1]) if (found := _MODEL.search(split_url(url)[1])) else "unknown"


def _streams(url: str) -> bool:
    return split_url(url)[1].endswith("-stream")


def _is_result(block: object) -> object:
    return pick(block, "toolResult")


def _is_callers(tool_use: object) -> bool:
    return bool(tool_use) and pick(tool_use, "type") != "server_tool_use"


def _read_message(source: Any) -> Message:
    role = pick(source, "role")
    blocks = [_as_anthropic(block, role) for block in one_or_more(pick(source, "content"))]
    return read_message({"role": role or "user", "content": blocks})


def _as_anthropic(block: Any, role: object) -> object:
    """The same block in Anthropic's form, which differs only in its names."""
    if _is_callers(call := pick(block, "toolUse")):
        return fields(call) | {"type": "tool_use", "id": pick(call, "toolUseId")}
    if role != "assistant" and (result := pick(block, "toolResult")):
        return {
            "type": "tool_result",
            "tool_use_id": pick(result, "toolUseId"),
            "is_error": pick(result, "status") == "error",
            "content": [_as_content(each) for each in items(pick(result, "content"))],
        }
    if thought := pick(block, "reasoningContent"):
        return {"type": "thinking", "thinking": pick(thought, "reasoningText", "text")}
    if cited := pick(block, "citationsContent", "content"):
        return "".join(string(pick(each, "text")) for each in items(cited))
    return _as_content(block)


def _as_content(block: Any) -> object:
    for kind in ("image", "document", "video", "audio"):
        if source := pick(block, kind, "source"):
            return string(pick(source, "text")) or {"type": kind, "data": pick(source, "bytes")}
    return as_text(block["json"]) if "json" in fields(block) else block


_MESSAGES, _CONVERSE, _CHAT = Messages(), Converse(), Chat()

# For a body that holds plain text: where each maker puts its prompt, its limit and its answer.
_PROMPTS = ("prompt", "inputText", "message", "texts", "inputs", "preamble", "chat_history")
_LIMITS = {
    "meta.": ("max_gen_len",),
    "titan-": ("textGenerationConfig", "maxTokenCount"),
    "anthropic.": ("max_tokens_to_sample",),
    "": ("max_tokens",),
}
_TEXTS = ("generation", "completion", "outputText", "text")
_REASONS = ("stop_reason", "completionReason", "finish_reason")
_NOT_BY_TOKEN = re.compile(r"stability\.|luma\.|image-generator|canvas|reel|rerank")
_METRICS = "amazon-bedrock-invocationMetrics"
_COUNTS = {
    "inputTokens": ("x-amzn-bedrock-input-token-count", "inputTokenCount"),
    "outputTokens": ("x-amzn-bedrock-output-token-count", "outputTokenCount"),
    "cacheReadInputTokens": (
        "x-amzn-bedrock-cache-read-input-token-count",
        "cacheReadInputTokenCount",
    ),
    "cacheWriteInputTokens": (
        "x-amzn-bedrock-cache-write-input-token-count",
        "cacheWriteInputTokenCount",
    ),
}


class Invoke(Api):
    path = re.compile(r"/model/.+/invoke(-with-response-stream)?$")

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        model, api = _model(url), _api_of_request(url, body)
        if api is _MESSAGES:
            request = read_messages_request(url, body, model, _PROVIDER)
        else:
            request = api.read_request(url, body) if api else _read_text_request(url, body)
        if request is not None:
            request.model, request.provider, request.streams = model, _PROVIDER, _streams(url)
        return request

    def with_output_limit(self, url: str, body: Json, tokens: int, renamed: bool = False) -> Json:
        if api := _api_of_request(url, body):
            return api.with_output_limit(url, body, tokens, renamed)
        name, *inner = _limit_path(url)
        return body | {name: fields(body.get(name)) | {inner[0]: tokens} if inner else tokens}

    def least_output(self, body: Json) -> int:
        return _MESSAGES.least_output(body)

    def read_reply(
        self, body: object, headers: Headers = NO_HEADERS, *, only_bill: bool = False
    ) -> ModelReply:
        reply = super().read_reply(body, headers, only_bill=only_bill)
        reply.model = None  # Its maker's name for it, which has the maker's price and not AWS's.
        metrics = pick(body, _METRICS)
        counts = {
            name: positive(parse_json(headers.get(header, "")) or pick(metrics, metric))
            for name, (header, metric) in _COUNTS.items()
        }
        # Nova's own usage spells its cache in another way, so AWS's count is the better one.
        if reply.usage is None or "inputTokens" in fields(pick(body, "usage")):
            reply.usage = read_usage({"usage": counts}) or reply.usage
        if reply.usage and (tier := headers.get("x-amzn-bedrock-service-tier")):
            reply.usage = reply.usage._replace(service_tier=tier)
        return reply

    def read_answer(self, body: Json, reply: ModelReply) -> None:
        if api := _api_of_reply(body):
            api.read_answer(body, reply)
            return
        text, reason = _read_text(body)
        reply.message = Message("assistant", text) if text else None
        reply.cut_by_limit = reason.lower() in ("length", "max_tokens")
        if count := positive(body.get("inputTextTokenCount") if "embedding" in body else None):
            reply.usage = Usage(count)

    def read_event(self, event: Json, draft: Draft) -> None:
        try:
            inner = fields(parse_json(binascii.a2b_base64(string(pick(event, "chunk", "bytes")))))
        except ValueError:
            return
        if api := _api_of_reply(inner):
            api.read_event(inner, draft)
        else:
            text, reason = _read_text(inner)
            draft.add_text(text)
            if reason:
                draft.body["finish_reason"] = reason
        if _METRICS in inner:
            draft.body[_METRICS], draft.finished = inner[_METRICS], True


def _api_of_request(url: str, body: Json) -> Api | None:
    if "messages" not in body:
        return None
    if "anthropic_version" in body:
        return _MESSAGES
    is_nova = "nova" in _model(url) or "inferenceConfig" in body or "schemaVersion" in body
    return _CONVERSE if is_nova else _CHAT


def _api_of_reply(body: Json) -> Api | None:
    """Of a whole reply, of one event, or of what a stream's events have added up to."""
    if "choices" in body:
        return _CHAT
    if "type" in body or ("stop_reason" in body and "usage" in body):
        return _MESSAGES
    marks = ("stopReason", "contentBlockDelta", "contentBlockStart", "messageStop", "metadata")
    return _CONVERSE if any(mark in body for mark in marks) else None


def _limit_path(url: str) -> tuple[str, ...]:
    return next(path for maker, path in _LIMITS.items() if maker in _model(url))


def _read_text_request(url: str, body: Json) -> ModelRequest | None:
    model = _model(url)
    sources = [each for key in _PROMPTS for each in one_or_more(body.get(key))]
    if not sources or _NOT_BY_TOKEN.search(model):
        return None
    request = new_request(url, body, model, _PROVIDER, sources, read_input)
    request.max_tokens = positive(pick(body, *_limit_path(url)))
    request.kind = "embedding" if "embed" in model else "model"
    return request


def _read_text(body: Json) -> tuple[str, str]:
    """The text of a plain reply or of one of its chunks, and why it ended."""
    listed = items(body.get("results") or body.get("outputs") or body.get("generations"))
    first = fields(listed[0]) if listed else body
    text, reason = ("".join(string(first.get(key)) for key in keys) for keys in (_TEXTS, _REASONS))
    return text, reason
