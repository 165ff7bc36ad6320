"""Google's Gemini API and its form on Vertex AI."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from agentguard.engine.hashing import digest
from agentguard.engine.messages import Attachment, Message, ModelReply, Role, ToolCall
from agentguard.engine.records import Usage
from agentguard.providers.api import Api, new_request, note_structure, split_url
from agentguard.providers.drafts import Draft
from agentguard.providers.fields import (
    Json,
    fields,
    items,
    one_or_more,
    pick,
    pick_camel,
    positive,
    snake_case,
    string,
)
from agentguard.providers.requests import ModelRequest, as_text

_MODEL = re.compile(r"/([^/]+):\w+$")
_FUNCTIONS = ("functionDeclarations", "function_declarations")
_RUN_BY_CALLER = {*_FUNCTIONS, "computerUse", "computer_use"}
_BILLED_BY_PROMPT = re.compile(r"gemini-[12]\.")  # Later models bill each query of a search.


class _Turn(NamedTuple):
    role: Role
    parts: Sequence[Any]
    calls_before: int = 0
    """The calls of the same reply in earlier turns: a chat keeps a turn for each streamed chunk."""


class _Result(NamedTuple):
    response: Any
    call: Any
    position: int


class GenerateContent(Api):
    path = re.compile(r":(generateContent|streamGenerateContent)$")

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        if not body.get("contents"):
            return None
        system = _parts(pick_camel(body, "systemInstruction"))
        sources = [*([_Turn("system", system)] if system else []), *_sources(body["contents"])]
        request = _new_request(url, body, sources)
        config = pick_camel(body, "generationConfig")
        request.streams = ":streamGenerateContent" in url
        request.max_tokens = positive(pick_camel(config, "maxOutputTokens"))
        request.choices = positive(pick_camel(config, "candidateCount")) or 1
        request.service_tier = string(pick_camel(body, "serviceTier")).lower() or None
        tools = one_or_more(body.get("tools"))
        request.provider_tools = any(fields(tool).keys() - _RUN_BY_CALLER for tool in tools)
        request.tools = flatten_tools(tools)
        shape = pick_camel(config, "responseJsonSchema") or pick_camel(config, "responseSchema")
        is_json = pick_camel(config, "responseMimeType") == "application/json"
        forced = pick_camel(body, "toolConfig", "functionCallingConfig", "mode") == "ANY"
        note_structure(request, shape or (is_json and {"type": "object"}), forced)
        return request

    def with_output_limit(self, url: str, body: Json, tokens: int, renamed: bool = False) -> Json:
        name = _spelling(body, "generationConfig")
        config = fields(body.get(name))
        return body | {name: config | {_spelling(config, "maxOutputTokens"): tokens}}

    def least_output(self, body: Json) -> int:
        budget = pick_camel(body, "generationConfig", "thinkingConfig", "thinkingBudget")
        return (positive(budget) or 0) + 1

    def read_answer(self, body: Json, reply: ModelReply) -> None:
        candidates = items(body.get("candidates"))
        reply.cut_by_limit = any(pick_camel(c, "finishReason") == "MAX_TOKENS" for c in candidates)
        if candidates and (parts := _parts(pick(candidates[0], "content"))):
            reply.message = _read_source(_Turn("assistant", parts))
        for candidate in candidates:
            note_searches(reply, pick_camel(candidate, "groundingMetadata"))

    def read_event(self, event: Json, draft: Draft) -> None:
        draft.add_usage(event.get("usageMetadata"), "usageMetadata")
        if model := event.get("modelVersion"):
            draft.body["modelVersion"] = model
        draft.stopped |= bool(pick(event, "promptFeedback", "blockReason"))
        for candidate in map(fields, items(event.get("candidates"))):
            piece = _read_source(_Turn("assistant", _parts(candidate.get("content")), draft.calls))
            if candidate.get("index"):
                draft.add_unkept(piece.reasoning + piece.text)
            else:
                _add_piece(piece, draft)
            ending = {
                k: v for k in ("finishReason", "groundingMetadata") if (v := candidate.get(k))
            }
            if ending:
                draft.stopped |= "finishReason" in ending
                draft.body.setdefault("candidates", []).append(ending)


def _add_piece(piece: Message, draft: Draft) -> None:
    draft.add_reasoning(piece.reasoning)
    draft.add_text(piece.text)
    draft.attachments += piece.attachments
    for call in piece.calls:
        draft.add_call(None, call.id, call.name)
        draft.add_arguments(None, as_text(call.args))


class EmbedContent(Api):
    path = re.compile(r":(embedContent|batchEmbedContents)$|embedding[^/]*:predict$")

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        each = items(body.get("requests") or body.get("instances")) or [body]
        sources = [_Turn("user", parts) for one in each if (parts := _parts(pick(one, "content")))]
        if not sources:
            return None
        request = _new_request(url, body, sources)
        request.kind = "embedding"
        return request

    def read_answer(self, body: Json, reply: ModelReply) -> None:
        counts = [pick(each, "embeddings", "statistics") for each in items(body.get("predictions"))]
        if total := sum(positive(pick(each, "token_count")) or 0 for each in counts):
            reply.usage = Usage(total)


def flatten_tools(tools: Sequence[Any]) -> list[object]:
    """A dict for each function, where Gemini groups them and its SDK makes them objects."""
    flat = [each for tool in tools for each in items(pick_camel(tool, _FUNCTIONS[0])) or [tool]]
    return [
        each.model_dump(mode="json", exclude_none=True) if hasattr(each, "model_dump") else each
        for each in flat
    ]


def note_searches(reply: ModelReply, grounding: object) -> None:
    if queries := len(set(map(string, items(pick_camel(grounding, "webSearchQueries")))) - {""}):
        searches = 1 if _BILLED_BY_PROMPT.search(reply.model or "") else queries
        reply.units = {**reply.units, "web_searches": searches}


def _new_request(url: str, body: Json, sources: Sequence[Any]) -> ModelRequest:
    path = split_url(url)[1]
    model = unquote(found[1]) if (found := _MODEL.search(path)) else "unknown"
    provider = "google_vertexai" if "/publishers/" in path else "google_genai"
    return new_request(url, body, model, provider, sources, _read_source)


def _spelling(holder: Json, name: str) -> str:
    return snake_case(name) if snake_case(name) in holder else name


def _parts(content: object) -> Sequence[Any]:
    return [{"text": content}] if isinstance(content, str) else one_or_more(pick(content, "parts"))


def _sources(contents: object) -> Iterator[_Turn | _Result]:
    """Each turn, with each function's response apart and beside the call that it answers."""
    waiting: dict[str, list[tuple[Any, int]]] = {}
    calls = 0
    for content in one_or_more(contents):
        parts = _parts(content)
        if pick(content, "role") == "model":
            yield _Turn("assistant", parts, calls)
            waiting = waiting if calls else {}
            for call in filter(None, (pick_camel(part, "functionCall") for part in parts)):
                waiting.setdefault(string(pick(call, "name")), []).append((call, calls))
                calls += 1
            continue
        calls, rest = 0, []
        for part in parts:
            if response := pick_camel(part, "functionResponse"):
                asked = waiting.get(string(pick(response, "name")))
                yield _Result(response, *(_take_call(asked, response) if asked else (None, 0)))
            else:
                rest.append(part)
        if rest:
            yield _Turn("user", rest)


