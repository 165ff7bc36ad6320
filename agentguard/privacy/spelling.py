"""Text as words, for the scrubber and for the labels' rules, which cannot import Presidio."""

import re

_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def parts_of(identifier: str) -> list[str]:
    """`apiKey`, `API_KEY` and `api-key` all give `["api", "key"]`."""
    return [part.lower() for part in _PART.findall(identifier)]
