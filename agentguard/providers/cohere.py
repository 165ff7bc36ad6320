"""Cohere's chat API, version 2, whose messages are much like OpenAI's."""

import re

from agentguard.engine.messages import ModelReply
from agentguard.providers.api import Api, new_request, note_structure, read_whole
from agentguard.providers.drafts import Draft
from agentguard.providers.fields import Json, fields, pick, positive, string
from agentguard.providers.requests import ModelRequest, as_text
from agentguard.providers.usage import is_cut_by_limit, read_usage
from agentguard.providers.wire import read_message


class CohereChat(Api):
    path = re.compile(r"/v2/chat$")

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        model, messages = string(body.get("model")), body.get("messages")
        if not model or not isinstance(messages, list):
            return None
        documents = body.get("documents")
        given = [{"role": "system", "content": as_text(documents)}] if documents else []
        request = new_request(url, body, model, "cohere", [*given, *messages], read_message)
        request.max_tokens = positive(body.get("max_tokens"))
        shape = body.get("response_format")
        forced = body.get("tool_choice") == "REQUIRED"
        note_structure(request, pick(shape, "type") != "text" and shape, forced)
        return request

    def with_output_limit(self, url: str, body: Json, tokens: int, renamed: bool = False) -> Json:
        return body | {"max_tokens": tokens}

    def least_output(self, body: Json) -> int:
        return (positive(pick(body, "thinking", "token_budget")) or 0) + 1

    def read_answer(self, body: Json, reply: ModelReply) -> None:
        counts = fields(pick(body, "usage", "billed_units") or pick(body, "usage", "tokens"))
        whole = {name: positive(count) for name, count in counts.items()}  # They may be floats.
        reply.usage = read_usage({"usage": whole})
        reply.cut_by_limit = is_cut_by_limit(body)
        if message := fields(body.get("message")):
            plan = message.get("tool_plan")
            reply.message = read_message(message | {"role": "assistant", "reasoning": plan})

    def read_event(self, event: Json, draft: Draft) -> None:
        index, added = event.get("index"), pick(event, "delta", "message")
        draft.add_text(pick(added, "content", "text"))
        draft.add_reasoning(pick(added, "content", "thinking") or pick(added, "tool_plan"))
        if call := pick(added, "tool_calls"):
            draft.add_call(index, pick(call, "id"), pick(call, "function", "name"))
            draft.add_arguments(index, pick(call, "function", "arguments"))
        if event.get("type") == "message-end":
            draft.body, draft.finished = fields(event.get("delta")), True
        elif "message" in event:
            read_whole(event, draft)
