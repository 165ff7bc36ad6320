"""Text as words, for the scrubber and for the labels' rules, which cannot import Presidio."""

import re
import unicodedata

PLACEHOLDER = re.compile(r"<([A-Z][A-Z0-9_]{0,39})_(\d+)(?:_[A-Z]{1,8})?>")
"""Its groups are the kind and the number."""

_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def without_accents(text: str) -> str:
    if text.isascii():
        return text
    parts = unicodedata.normalize("NFKD", text)
    return "".join(part for part in parts if not unicodedata.combining(part))


def parts_of(identifier: str) -> list[str]:
    """`apiKey`, `API_KEY` and `api-key` all give `["api", "key"]`."""
    return [part.lower() for part in _PART.findall(identifier)]
