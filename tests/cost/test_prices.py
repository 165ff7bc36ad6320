import random
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers
from hypothesis import given
from hypothesis import strategies as st

from agentguard.cost import catalog
from agentguard.cost.prices import PriceBook, parse_prices
from agentguard.cost.rates import Price
from agentguard.engine.money import to_dollars
from agentguard.engine.records import Usage

A_DAY = datetime(2026, 6, 1, 12, tzinfo=UTC).timestamp()
CALL = Usage(1000, 100)


def price_of(model, provider=None, base_url=None, own=None):
    return PriceBook(parse_prices(own or {}), lambda: A_DAY).lookup(model, provider, base_url)


def dollars(price, usage=CALL):
    return to_dollars(sum(price.cost(usage)))


@pytest.mark.parametrize(
    ("model", "usage", "expected"),
    [
        # 1,000 x $2.50 + 100 x $10, per million.
        ("gpt-4o", CALL, "0.0035"),
        # 200 x $2.50 + 800 x $1.25 + 100 x $10.
        ("gpt-4o", Usage(1000, 100, cache_read_tokens=800), "0.0025"),
        # Reasoning is part of the output: 1,000 x $2 + 500 x $8.
        ("o3", Usage(1000, 500, reasoning_tokens=400), "0.006"),
        # 100 x $3 + 500 x $0.30 + 300 x $3.75 + 100 x $6 + 100 x $15.
        ("claude-sonnet-4-5", Usage(1000, 100, 500, 400, 100), "0.003675"),
        # $1.25 and $10 up to 200,000 tokens; beyond, all tokens cost $2.50 and $15.
        ("gemini-2.5-pro", Usage(200_000, 1000), "0.26"),
        ("gemini-2.5-pro", Usage(200_001, 1000), "0.5150025"),
        # 400 x $0.30 + 600 x $1 + 100 x $2.50.
        ("gemini-2.5-flash", Usage(1000, 100, input_audio_tokens=600), "0.00097"),
        ("text-embedding-3-small", Usage(1000), "0.00002"),
        # A total that leaves out its cached part: 200 x $2.50 + 800 x $1.25.
        ("gpt-4o", Usage(200, 0, cache_read_tokens=800), "0.0015"),
    ],
)
def test_costs_equal_figures_worked_out_by_hand(model, usage, expected):
    assert dollars(price_of(model), usage) == Decimal(expected)


@pytest.mark.parametrize(
    ("call", "same_as"),
    [
        (("GPT-4o-2024-08-06", "openai", "http://127.0.0.1:4000/v1"), ("gpt-4o",)),
        (("gpt-4o", "azure_openai"), ("gpt-4o",)),
        (("openai/gpt-4o", "openai"), ("gpt-4o",)),
        (("openai:gpt-4o",), ("gpt-4o",)),
        (("gpt-4o", "openai", "https://api.githubcopilot.com"), ("gpt-4o",)),
        (("deepseek-chat", "openai"), ("deepseek-chat", "deepseek")),
        (("models/gemini-2.5-flash", "google_genai"), ("gemini-2.5-flash", "google")),
        (("us.amazon.nova-pro-v1:0",), ("us.amazon.nova-pro-v1:0", "amazon_bedrock")),
        (
            ("llama-3.3-70b-versatile", "openai", "https://api.groq.com/openai/v1"),
            ("groq/llama-3.3-70b-versatile",),
        ),
    ],
)
def test_a_model_is_found_however_a_client_names_it(call, same_as):
    assert not price_of(*call).assumed
    assert dollars(price_of(*call)) == dollars(price_of(*same_as)) > 0


@pytest.mark.parametrize(
    "call",
    [
        ("my-deployment", "azure"),
        ("",),
        ("my-local-model", "openai", "http://localhost:11434/v1"),
        ("my-model:cloud", "ollama"),
        ("my-model", "ollama", "https://ollama.com"),
        ("qwen-3-coder-480b", "cerebras"),
        ("whisper-1", "openai"),
    ],
)
def test_an_unknown_or_unpriced_model_is_assumed(call):
    price = price_of(*call)
    assert price.assumed
    assert dollars(price) == Decimal("0.0075")


@pytest.mark.parametrize(
    "call",
    [
        ("deepseek-r1", "ollama"),
        ("model.gguf", "llama_cpp"),
        ("omni-moderation-latest", "openai"),
        ("deepseek/deepseek-r1:free", "openai", "https://openrouter.ai/api/v1"),
    ],
)
def test_local_models_and_those_named_free_cost_nothing(call):
    price = price_of(*call)
    assert (dollars(price), price.ceiling(1000, 1000), price.assumed) == (0, 0, False)


