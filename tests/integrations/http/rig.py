"""Real SDKs on the scripted server, and what that server would bill."""

from decimal import Decimal

import anthropic
import httpx2
import openai

from agentguard import CircuitBreakerException

TLS = httpx2.create_ssl_context()  # Each new client would spend 20 ms on loading its own.

CLAUDE = "claude-sonnet-4-6"
RATES = {"gpt-4o": ("2.5", "10"), CLAUDE: ("3", "15"), "text-embedding-3-small": ("0.02", "0")}


def bill(server):
    total = Decimal(0)
    for request in [*server.requests, *server.embeddings]:
        if request.done.wait(10) and request.usage:
            sent, got = map(Decimal, RATES[request.model])
            total += (request.usage.input * sent + request.usage.output * got) / 10**6
    return total


def _options(client, options):
    return {"api_key": "x", "max_retries": 0, "http_client": client(verify=TLS), **options}


def gpt(server, **options):
    return openai.OpenAI(base_url=server.url, **_options(openai.DefaultHttpxClient, options))


def async_gpt(server, **options):
    return openai.AsyncOpenAI(
        base_url=server.url, **_options(openai.DefaultAsyncHttpxClient, options)
    )


def claude(server, **options):
    return anthropic.Anthropic(
        base_url=server.origin, **_options(anthropic.DefaultHttpxClient, options)
    )


def async_claude(server, **options):
    return anthropic.AsyncAnthropic(
        base_url=server.origin, **_options(anthropic.DefaultAsyncHttpxClient, options)
    )


def ask(client, text="Hello.", **options):
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(model="gpt-4o", messages=messages, **options)


def ending(action):
    """The reason of the trip that `action` raises, or None."""
    try:
        action()
    except CircuitBreakerException as trip:
        return trip.reason
    return None
