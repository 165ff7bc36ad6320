"""Whether the HTTP adapter will see the request of a call that a framework has announced.

If so, the call need not wait for money in the framework's callback, which would block an event
loop. It waits at the HTTP client, where its output limit can be lowered too.
"""

from agentguard.providers.requests import ModelRequest

# As LangChain and LlamaIndex name the providers whose clients use an API that we read.
_OVER_HTTP = frozenset(
    {
        *("openai", "openai_like", "azure", "azure_openai", "anthropic", "google_genai"),
        *("amazon_bedrock", "bedrock_converse", "deepseek", "groq", "mistral", "mistralai", "xai"),
    }
)
_MAX_REMEMBERED = 1024

_seen: dict[tuple[object, ...], bool] = {}
"""What came of the last call of each model that did not do as expected."""


def _key(request: ModelRequest) -> tuple[object, ...]:
    return request.provider, request.model, request.base_url


def expect(request: ModelRequest) -> bool:
    return _seen.get(_key(request), request.provider in _OVER_HTTP)


def note(request: ModelRequest, *, seen: bool) -> None:
    if len(_seen) >= _MAX_REMEMBERED:
        _seen.clear()
    _seen[_key(request)] = seen
