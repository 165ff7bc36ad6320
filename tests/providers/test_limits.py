import json

import pytest

from agentguard.providers.limits import Rejection, max_output, rejected_limit


@pytest.mark.parametrize(
    ("model", "most"),
    [
        ("gpt-4o-mini", 16_384),
        ("gpt-4-turbo", 4_096),
        ("openai/gpt-4.1", 32_768),
        ("gpt-5.4", 128_000),
        ("o3-mini", 100_000),
        ("claude-3-5-haiku-latest", 8_192),
        ("claude-opus-4-1-20250805", 32_000),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", 64_000),
        ("claude-opus-4-6", 128_000),
        ("gemini-2.5-flash", 65_536),
        ("never heard of", 131_072),
    ],
)
def test_each_family_has_its_longest_reply(model, most):
    assert max_output(model) == most


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("max_tokens is too large: 9000. This model supports at most 4096 completion tokens", 4096),
        ("max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens", 64000),
        ("`max_tokens` must be less than or equal to `16384`", 16384),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        ("The maximum tokens you requested exceeds the model limit of 10,000.", 10000),
        (
            "maxOutputTokens value of 9000 but the range is from 1 (inclusive) to 8193 (exclusive)",
            8192,
        ),
        ("max_tokens exceed context limit: 188000 + 21000 > 200000", Rejection(False, 12000, True)),
        (
            "This model's maximum context length is 8192 tokens. However, you requested 9000 "
            "tokens (1000 in the messages, 8000 in the completion).",
            Rejection(False, 7192, True),
        ),
        ("Unsupported parameter: 'max_tokens' is not supported with this model.", Rejection(True)),
        ("Unrecognized request argument supplied: max_completion_tokens", Rejection(True)),
        ("max_tokens is out of range", Rejection()),
        ("The input token count (2845475) exceeds the maximum number of tokens allowed", None),
        ("Unsupported parameter: 'temperature'", None),
    ],
)
def test_an_error_says_what_was_wrong_with_the_limit(said, meant):
    body = json.dumps({"error": {"message": said}}).encode()
    assert rejected_limit(400, body) == (Rejection(maximum=meant) if type(meant) is int else meant)
    assert rejected_limit(429, body) is None
