"""What a provider's response says of its own bill: tokens, searches, the tier and the cost."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from itertools import repeat
from typing import TYPE_CHECKING, Any

from agentguard.engine.messages import ModelReply
from agentguard.engine.money import MAX_DOLLARS
from agentguard.engine.records import Usage
from agentguard.providers.fields import (
    Json,
    camel_case,
    fields,
    items,
    pick,
    pick_camel,
    positive,
    string,
)

if TYPE_CHECKING:
    from genai_prices.types import UsageExtractor

Counts = dict[str, int]
"""Under the names of genai-prices' units."""

# A field that tells a format apart, then the provider and flavour of its extractor in genai-prices.
_FORMATS = (
    ("promptTokenCount", "google", "default"),
    ("inputTokens", "aws", "default"),
    ("num_search_queries", "perplexity", "default"),
    ("prompt_tokens", "openai", "chat"),
    ("input_tokens_details", "openai", "responses"),
    ("input_tokens", "anthropic", "default"),
)
# Where servers that are compatible with OpenAI's chat API put what its extractor does not find.
_ELSEWHERE = (
    ("cache_read_tokens", "prompt_cache_hit_tokens"),  # DeepSeek.
    ("cache_read_tokens", "cache_read_input_tokens"),  # Claude behind a gateway.
    ("cache_read_tokens", "cached_tokens"),  # Moonshot and Together.
    ("cache_read_tokens", "num_cached_tokens"),  # Mistral.
    ("cache_write_tokens", "cache_creation_input_tokens"),
    ("cache_write_5m_tokens", "cache_creation", "ephemeral_5m_input_tokens"),
    ("cache_write_1h_tokens", "cache_creation", "ephemeral_1h_input_tokens"),
    ("output_image_tokens", "completion_tokens_details", "image_tokens"),  # OpenRouter.
    ("web_searches", "server_tool_use", "web_search_requests"),
)
_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_AT_LIMIT = ("length", "max_tokens", "MAX_TOKENS", "max_output_tokens")
_USAGE_UNITS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "output_reasoning_tokens",
    "input_audio_tokens",
    "output_audio_tokens",
)
_TICKS_PER_DOLLAR = 10**10
_LOCAL_FINGERPRINT = re.compile(r"fp_ollama|b\d+-[0-9a-f]{7,}")  # The second is llama.cpp's build.


def read_usage(response: object) -> Usage | None:
    return read_bill(response).usage


def read_bill(response: object) -> ModelReply:
    """All but the message, from a response of any of the APIs, as an SDK's object or as JSON."""
    top = fields(response)
    if google := top.get("usageMetadata") or top.get("usage_metadata"):
        reported = fields(_plain(google, camel_case))
    else:
        reported = fields(_plain(top.get("usage"), str))
    model = top.get("model") or top.get("modelVersion") or top.get("model_version")
    counts, tier = _counts(reported), _tier(top, reported)
    bill = ModelReply(None, _take_usage(counts, tier), string(model) or None)
    bill.units, bill.cost = counts, _cost(reported)
    bill.signed_local = is_local_fingerprint(top.get("system_fingerprint"))
    for iteration in items(reported.get("iterations")):
        # Anthropic's totals leave out a compaction and an advisor's turn.
        if pick(iteration, "type") in ("compaction", "advisor_message") and (
            usage := _take_usage(_counts(fields(iteration)), tier)
        ):
            bill.side_calls = [*bill.side_calls, (string(pick(iteration, "model")), usage)]
    return bill


def is_cut_by_limit(response: object) -> bool:
    """Whether any provider's response, or its metadata, says that it ran out of tokens."""
    ended = next(iter(items(pick(response, "choices"))), response)
    reason = next(filter(None, (pick(ended, name) for name in _ENDINGS)), None)
    return (reason or pick(response, "incomplete_details", "reason")) in _AT_LIMIT


def is_local_fingerprint(fingerprint: object) -> bool:
    return _LOCAL_FINGERPRINT.fullmatch(string(fingerprint)) is not None


