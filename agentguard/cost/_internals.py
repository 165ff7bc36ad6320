"""What we use of tiktoken and genai-prices that is not their public API."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from genai_prices.types import Provider
    from tiktoken import Encoding


def encoding_arguments(name: str, load_ranks: Callable[..., object]) -> dict[str, Any]:
    """tiktoken's arguments for an encoding, with `load_ranks(url, expected_hash)` as its ranks.

    tiktoken's own loader downloads a missing vocabulary with no timeout, and cannot be replaced.
    So a copy of the function that defines the encoding is run, which leaves the host's unchanged.
    """
    from tiktoken_ext import openai_public  # type: ignore[import-untyped]

    names = vars(openai_public) | {"load_tiktoken_bpe": load_ranks}
    define: Callable[[], dict[str, Any]] = FunctionType(names[name].__code__, names)
    return define()


def loaded_by_host(name: str) -> "Encoding | None":
    """The host's copy of a vocabulary. The public `get_encoding` would load a missing one."""
    return getattr(sys.modules.get("tiktoken.registry"), "ENCODINGS", {}).get(name)


def parse_providers(raw: list[dict[str, Any]]) -> "list[Provider]":
    """Read genai-prices' published JSON. Its public reader, `UpdatePrices`, only takes a URL, and
    would replace the host's list."""
    from genai_prices.types import _providers_from_raw

    # A newer list's extractors may name units that the installed package warns of.
    return _providers_from_raw([provider | {"extractors": None} for provider in raw])
