"""OpenAI's Responses API, on Azure and on compatible servers too."""

import re
from collections import Counter
from collections.abc import Sequence

from agentguard.engine.messages import Message, ModelReply
from agentguard.providers.api import Api, new_request, note_structure, read_whole
from agentguard.providers.drafts import Draft
from agentguard.providers.fields import Json, fields, items, one_or_more, pick, positive, string
from agentguard.providers.openai_chat import model_and_provider
from agentguard.providers.requests import ModelRequest
from agentguard.providers.wire import read_message

_RUN_BY_CALLER = re.compile(r"function|custom|namespace|computer.*|local_shell|apply_patch")
# The tools that have a fee, with the unit of each.
_FEES = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_sessions",
    "image_generation_call": "generated_images",
}
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Api):
    path = re.compile(r"/responses(/compact)?$")

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        has_input = "input" in body or "previous_response_id" in body or "conversation" in body
        if not (pick(body, "prompt", "id") or (has_input and "model" in body)):
            return None
        instructions = body.get("instructions")
        system = [{"role": "system", "content": instructions}] if instructions else []
        sources = [*system, *one_or_more(body.get("input"))]
        request = new_request(url, body, *model_and_provider(url, body), sources, read_message)
        request.max_tokens = positive(body.get("max_output_tokens"))
        request.provider_tools = bool(
            body.get("conversation") or body.get("background")
        ) or not all(_RUN_BY_CALLER.fullmatch(string(pick(tool, "type"))) for tool in request.tools)
        shape = pick(body, "text", "format")
        forced = pick(body, "tool_choice", "type") == "function"
        note_structure(request, pick(shape, "type") != "text" and shape, forced)
        return request

    def with_output_limit(self, url: str, body: Json, tokens: int, renamed: bool = False) -> Json:
        return body | {"max_output_tokens": tokens}

    def takes_limit(self, url: str) -> bool:
        return "/responses/compact" not in url

    def least_output(self, body: Json) -> int:
        return 16

    def read_answer(self, body: Json, reply: ModelReply) -> None:
        reply.cut_by_limit = pick(body, "incomplete_details", "reason") == "max_output_tokens"
        if output := items(body.get("output")):
            parts = [read_message(item) for item in output]
            reply.message = Message(
                "assistant",
                "".join(part.text for part in parts),
                [call for part in parts for call in part.calls],
                reasoning="\n".join(part.reasoning for part in parts if part.reasoning),
            )
            note_fees(reply, output)

    def read_event(self, event: Json, draft: Draft) -> None:
        kind, index = string(event.get("type")), event.get("output_index")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            draft.add_text(event.get("delta"))
        elif kind.endswith(".delta") and "audio.delta" not in kind:  # Arguments, or reasoning.
            draft.add_arguments(index, event.get("delta"))
        elif kind == "response.output_item.added" and pick(event, "item", "call_id"):
            draft.add_call(index, pick(event, "item", "call_id"), pick(event, "item", "name"))
        elif "response" in event:
            draft.body, draft.finished = fields(event["response"]), kind in _ENDS
        elif "output" in event:
            read_whole(event, draft)


def note_fees(reply: ModelReply, output: Sequence[object]) -> None:
    """Count the uses of each tool that has a fee. LangChain's blocks have the same types."""
    counts = Counter(
        unit
        for item in output
        if (unit := _FEES.get(string(pick(item, "type"))))
        and pick(item, "action", "type") not in ("open_page", "find", "find_in_page")
    )
    if counts["code_sessions"]:
        counts["code_sessions"] = 1  # They share a container.
    reply.units = {**reply.units, **counts}
