"""What the scrubber's caches share: a text's hash as a key, and a bound on their size."""

from hashlib import blake2b
from typing import TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")


def fingerprint(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


def keep_recent(table: dict[_K, _V], key: _K, value: _V, limit: int) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > limit:
        for old in list(table)[: limit // 10]:
            del table[old]
