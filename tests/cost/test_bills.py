"""What a provider's raw reply is booked at. The sums are in dollars for a million tokens."""

import copy
import random
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data_snapshot import DataSnapshot, get_snapshot, set_custom_snapshot
from google.genai.types import GenerateContentResponse

from agentguard import Guard
from agentguard.cost.bills import bill_for
from agentguard.cost.prices import PriceBook, parse_prices
from agentguard.providers.apis import read_response
from agentguard.providers.openai_chat import Chat
from agentguard.providers.requests import ModelRequest
from agentguard.providers.wire import read_message

A_DAY = datetime(2026, 12, 15, tzinfo=UTC)
HERE = "http://localhost:11434/v1"


def book(**own):
    return PriceBook(parse_prices(own), A_DAY.timestamp)


def bill(model, body, prices=None, hour_cache=False, **asked):
    reply = read_response(body)
    request = ModelRequest(model, [], read_message, **asked)
    prices = prices or book()
    asked = prices.lookup(request.model, request.provider, request.base_url)
    return bill_for(prices, asked, request, reply, reply.usage, hour_cache)


def chat(usage=(), **top):
    counts = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    return {"choices": [], "usage": counts | dict(usage), **top}


def claude(**usage):
    return {"content": [], "usage": {"input_tokens": 1000, "output_tokens": 100} | usage}


def gemini(candidate=None, model=None, **usage):
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100} | usage
    return {"candidates": [candidate or {}], "usageMetadata": counts, "modelVersion": model}


def responses(*output):
    return {"output": list(output), "usage": {"input_tokens": 1000, "output_tokens": 100}}


def modality(kind, count):
    return [{"modality": kind, "tokenCount": count}]


