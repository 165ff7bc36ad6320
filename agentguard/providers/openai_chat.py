"""OpenAI's chat and legacy completions, on Azure and on compatible servers too."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from agentguard.engine.messages import Message, ModelReply
from agentguard.providers.api import (
    NO_HEADERS,
    Api,
    Headers,
    largest_limit,
    new_request,
    note_structure,
    read_whole,
    split_url,
    without_breakpoints,
)
from agentguard.providers.drafts import Draft
from agentguard.providers.fields import Json, fields, items, one_or_more, pick, positive, string
from agentguard.providers.requests import ModelRequest, as_text
from agentguard.providers.wire import read_content, read_message

_OLD_LIMIT, _NEW_LIMIT = "max_tokens", "max_completion_tokens"
_REJECTS_OLD_LIMIT = re.compile(r"(^|/)(o\d|gpt-([5-9]|\d\d(?!-turbo)))")
_KNOWS_NEW_LIMIT = re.compile(
    r"//([\w-]+\.)?api\.openai\.com/|\.azure\.com/openai/v1/|api-version=20(2[5-9]|3)"
)
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")
_COMPLETION_DEFAULT = 16
_ABOUT = ("model", "service_tier", "system_fingerprint")


def model_and_provider(url: str, body: Json) -> tuple[str, str]:
    """On Azure, the body need not name a model: the path names a deployment."""
    address, path = split_url(url)
    deployment = _DEPLOYMENT.search(path)
    # A local server needs no name, as it has one model.
    model = string(body.get("model")) or (unquote(deployment[1]) if deployment else "unknown")
    return model, "azure" if deployment or ".azure.com" in address else "openai"


def read_inputs(given: object) -> Sequence[Any]:
    """The texts of a field that holds a string or a list of tokens, or a list of either."""
    inputs = one_or_more(given)
    return [inputs] if inputs and isinstance(inputs[0], int) else inputs


def read_input(source: object) -> Message:
    if isinstance(source, list):  # Tokens. The stand-in counts as that many, in any vocabulary.
        return Message("user", " a" * len(source))
    return read_content("user", source)


class Chat(Api):
    path = re.compile(r"/chat/completions$")
    answer_has_fees = False

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        if not isinstance(messages := body.get("messages"), list):
            return None
        sources = [without_breakpoints(message) for message in messages]
        request = new_request(url, body, *model_and_provider(url, body), sources, read_message)
        request.max_tokens = largest_limit(body.get(_OLD_LIMIT), body.get(_NEW_LIMIT))
        request.choices = positive(body.get("n")) or 1
        request.provider_tools = (
            "web_search_options" in body
            or bool(body.get("plugins") or body.get("search_parameters"))
            or request.model.endswith(":online")
            or any(pick(tool, "type") not in ("function", "custom") for tool in request.tools)
        )
        request.tools = request.tools or items(body.get("functions"))
        shape = body.get("response_format")
        forced = pick(body, "tool_choice", "function") or pick(body, "function_call", "name")
        note_structure(request, pick(shape, "type") != "text" and shape, bool(forced))
        return request

    def with_output_limit(self, url: str, body: Json, tokens: int, renamed: bool = False) -> Json:
        names = [name for name in (_OLD_LIMIT, _NEW_LIMIT) if positive(body.get(name))]
        if not names:
            # A compatible server may ignore the newer name in silence, so the older is the default.
            model = string(body.get("model")).lower()
            is_new = _KNOWS_NEW_LIMIT.search(url) or _REJECTS_OLD_LIMIT.search(model)
            names = [_NEW_LIMIT if bool(is_new) != renamed else _OLD_LIMIT]
        rest = {key: value for key, value in body.items() if key not in (_OLD_LIMIT, _NEW_LIMIT)}
        return rest | dict.fromkeys(names, tokens)

    def least_output(self, body: Json) -> int:
        # Gateways pass a thinking budget on to Claude, and a small limit on to the Responses API.
        budgets = pick(body, "thinking", "budget_tokens"), pick(body, "reasoning", "max_tokens")
        return max(16, (largest_limit(*budgets) or 0) + 1)

    def read_reply(
        self, body: object, headers: Headers = NO_HEADERS, *, only_bill: bool = False
    ) -> ModelReply:
        reply = super().read_reply(body, headers, only_bill=only_bill)
        if reply.model and "-search-" in reply.model:  # Its usage leaves out the search.
            reply.units = {"web_searches": 1, **reply.units}
        return reply

    def read_answer(self, body: Json, reply: ModelReply) -> None:
        choices = items(body.get("choices"))
        reply.cut_by_limit = any(pick(choice, "finish_reason") == "length" for choice in choices)
        first = fields(choices[0]) if choices else {}
        if message := first.get("message"):
            reply.message = read_message(fields(message) | {"role": "assistant"})
        elif "text" in first:
            reply.message = Message("assistant", string(first["text"]))

    def read_event(self, event: Json, draft: Draft) -> None:
        choices = items(event.get("choices"))
        if choices and pick(choices[0], "message") and not pick(choices[0], "delta"):
            read_whole(event, draft)
            return
        for key in _ABOUT:
            if value := event.get(key):
                draft.body[key] = value
        if usage := event.get("usage") or pick(event, "x_groq", "usage"):
            draft.add_usage(usage)
        for choice in map(fields, choices):
            _read_choice(choice, draft)


def _read_choice(choice: Json, draft: Draft) -> None:
    delta = fields(choice.get("delta"))
    text = delta.get("content") or delta.get("refusal") or choice.get("text")
    reasoning = delta.get("reasoning_content") or delta.get("reasoning")
    if isinstance(text, list):  # Mistral's thinking models stream blocks.
        blocks = read_content("assistant", text)
        text, reasoning = blocks.text, blocks.reasoning
    calls = items(delta.get("tool_calls")) or one_or_more(delta.get("function_call"))
    is_first = not choice.get("index")
    (draft.add_reasoning if is_first else draft.add_unkept)(reasoning)
    (draft.add_text if is_first else draft.add_unkept)(text)
    for call in map(fields, calls):
        inner = fields(call.get("function") or call.get("custom") or call)
        arguments = as_text(inner.get("arguments") or inner.get("input") or "")
        if is_first:
            draft.add_call(call.get("index"), call.get("id"), inner.get("name"))
            draft.add_arguments(call.get("index"), arguments)
        else:
            draft.add_unkept(arguments)
    draft.add_usage(choice.get("usage"))  # Moonshot's place for it.
    if reason := choice.get("finish_reason"):
        draft.stopped = True
        if reason == "length":
            draft.body["choices"] = [{"finish_reason": reason}]


class Completions(Chat):
    path = re.compile(r"(?<!/chat)/completions$")

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        if not (prompts := read_inputs(body.get("prompt"))):
            return None
        sources = [*prompts, *filter(None, [string(body.get("suffix"))])]
        request = new_request(url, body, *model_and_provider(url, body), sources, read_input)
        request.max_tokens = positive(body.get(_OLD_LIMIT))
        if _OLD_LIMIT not in body and "/fim/" not in url:  # Mistral's has no such default.
            request.max_tokens = _COMPLETION_DEFAULT
        request.choices = len(prompts) * (largest_limit(body.get("n"), body.get("best_of")) or 1)
        return request

    def with_output_limit(self, url: str, body: Json, tokens: int, renamed: bool = False) -> Json:
        return body | {_OLD_LIMIT: tokens}

    def least_output(self, body: Json) -> int:
        return 1
