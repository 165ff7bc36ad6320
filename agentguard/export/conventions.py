"""Our spans in the words of OpenTelemetry's conventions for generative AI."""

from typing import Any

import orjson

from agentguard.engine.messages import Message, PromptChange
from agentguard.engine.money import NANOS_PER_DOLLAR
from agentguard.engine.records import Kind, RunRecord, SpanRecord
from agentguard.payloads.transcript import RunText
from agentguard.privacy.labels import Pseudonyms

Attributes = dict[str, Any]

_OPERATIONS: dict[Kind, tuple[str, str]] = {
    "agent": ("invoke_agent", "gen_ai.agent.name"),
    "model": ("chat", "gen_ai.request.model"),
    "embedding": ("embeddings", "gen_ai.request.model"),
    "tool": ("execute_tool", "gen_ai.tool.name"),
    "retrieval": ("retrieval", "gen_ai.data_source.id"),
}

# Where the frameworks' names for a provider are not the conventions'.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_openai": "azure.ai.openai",
    "azure_inference": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "bedrock_converse": "aws.bedrock",
    "amazon_bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "vertex": "gcp.vertex_ai",
    "ibm": "ibm.watsonx.ai",
    "mistral": "mistral_ai",
    "mistralai": "mistral_ai",
    "xai": "x_ai",
}

_TEXT_KEYS: dict[Kind, tuple[str, str]] = {
    "tool": ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
    "retrieval": ("gen_ai.retrieval.query.text", "gen_ai.retrieval.documents"),
}
_OTHER_TEXT_KEYS = ("agentguard.input", "agentguard.output")


def span_name(span: SpanRecord, names: Pseudonyms) -> str:
    name = names.name(span.name)
    return f"{_OPERATIONS[span.kind][0]} {name}" if span.kind in _OPERATIONS else name


def operation(span: SpanRecord, names: Pseudonyms) -> Attributes:
    """What was done. These have few values, so metrics carry them too."""
    attributes: Attributes = {}
    if span.kind in _OPERATIONS:
        name, subject = _OPERATIONS[span.kind]
        attributes = {"gen_ai.operation.name": name, subject: names.name(span.name)}
    if span.provider:
        provider = _PROVIDERS.get(span.provider) or names.name(span.provider)
        attributes["gen_ai.provider.name"] = provider
    if span.outcome in ("error", "tripped"):
        unnamed = "CircuitBreakerException" if span.outcome == "tripped" else "_OTHER"
        attributes["error.type"] = names.name(span.error_type or unnamed)
    return attributes


def of_run(run: RunRecord, names: Pseudonyms) -> Attributes:
    labels = {f"agentguard.label.{key}": value for key, value in names.labels(run.labels).items()}
    return {"agentguard.run.id": run.id, **labels}


def of_span(span: SpanRecord, names: Pseudonyms) -> Attributes:
    attributes = operation(span, names)
    attributes["gen_ai.agent.name"] = names.name(span.agent)
    if span.step is not None:
        attributes["agentguard.step"] = span.step
    if span.outcome != "ok":
        attributes["agentguard.outcome"] = span.outcome
    if span.kind in ("model", "embedding") or span.nanos:
        attributes["gen_ai.usage.cost"] = span.nanos / NANOS_PER_DOLLAR
    if span.kind in ("model", "embedding"):
        attributes |= _usage(span)
    return attributes


def _usage(span: SpanRecord) -> Attributes:
    usage = span.usage
    optional = {
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        # The conventions renamed this one, and receivers read either.
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "agentguard.cost.estimated": span.estimated,
        "agentguard.cost.assumed": span.assumed,
    }
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        **{key: value for key, value in optional.items() if value},
    }


def of_text(span: SpanRecord, text: RunText) -> Attributes:
    """A prompt is sent as what it added: whole, a run's prompts grow with its length squared."""
    attributes: Attributes = {}
    given, produced = text.value(span.id, "input"), text.value(span.id, "output")
    keys = _TEXT_KEYS.get(span.kind, _OTHER_TEXT_KEYS)
    if isinstance(given, PromptChange):
        attributes["gen_ai.input.messages"] = _json([_message(each) for each in given.added])
        attributes["agentguard.input.earlier_messages"] = given.earlier
        if given.tools:
            attributes["gen_ai.tool.definitions"] = _json(given.tools)
    elif given is not None:
        attributes[keys[0]] = _json(given)
    if isinstance(produced, Message):
        finish = {"finish_reason": "tool_call" if produced.calls else "stop"}
        attributes["gen_ai.output.messages"] = _json([_message(produced) | finish])
    elif produced is not None:
        attributes[keys[1]] = _json(produced)
    return attributes


def _message(message: Message) -> dict[str, Any]:
    parts: list[dict[str, object]] = []
    if message.reasoning:
        parts += [{"type": "reasoning", "content": message.reasoning}]
    if message.role == "tool":
        parts += [{"type": "tool_call_response", "id": message.call_id, "response": message.text}]
    elif message.text:
        parts += [{"type": "text", "content": message.text}]
    for call in message.calls:
        parts += [{"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.args}]
    return {"role": message.role, "parts": parts}


def _json(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