SEARCH, PAGE = ({"type": "web_search_call", "action": {"type": t}} for t in ("search", "open_page"))
GROUNDED = {"groundingMetadata": {"webSearchQueries": ["a", "b", "a"]}}
PICTURE = {"content": {"parts": [{"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]}}
ADVICE = {
    "type": "advisor_message",
    "model": "claude-opus-4-6",
    "input_tokens": 500,
    "output_tokens": 0,
}
STEPS = [
    {"type": kind, "input_tokens": 9000, "output_tokens": 0} for kind in ("compaction", "message")
]


@pytest.mark.parametrize(
    ("model", "body", "millionths"),
    [
        ("gpt-4o-mini", chat(model="gpt-4o-2024-08-06"), 1000 * 2.5 + 100 * 10),
        ("my-deployment", chat(model="gpt-4o"), 1000 * 2.5 + 100 * 10),
        ("gpt-4o", chat(service_tier="priority"), 1000 * 4.25 + 100 * 17),
        ("gpt-4o", chat({"prompt_cache_hit_tokens": 800}), 200 * 2.5 + 800 * 1.25 + 100 * 10),
        ("gemini-3.5-flash", chat({"total_tokens": 1500}), 1000 * 1.5 + 500 * 9),
        ("gpt-4o", chat({"cost": 0.042}), 42_000),
        ("gpt-4o", chat({"cost": 0}), 1000 * 2.5 + 100 * 10),
        ("unlisted", chat({"cost": {"total_cost": 0.042}}), 42_000),
        ("unlisted", chat({"cost_in_usd_ticks": 420_000_000}), 42_000),
        (
            "gpt-4o",
            chat(
                {"cost": 0.002, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.04}}
            ),
            42_000,
        ),
        ("gpt-4o", responses(SEARCH, PAGE, SEARCH), 1000 * 2.5 + 100 * 10 + 2 * 10_000),
        ("claude-sonnet-4-6", claude(server_tool_use={"web_search_requests": 3}), 4500 + 30_000),
        ("claude-sonnet-4-6", claude(iterations=STEPS), 4500 + 9000 * 3),
        ("claude-sonnet-4-6", claude(iterations=[ADVICE]), 4500 + 500 * 5),
        ("gemini-3.5-flash", gemini(toolUsePromptTokenCount=9000), 10_000 * 1.5 + 100 * 9),
        ("gemini-3.5-flash", gemini(GROUNDED, "gemini-3.5-flash"), 2400 + 2 * 14_000),
        ("gemini-2.5-flash", gemini(GROUNDED, "gemini-2.5-flash"), 550 + 35_000),
        (
            "gemini-3-flash-preview",
            gemini(promptTokensDetails=modality("AUDIO", 600)),
            400 * 0.5 + 600 + 300,
        ),
        (
            "gemini-2.5-flash-image",
            gemini(candidatesTokensDetails=modality("IMAGE", 90)),
            300 + 25 + 2700,
        ),
        ("gemini-2.5-flash-image", gemini(PICTURE), 300 + 100 * 30),
    ],
)
def test_the_reply_sets_the_price(model, body, millionths, caplog):
    billed = bill(model, body)
    assert (billed.nanos, billed.assumed, caplog.messages) == (round(millionths * 1000), False, [])


def test_a_gateways_header_is_its_cost():
    assert Chat().read_reply(chat(), {"x-litellm-response-cost": "4.2e-2"}).cost == Decimal("0.042")


def test_the_users_price_beats_the_answering_model_and_a_gateways_cost():
    body = chat({"cost": 9}, model="o1-pro", service_tier="priority")
    billed = bill("prod", body, book(prod={"input_per_million": 1, "output_per_million": 2}))
    assert (billed.model, billed.nanos, billed.assumed) == ("prod", 1_200_000, False)


def test_the_span_is_renamed_only_for_another_model():
    assert bill("gpt-4o", chat(model="gpt-4o-2024-08-06")).model == "gpt-4o"
    assert bill("gpt-4o-mini", chat(model="gpt-4o")).model == "gpt-4o"
    free = bill(
        "deepseek/deepseek-r1:free", chat(model="deepseek/deepseek-r1"), provider="openrouter"
    )
    assert free.nanos == 0


def test_a_bedrock_arn_is_priced_as_the_model_that_it_names():
    name = "amazon.nova-pro-v1:0"
    assert bill(f"arn:aws:bedrock:us-east-1::foundation-model/{name}", chat()).nanos == 1_120_000


@pytest.mark.parametrize(
    ("model", "body", "asked", "millionths"),
    [
        ("amazon.nova-pro-v1:0", chat(service_tier="priority"), {}, 2 * 1120),
        ("amazon.nova-pro-v1:0", chat(), {"service_tier": "priority"}, 2 * 1120),
        ("amazon.nova-pro-v1:0", chat(service_tier="flex"), {}, 1120),
        ("gpt-5", chat(service_tier="priority"), {"provider": "azure"}, 1000 * 2.5 + 100 * 20),
        ("gpt-4o", chat(model="something-new"), {}, 3500),
        ("gpt-4o", responses({"type": "code_interpreter_call"}), {}, 3500 + 30_000),
    ],
)
def test_what_has_no_listed_rate_is_marked_as_assumed(model, body, asked, millionths):
    billed = bill(model, body, **asked)
    assert (billed.nanos, billed.assumed) == (round(millionths * 1000), True)


def test_an_unknown_model_is_warned_of_once(caplog):
    assert bill("prod", chat()).nanos == bill("prod", chat()).nanos == 7_500_000
    (warning,) = caplog.messages
    assert "prices={'prod': ...}" in warning


def test_cache_writes_last_as_long_as_the_request_asked_unless_the_reply_splits_them():
    unsplit = claude(cache_creation_input_tokens=1000)
    split = claude(
        cache_creation_input_tokens=1000, cache_creation={"ephemeral_5m_input_tokens": 1000}
    )
    assert bill("claude-sonnet-4-6", unsplit).nanos == 4_500_000 + 3_750_000
    assert bill("claude-sonnet-4-6", unsplit, hour_cache=True).nanos == 4_500_000 + 6_000_000
    assert bill("claude-sonnet-4-6", split, hour_cache=True).nanos == 4_500_000 + 3_750_000


@pytest.mark.parametrize(
    ("model", "top"),
    [
        ("qwen3:8b", {}),
        ("deepseek-r1:1.5b", {}),
        ("my-model-7b-instruct", {}),
        ("/models/mine-Q4_K_M.gguf", {}),
        ("mine", {"system_fingerprint": "fp_ollama"}),
        ("mine", {"system_fingerprint": "b6123-0a1b2c3d"}),
    ],
)
def test_a_plainly_local_model_is_free_on_loopback_only(model, top, caplog):
    billed = [bill(model, chat(**top), base_url=HERE) for _ in range(2)]
    assert [(each.nanos, each.assumed) for each in billed] == [(0, False)] * 2
    assert len(caplog.messages) == 1
    assert bill(model, chat(**top), base_url="http://localhost.example.com/v1").nanos > 0


@pytest.mark.parametrize(
    ("model", "top"),
    [
        ("prod", {}),
        ("gpt-4o", {}),
        ("groq/llama-3.3-70b-versatile", {}),
        ("qwen3:8b", {"model": "gpt-4o"}),
        ("mine:120b-cloud", {"system_fingerprint": "fp_ollama"}),
    ],
)
def test_any_other_model_on_loopback_may_be_behind_a_gateway(model, top):
    assert bill(model, chat(**top), base_url=HERE).nanos > 0


@pytest.mark.parametrize("dearer", [{"service_tier": "priority"}, {"model": "o1"}])
def test_after_a_dearer_bill_than_was_asked_for_calls_are_reserved_at_its_price(dearer):
    now = A_DAY.timestamp()
    prices = PriceBook({}, lambda: now)
    billed = bill("gpt-4o", chat(**dearer), prices)
    now += 3600
    assert prices.lookup("gpt-4o").ceiling(1000, 100) == billed.nanos


def test_a_model_that_signed_its_last_reply_as_local_needs_no_reservation():
    prices = book()
    bill("mine", chat(system_fingerprint="fp_ollama"), prices, base_url=HERE)
    assert prices.lookup("mine", None, HERE).ceiling(1000, 100) == 0
    bill("mine", chat(), prices, base_url=HERE)
    assert prices.lookup("mine", None, HERE).ceiling(1000, 100) == 7_500_000


def test_geminis_modalities_cost_what_genai_prices_says():
    chance, compared = random.Random(3), 0
    google = get_snapshot().find_provider(None, "google", None)
    for model in (each for each in google.models if each.id.startswith("gemini")):
        sent = {kind: chance.randint(500, 9000) for kind in ("TEXT", "AUDIO", "IMAGE", "VIDEO")}
        cached = {kind: chance.randint(1, 500) for kind in sent}
        got = {kind: chance.randint(1, 900) for kind in sent}
        body = gemini(
            promptTokenCount=sum(sent.values()),
            cachedContentTokenCount=sum(cached.values()),
            candidatesTokenCount=sum(got.values()),
            thoughtsTokenCount=50,
            **{
                f"{side}TokensDetails": [modality(*each)[0] for each in counts.items()]
                for side, counts in [("prompt", sent), ("cache", cached), ("candidates", got)]
            },
        )
        price = book().lookup(model.id, "google")
        if (
            price.listing
            and price.listing.model is model
            and "cache_read_mtok" in price.by_tier[None]
        ):
            usage = genai_prices.extract_usage(body, provider_id="google").usage
            expected = model.calc_price(usage, google, genai_request_timestamp=A_DAY).total_price
            assert abs(bill(model.id, body, provider="google").nanos - expected * 10**9) < 2, (
                model.id
            )
            compared += 1
    assert compared > 10


def one_call(guard, model, response):
    with guard.run() as run, run.model_call(model, "Hello") as call:
        call.record(response)
    return run.cost


def test_a_gemini_or_bedrock_response_can_be_recorded():
    from_sdk = GenerateContentResponse.model_validate(gemini(thoughtsTokenCount=400))
    assert one_call(Guard(), "gemini-3.5-flash", from_sdk) == Decimal("0.006")
    from_boto = {"output": {"message": {"content": [{"text": "Hi"}]}}}
    from_boto["usage"] = {"inputTokens": 1000, "outputTokens": 100}
    assert one_call(Guard(), "amazon.nova-pro-v1:0", from_boto) == Decimal("0.00112")


def test_a_running_guard_follows_the_list_that_the_host_installs():
    guard = Guard()
    assert one_call(guard, "gpt-4o", chat()) == Decimal("0.0035")
    openai = copy.deepcopy(get_snapshot().find_provider(None, "openai", None))
    openai.find_model("gpt-4o").prices.input_mtok *= 2
    set_custom_snapshot(DataSnapshot([openai], from_auto_update=True))
    try:
        assert one_call(guard, "gpt-4o", chat()) == Decimal("0.006")
    finally:
        set_custom_snapshot(None)