def test_own_prices_beat_the_list():
    own = {
        "Prod": "gpt-4o",
        "gpt-4o-mini": "FREE",
        "tuned": {
            "input_per_million": "$1",
            "output_per_million": 4,
            "cache_read_per_million": 0.1,
        },
        "tuned-*": "tuned",
    }
    assert dollars(price_of("prod", "ollama", own=own)) == Decimal("0.0035")
    assert price_of("prod", own=own).context_window == 128_000
    assert dollars(price_of("gpt-4o-mini", own=own)) == 0
    assert dollars(price_of("tuned-v2", own=own), Usage(1000, 100, 500)) == Decimal("0.00095")
    assert parse_prices(parse_prices(own)) == parse_prices(own)


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        (["gpt-4o"], "expected a table"),
        ({"a": "gtp-4o"}, "'gtp-4o', which has no known price"),
        ({"a": "b", "b": "a"}, "no known price"),
        ({"a": 0.5}, "input_per_million"),
        ({"a": {"input": 1, "output": 2}}, "unknown rate 'input'"),
        ({"a": {"input_per_million": 1}}, "needs output_per_million"),
        ({"a": {"input_per_million": -1, "output_per_million": 1}}, "input_per_million of 'a'"),
        ({"gpt-4": {"1": {"input_per_million": 1}}}, 'needs quotes, as in "gpt-4.1"'),
    ],
)
def test_a_bad_price_names_its_fault(own, cause):
    with pytest.raises(ValueError, match=cause):
        parse_prices(own)


@pytest.mark.parametrize(
    ("model", "tier", "expected"),
    [
        ("gpt-4o", "priority", "0.00595"),  # 1,000 x $4.25 + 100 x $17.
        ("gpt-4o", "never heard of", "0.0035"),
        ("gpt-5", "flex", "0.001125"),  # Half of 1,000 x $1.25 + 100 x $10.
    ],
)
def test_a_service_tier_has_its_own_rates(model, tier, expected):
    book = PriceBook({}, datetime(2026, 12, 1, tzinfo=UTC).timestamp)
    assert dollars(book.lookup(model), CALL._replace(service_tier=tier)) == Decimal(expected)


def test_a_running_process_follows_a_change_of_price():
    now = datetime(2025, 6, 9, 23, 59, 59, tzinfo=UTC).timestamp()
    book = PriceBook({}, lambda: now)
    assert dollars(book.lookup("o3")) == Decimal("0.014")
    now += 1
    assert dollars(book.lookup("o3")) == Decimal("0.0028")


def tiers(model):
    return [tier for each in model.price_variants or () if (tier := each.when.get("service_tier"))]


def test_every_listed_model_costs_what_genai_prices_says():
    chance, compared = random.Random(1), 0
    snapshot = genai_prices.data_snapshot.get_snapshot()
    for provider in providers:
        # OpenRouter alone lists a thousand.
        for model in chance.sample(provider.models, min(len(provider.models), 150)):
            try:
                snapshot.find_provider_model(model.id, None, provider.id, None)
            except LookupError:
                continue
            now = A_DAY + chance.randint(-400, 400) * 86_400 + chance.randint(0, 86_399)
            tier = chance.choice([None, "default", *tiers(model)])
            read, written, kept, plain = (chance.randint(0, 120_000) for _ in range(4))
            reasoning, text = chance.randint(0, 5000), chance.randint(1, 5000)
            usage = Usage(
                read + written + kept + plain, reasoning + text, read, written + kept, kept
            )
            usage = usage._replace(reasoning_tokens=reasoning, service_tier=tier)
            expected = genai_prices.calc_price(
                genai_prices.Usage(
                    input_tokens=usage.input_tokens,
                    output_tokens=usage.output_tokens,
                    cache_read_tokens=read,
                    cache_write_tokens=written + kept,
                    cache_write_1h_tokens=kept,
                    output_reasoning_tokens=reasoning,
                ),
                model.id,
                provider_id=provider.id,
                genai_request_timestamp=datetime.fromtimestamp(now, UTC),
                price_context={"service_tier": tier} if tier else None,
            )
            listing = next(catalog.search(model.id, provider.id, None))
            price = Price(catalog.rates_at(listing, now), "listed", listing)
            assert listing.model.id == expected.model.id
            if tier in (None, "default") or not price.lacks_a_rate(Usage(service_tier=tier)):
                assert abs(dollars(price, usage) - expected.total_price) < Decimal("2e-9"), model.id
                compared += 1
    assert compared > 1000


@given(
    st.sampled_from(["gpt-4o", "claude-sonnet-4-5", "gemini-2.5-pro", "gpt-audio", "sonar", "?"]),
    st.lists(st.integers(0, 90_000), min_size=6, max_size=6),
    st.integers(0, 100_000),
    st.sampled_from([None, "priority"]),
)
def test_no_call_costs_more_than_its_ceiling(model, parts, slack, tier):
    plain, read, written, kept, text, reasoning = parts
    prompt, reply = plain + read + written + kept, text + reasoning
    usage = Usage(prompt, reply, read, written + kept, kept, reasoning, service_tier=tier)
    price = price_of(model)
    assert sum(price.cost(usage)) <= price.ceiling(prompt + slack, reply, tier)


def test_pricing_a_call_does_not_import_tiktoken():
    script = (
        "import sys, pathlib; from agentguard.cost import prices, tokens, vocabularies\n"
        "vocabularies.look_in(pathlib.Path())\n"
        "assert not prices.PriceBook().lookup('gpt-4o').assumed\n"
        "print('tiktoken' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
