"""Token usage as the providers' own responses report it."""

from typing import Any

from agentguard.engine.records import Usage


def pick(holder: object, *path: str) -> Any:
    """Follow attributes or keys, since a response may be an SDK's object or its JSON."""
    for name in path:
        if holder is None:
            break
        holder = holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)
    return holder


def read_usage(response: object) -> Usage | None:
    """Read an OpenAI chat, Responses or embeddings response, or an Anthropic message."""
    usage = pick(response, "usage")
    sent, got = ("prompt", "completion") if pick(usage, "prompt_tokens") else ("input", "output")

    def count(*path: str) -> int:
        return int(pick(usage, *path) or 0)

    # Anthropic counts cached tokens beside the input; OpenAI counts them inside it.
    read, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    beside = read + written if sent == "input" else 0
    if not count(f"{sent}_tokens") + beside:
        return None
    return Usage(
        input_tokens=count(f"{sent}_tokens") + beside,
        output_tokens=count(f"{got}_tokens"),
        cache_read_tokens=read or count(f"{sent}_tokens_details", "cached_tokens"),
        cache_write_tokens=written or count(f"{sent}_tokens_details", "cache_write_tokens"),
        cache_write_1h_tokens=count("cache_creation", "ephemeral_1h_input_tokens"),
        reasoning_tokens=count(f"{got}_tokens_details", "reasoning_tokens"),
        input_audio_tokens=count(f"{sent}_tokens_details", "audio_tokens"),
        output_audio_tokens=count(f"{got}_tokens_details", "audio_tokens"),
        service_tier=pick(response, "service_tier") or pick(usage, "service_tier"),
    )
