"""Anthropic's Messages API, on Vertex AI too. Bedrock carries the same bodies."""

import re
from urllib.parse import unquote

from agentguard.engine.messages import ModelReply
from agentguard.providers.api import (
    Api,
    new_request,
    note_structure,
    read_whole,
    split_results,
    split_url,
    without_breakpoints,
)
from agentguard.providers.drafts import Draft
from agentguard.providers.fields import Json, fields, pick, positive, string
from agentguard.providers.requests import ModelRequest, as_text
from agentguard.providers.wire import read_message

_ON_VERTEX = r"/publishers/anthropic/models/(?!count-tokens)([^/]+):(?:stream)?[rR]awPredict$"
_RUN_BY_CALLER = re.compile(r"|custom|(bash|text_editor|computer|memory)_.*")


class Messages(Api):
    path = re.compile(rf"/v1/messages$|{_ON_VERTEX}")
    answer_has_fees = False

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        if (found := self.path.search(split_url(url)[1])) and found[1]:
            return read_messages_request(url, body, unquote(found[1]), "google_vertexai")
        model = string(body.get("model"))
        return read_messages_request(url, body, model, "anthropic") if model else None

    def with_output_limit(self, url: str, body: Json, tokens: int, renamed: bool = False) -> Json:
        return body | {"max_tokens": tokens}

    def least_output(self, body: Json) -> int:
        return (positive(pick(body, "thinking", "budget_tokens")) or 0) + 1

    def read_answer(self, body: Json, reply: ModelReply) -> None:
        reply.cut_by_limit = body.get("stop_reason") == "max_tokens"
        if "content" in body:
            reply.message = read_message({"role": "assistant", "content": body["content"]})

    def read_event(self, event: Json, draft: Draft) -> None:
        index, delta = event.get("index"), fields(event.get("delta"))
        match event.get("type"):
            case "content_block_delta":
                draft.add_text(delta.get("text"))
                draft.add_reasoning(delta.get("thinking") or delta.get("content"))
                draft.add_arguments(index, delta.get("partial_json"))
            case "content_block_start":
                _begin_block(index, fields(event.get("content_block")), draft)
            case "message_start":
                draft.body["model"] = pick(event, "message", "model")
                draft.add_usage(pick(event, "message", "usage"))
            case "message_delta":
                draft.body["stop_reason"], draft.stopped = delta.get("stop_reason"), True
                draft.add_usage(event.get("usage"))
            case "message_stop":
                draft.finished = True
            case "message":
                read_whole(event, draft)


def _begin_block(index: object, block: Json, draft: Draft) -> None:
    if block.get("type") == "tool_use":
        draft.add_call(index, block.get("id"), block.get("name"))
        draft.add_arguments(index, as_text(block.get("input") or ""))
    draft.add_text(block.get("text"))


def read_messages_request(url: str, body: Json, model: str, provider: str) -> ModelRequest | None:
    if not isinstance(messages := body.get("messages"), list):
        return None
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    sources = [
        part
        for message in (*system, *messages)
        for part in split_results(without_breakpoints(message), _is_result)
    ]
    request = new_request(url, body, model, provider, sources, read_message)
    request.max_tokens = positive(body.get("max_tokens"))
    request.service_tier = "fast" if body.get("speed") == "fast" else None
    request.provider_tools = bool(body.get("mcp_servers")) or not all(
        _RUN_BY_CALLER.fullmatch(string(pick(tool, "type"))) for tool in request.tools
    )
    shape = pick(body, "output_config", "format") or body.get("output_format")
    note_structure(request, shape, pick(body, "tool_choice", "type") == "tool")
    return request


def _is_result(block: object) -> bool:
    return string(pick(block, "type")) == "tool_result"