def _plain(value: Any, spell: Callable[[str], str], depth: int = 4) -> Any:
    """Dicts and lists in place of an SDK's objects, without the fields that are not set."""
    if isinstance(value, str):
        return string(value)
    if isinstance(value, int | float):
        return value
    if not depth:
        return None
    if isinstance(value, list):
        return [_plain(each, spell, depth - 1) for each in value]
    given = fields(value).items()
    return {
        spell(k): v if type(v) is int else _plain(v, spell, depth - 1)
        for k, v in given
        if v is not None
    }


@cache
def _extractor(provider_id: str, flavor: str) -> "UsageExtractor":
    """From the installed list: one that the host has fetched or written may have no extractors."""
    from genai_prices.data import providers

    provider = next(each for each in providers if each.id == provider_id)
    return next(each for each in provider.extractors or () if each.api_flavor == flavor)


def _counts(reported: Json) -> Counts:
    found = next((each for each in _FORMATS if each[0] in reported), None)
    if found is None:
        return {}
    extractor = _extractor(*found[1:])
    # An embedding has no output, and neither has a stream that was cut early.
    whole = {"completion_tokens": 0, "output_tokens": 0, "outputTokens": 0} | reported
    try:
        _, extracted = extractor.extract({"usage": whole, "usageMetadata": whole})
    except (ValueError, AttributeError):  # It takes a modality for a string without looking.
        return {}
    counts = {unit: count for unit, n in vars(extracted).items() if n and (count := positive(n))}
    if "prompt_tokens" in reported:
        _add_compatible(counts, reported)
    return counts


def _add_compatible(counts: Counts, reported: Json) -> None:
    for unit, *path in _ELSEWHERE:
        if path[0] in reported and (count := positive(pick(reported, *path))):
            counts.setdefault(unit, count)
    sent, got = counts.get("input_tokens", 0), counts.get("output_tokens", 0)
    unexplained = (positive(reported.get("total_tokens")) or 0) - sent - got
    if unexplained <= 0:
        return
    if unexplained == counts.get("cache_read_tokens", 0) + counts.get("cache_write_tokens", 0):
        counts["input_tokens"] = sent + unexplained
    elif "completion_tokens" in reported:  # Gemini and Grok count their thinking in the total only.
        counts["output_tokens"] = got + unexplained
        counts.setdefault("output_reasoning_tokens", unexplained)


def _take_usage(counts: Counts, tier: str | None) -> Usage | None:
    """Move the counts that a `Usage` holds out of `counts`."""
    usage = Usage._make([*map(counts.pop, _USAGE_UNITS, repeat(0)), tier])
    return usage if usage.input_tokens or usage.output_tokens else None


def _tier(top: Json, reported: Json) -> str | None:
    if reported.get("speed") == "fast":  # Anthropic's fast mode is priced as a tier is.
        return "fast"
    named = (
        top.get("service_tier")
        or pick(top, "serviceTier", "type")
        or pick_camel(reported, "serviceTier")
        or string(reported.get("trafficType")).removeprefix("ON_DEMAND_")
    )
    return string(named).lower() or None


def _cost(reported: Json) -> Decimal | None:
    if "cost_in_usd_ticks" in reported:  # xAI.
        ticks = reported["cost_in_usd_ticks"]
        return (
            read_dollars(ticks / _TICKS_PER_DOLLAR)
            if type(ticks) is int and ticks < 2**63
            else None
        )
    cost = reported.get("cost")
    if isinstance(cost, dict):  # Perplexity.
        cost = cost.get("total_cost")
    if not reported.get("is_byok"):
        return read_dollars(cost)
    # With the user's own key, OpenRouter's cost is only its fee.
    upstream = read_dollars(pick(reported, "cost_details", "upstream_inference_cost"))
    return upstream and upstream + (read_dollars(cost) or 0)


def read_dollars(value: object) -> Decimal | None:
    """A cost that a provider states. Gateways say 0 for a model that they have no price for."""
    if not isinstance(value, str | int | float):
        return None
    try:
        dollars = Decimal(str(value))
        return dollars if 0 < dollars <= MAX_DOLLARS else None
    except (ArithmeticError, ValueError):
        return None
