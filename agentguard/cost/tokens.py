"""Counting tokens where the provider has not done it for us."""

import re
import string
from functools import lru_cache

from agentguard.cost import vocabularies
from agentguard.cost.attachments import attachment_tokens
from agentguard.runtime.state import on_event_loop

__all__ = ["MOST_COUNTED", "attachment_tokens", "count", "margin"]

_OLDER_OPENAI = re.compile(r"(^|[/:])(gpt-4($|[-:])|gpt-3\.?5|text-embedding-(3|ada))")
_OPENAI = re.compile(r"(^|[/:.])(gpt-|chatgpt-|codex-|o\d($|[-:]))")

# tiktoken panics on a very long run of one character, and slows down well before that.
_CHUNK = 8192

# A text longer than nearly any context window is sampled, so that refusing it takes no time.
MOST_COUNTED = 8_000_000
_SAMPLES, _SAMPLE_LENGTH, _SAMPLING_MARGIN = 500, 500, 1.05


@lru_cache(1024)
def _tokenizer(model: str) -> tuple[str, float]:
    name = model.lower()
    if _OLDER_OPENAI.search(name):
        return "cl100k_base", 1.0
    if _OPENAI.search(name):
        return "o200k_base", 1.0
    return "o200k_base", 1.35 if "claude" in name else 1.5


def margin(model: str) -> float:
    """What to multiply a count by so that it errs high, as other tokenizers cut text finer."""
    return _tokenizer(model)[1]


def count(text: str, model: str) -> int:
    """tiktoken's count, or a generous estimate while an event loop would have to wait for it."""
    if not text:
        return 0
    if len(text) > MOST_COUNTED:
        starts = range(0, len(text), len(text) // _SAMPLES)
        sample = "".join([text[start : start + _SAMPLE_LENGTH] for start in starts])
        return round(count(sample, model) * len(text) / len(sample) * _SAMPLING_MARGIN)
    encoding = vocabularies.encoding(_tokenizer(model)[0], wait=not on_event_loop())
    if encoding is None:
        return estimate(text)
    total = start = 0
    while start < len(text):
        end = start + _CHUNK
        if end < len(text):  # A token begins with its space, so a cut before one changes nothing.
            space = text.rfind(" ", start + _CHUNK // 2, end)
            end = space if space > 0 else end
        total += len(encoding.encode_ordinary(text[start:end]))
        start = end
    return total


def _shapes() -> bytes:
    kinds = {
        "a": string.ascii_lowercase,
        "A": string.ascii_uppercase,
        "0": string.digits,
        " ": " ",
    }
    by_byte = {ord(each): ord(kind) for kind, members in kinds.items() for each in members}
    return bytes(by_byte.get(byte, ord("." if byte < 128 else "u")) for byte in range(256))


_SHAPES = _shapes()

# Tokens for each occurrence. Changes of kind within a word mark ids and base64, which are dense.
_WEIGHTS = {
    b"a": 0.27,
    b"A": 0.6,
    b"0": 0.45,
    b".": 0.85,
    b"u": 0.6,
    b"  ": 0.1,
    b" 0": 1.75,
    b".0": 0.6,
    b"a0": 1.0,
    b"0a": 0.8,
    b"A0": 0.8,
    b"aA": 1.2,
    b" a ": 0.8,
}


def estimate(text: str) -> int:
    """A count without a vocabulary, which errs high for prose, code, JSON, numbers and ids."""
    shape = text.encode(errors="replace").translate(_SHAPES)
    tokens = sum(shape.count(pattern) * weight for pattern, weight in _WEIGHTS.items())
    return min(len(shape), int(tokens) + 1)
