"""Gemini's Interactions API, whose prompts and replies are lists of steps."""

import re
from collections.abc import Sequence
from typing import Any

from agentguard.engine.messages import Message, ModelReply
from agentguard.providers.api import Api, new_request, note_structure, read_whole
from agentguard.providers.drafts import Draft
from agentguard.providers.fields import Json, fields, items, one_or_more, pick, positive, string
from agentguard.providers.gemini import note_searches
from agentguard.providers.requests import ModelRequest, as_text
from agentguard.providers.usage import read_bill
from agentguard.providers.wire import read_call, read_content, read_message

_RUN_BY_CALLER = ("function", "computer_use")
# What generateContent calls each part of the usage.
_TOTALS = {
    "total_input_tokens": "promptTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
}
_BY_MODALITY = {
    "input_tokens_by_modality": "promptTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "tool_use_tokens_by_modality": "toolUsePromptTokensDetails",
}


class Interactions(Api):
    path = re.compile(r"/v1\w*/(.+/)?interactions$")

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        model = string(body.get("model") or body.get("agent"))
        if not model or body.keys().isdisjoint(("input", "previous_interaction_id")):
            return None
        instruction = body.get("system_instruction")
        system = [{"role": "system", "content": instruction}] if instruction else []
        sources = [*system, *one_or_more(body.get("input"))]
        provider = "google_vertexai" if "/locations/" in url else "google_genai"
        request = new_request(url, body, model, provider, sources, _read_step)
        request.max_tokens = positive(pick(body, "generation_config", "max_output_tokens"))
        request.provider_tools = "agent" in body or any(
            pick(tool, "type") not in _RUN_BY_CALLER for tool in request.tools
        )
        shape = body.get("response_format")
        forced = pick(body, "generation_config", "tool_choice") == "any"
        note_structure(request, pick(shape, "schema") or pick(shape, "properties"), forced)
        return request

    def with_output_limit(self, url: str, body: Json, tokens: int, renamed: bool = False) -> Json:
        if "agent" in body:  # It takes no settings for its model.
            return body
        config = fields(body.get("generation_config"))
        return body | {"generation_config": config | {"max_output_tokens": tokens}}

    def read_answer(self, body: Json, reply: ModelReply) -> None:
        usage = fields(body.get("usage"))
        bill = read_bill({**body, "usageMetadata": _as_metadata(usage)})
        reply.usage, reply.units = bill.usage, bill.units
        reply.cut_by_limit = body.get("status") == "incomplete"
        steps = items(body.get("steps") or body.get("outputs"))
        if steps:
            reply.message = _read_reply(steps)
        queries = [
            query
            for step in [*steps, *items(body.get("searches"))]
            if pick(step, "type") == "google_search_call"
            for query in items(pick(step, "arguments", "queries"))
        ]
        note_searches(reply, {"webSearchQueries": queries})

    def read_event(self, event: Json, draft: Draft) -> None:
        index, part = event.get("index"), fields(event.get("step") or event.get("delta"))
        match part.get("type"):
            case "function_call":
                draft.add_call(index, part.get("id"), part.get("name"))
                draft.add_arguments(index, as_text(part.get("arguments") or ""))
            case "arguments_delta":
                draft.add_arguments(index, part.get("arguments"))
            case "text" | "model_output":
                draft.add_text(_read_step(part).text)
            case "thought_summary":
                draft.add_reasoning(pick(part, "content", "text"))
            case "google_search_call":
                draft.body["searches"] = [*items(draft.body.get("searches")), part]
        if "interaction" in event:
            draft.body |= fields(event["interaction"])
            draft.finished = string(event.get("event_type")).startswith("interaction.complete")
        elif "steps" in event:
            read_whole(event, draft)


def _as_metadata(usage: Json) -> Json:
    metadata = {theirs: usage[ours] for ours, theirs in _TOTALS.items() if usage.get(ours)}
    for ours, theirs in _BY_MODALITY.items():
        metadata[theirs] = [
            {"modality": string(pick(each, "modality")).upper(), "tokenCount": pick(each, "tokens")}
            for each in items(usage.get(ours))
        ]
    return metadata


def _read_reply(steps: Sequence[Any]) -> Message:
    """A reply may repeat the steps that it was sent."""
    parts: list[Message] = []
    for step in steps:
        if pick(step, "type") in ("user_input", "function_result"):
            parts.clear()
        else:
            parts.append(_read_step(step))
    return Message(
        "assistant",
        "".join(part.text for part in parts),
        [call for part in parts for call in part.calls],
        attachments=[each for part in parts for each in part.attachments],
        reasoning="".join(part.reasoning for part in parts),
    )


def _read_step(step: Any) -> Message:
    kind = string(pick(step, "type"))
    if kind == "function_call":
        return Message("assistant", "", [read_call(step)])
    if kind == "function_result":
        result = read_content("tool", pick(step, "result"))
        result.call_id = string(pick(step, "call_id")) or None
        result.failed = bool(pick(step, "is_error"))
        return result
    if kind == "thought":
        return Message("assistant", "", reasoning=read_content("user", pick(step, "summary")).text)
    if kind == "model_output" or pick(step, "role") == "model":
        return read_content("assistant", pick(step, "content"))
    if kind.endswith(("_call", "_result")):
        return read_content("assistant", [step])
    return (
        read_content("user", pick(step, "content")) if kind == "user_input" else read_message(step)
    )