def _take_call(asked: list[tuple[Any, int]], response: object) -> tuple[Any, int]:
    """The call with the response's id. Those with no id are answered in order."""
    wanted = pick(response, "id")
    found = (at for at, (call, _) in enumerate(asked) if pick(call, "id") == wanted)
    return asked.pop(next(found, 0))


def _read_call(call: object, position: int) -> ToolCall:
    """Its id is ours. Gemini often gives none, and clients then add their own to the history."""
    name, args = string(pick(call, "name")), pick(call, "args") or {}
    return ToolCall(f"call_{position}_{digest(args, name).hex()[:16]}", name, args)


def _read_source(source: _Turn | _Result) -> Message:
    if isinstance(source, _Result):
        value = pick(source.response, "response")
        message = _read_source(_Turn("tool", items(pick(source.response, "parts"))))
        message.text, message.failed = as_text(value), fields(value).keys() == {"error"}
        message.call_id = _read_call(source.call, source.position).id if source.call else None
        return message
    texts: list[str] = []
    reasoning: list[str] = []
    attachments: list[Attachment] = []
    calls: list[ToolCall] = []
    for part in source.parts:
        if call := pick_camel(part, "functionCall"):
            calls.append(_read_call(call, source.calls_before + len(calls)))
        elif media := pick_camel(part, "inlineData") or pick_camel(part, "fileData"):
            attachments.append(_attachment(media, pick_camel(part, "videoMetadata", "fps")))
        elif text := string(pick(part, "text")):
            (reasoning if pick(part, "thought") else texts).append(text)
        elif work := pick_camel(part, "executableCode") or pick_camel(part, "codeExecutionResult"):
            reasoning.append(as_text(work))
    said, thought = "".join(texts), "".join(reasoning)
    return Message(source.role, said, calls, attachments=attachments, reasoning=thought)


def _attachment(media: object, fps: Any) -> Attachment:
    kind = string(pick_camel(media, "mimeType")).partition("/")[0]
    data = pick(media, "data") or pick_camel(media, "fileUri")
    data = data if isinstance(data, bytes) else string(data)
    if kind in ("image", "audio"):
        return Attachment("image" if kind == "image" else "audio", data)
    is_given = isinstance(fps, int | float) and 0 < fps < 1000
    return Attachment("file", data, None, fps if is_given else 1)
