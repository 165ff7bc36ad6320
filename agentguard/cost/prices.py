"""Which price applies to a model: the user's own, a listed one, or an assumed one."""

import math
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from agentguard.cost import catalog
from agentguard.cost.price_list import price_list
from agentguard.cost.rates import Price
from agentguard.engine.money import parse_dollars

__all__ = ["OwnRates", "Price", "PriceBook", "is_local_runtime", "may_run_here", "parse_prices"]

FREE = "free"

_RATE_NAMES = {
    "input_per_million": "input_mtok",
    "output_per_million": "output_mtok",
    "cache_read_per_million": "cache_read_mtok",
    "cache_write_per_million": "cache_write_mtok",
    "cache_write_1h_per_million": "cache_write_1h_mtok",
    "reasoning_per_million": "output_reasoning_mtok",
    "input_audio_per_million": "input_audio_mtok",
    "output_audio_per_million": "output_audio_mtok",
}
_ASSUMED = {"input_mtok": Decimal(5), "output_mtok": Decimal(25)}

# Runtimes that run the model on the user's own hardware, without punctuation.
_LOCAL_PROVIDER = re.compile(
    r"local|ollama.*|llamacpp.*|llamafile|gpt4all|lmstudio|mlx.*|vllm|fastembed"
    r"|huggingfacepipeline|sentencetransformers?"
)
_LOOPBACK = re.compile(
    r"\w+://(localhost|127(\.\d+){3}|\[::1\]|0\.0\.0\.0)(:\d+)?(/|$)", re.IGNORECASE
)
_SIZE = r"(\d+x|[ea])?\d+(\.\d+)?[bm](?![a-z0-9])"
# No hosted model is named by a file, a quantisation or one of Ollama's tags. Many have a size.
_LOCAL_NAME = re.compile(rf"gguf|[-_.:](i?q\d(_\w+)?|\dbit|awq|gptq)(?![a-z0-9])|:{_SIZE}")
_SIZED_NAME = re.compile(rf"[-_]{_SIZE}")
_FREE_BY_NAME = re.compile(r"[:/-]free$|moderation")
_MAX_REMEMBERED = 4096


@dataclass(frozen=True, slots=True)
class OwnRates:
    """Dollars for a million tokens of each kind."""

    rates: tuple[tuple[str, Decimal], ...]

    def __repr__(self) -> str:
        return ", ".join(f"{name}={dollars}" for name, dollars in self.rates)


class _Known(NamedTuple):
    price: Price
    until: float
    list_of: datetime
    """The time stamp of the price list that it came from."""


def parse_prices(value: object) -> Mapping[str, str | OwnRates]:
    """Read a table from model names to another model's name, `"free"`, or rates."""
    if not isinstance(value, Mapping):
        raise ValueError("expected a table such as {'my-deployment': 'gpt-4o', 'llama3': 'free'}")
    parsed = {str(model).strip().lower(): _parse_price(model, value[model]) for model in value}
    for model, price in parsed.items():
        if isinstance(price, str) and price != FREE:
            own = parsed.get(price)
            if isinstance(own, OwnRates) or own == FREE:
                parsed[model] = own
            elif _find(price, None, None, price_list().timestamp) is None:
                raise ValueError(
                    f"{model!r} is priced as {price!r}, which has no known price. Name a listed "
                    "model, say 'free', or give input_per_million and output_per_million"
                )
    return parsed


def _parse_price(model: object, price: object) -> str | OwnRates:
    if isinstance(price, OwnRates):
        return price
    if isinstance(price, str):
        return price.strip().lower()
    if not isinstance(price, Mapping):
        raise ValueError(
            f"{model!r} needs another model's name, 'free', or a table with input_per_million "
            f"and output_per_million, not {price!r}"
        )
    rates = {}
    for name, dollars in price.items():
        if isinstance(dollars, Mapping):  # TOML reads gpt-4.1 as a table gpt-4 with a key 1.
            raise ValueError(f'a name with a dot needs quotes, as in "{model}.{name}"')
        if name not in _RATE_NAMES:
            raise ValueError(
                f"{model!r} has an unknown rate {name!r}: the rates are {', '.join(_RATE_NAMES)}. "
                "In TOML, a model name with a dot needs quotes"
            )
        try:
            rates[name] = parse_dollars(dollars)
        except ValueError as error:
            raise ValueError(f"{name} of {model!r}: {error}") from None
    for needed in ("input_per_million", "output_per_million"):
        if needed not in rates:
            raise ValueError(f"{model!r} needs {needed} (which may be 0)")
    return OwnRates(tuple(sorted(rates.items())))


@lru_cache(_MAX_REMEMBERED)
def _find(
    model: str, provider: str | None, base_url: str | None, _list_of: datetime
) -> catalog.Listing | None:
    for listing in catalog.search(model, provider, base_url):
        # An entry without token prices is billed in another way, or was free only for a preview.
        priced = catalog.rates_at(listing, time.time())[None].get("input_mtok")
        if priced or _FREE_BY_NAME.search(model):
            return listing
    return None


def may_run_here(model: str, base_url: str | None) -> bool:
    """Its server is on this machine, and its name is not one that Ollama passes to its cloud."""
    return _LOOPBACK.match(base_url or "") is not None and not _in_ollamas_cloud(model, base_url)


def _in_ollamas_cloud(model: str, base_url: str | None) -> bool:
    return model.endswith((":cloud", "-cloud")) or "//ollama.com" in (base_url or "")


@lru_cache(256)
def is_local_runtime(provider: str | None) -> bool:
    return _LOCAL_PROVIDER.fullmatch(re.sub(r"[\W_]", "", provider or "").lower()) is not None


def _is_local(model: str, provider: str | None, base_url: str | None) -> bool:
    if is_local_runtime(provider):
        return not _in_ollamas_cloud(model, base_url)
    return may_run_here(model, base_url) and _LOCAL_NAME.search(model) is not None


class PriceBook:
    """Works out a model's rates once: again when the list is updated, and each minute for the
    listed prices that change by date or hour."""

    def __init__(
        self,
        own: Mapping[str, str | OwnRates] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._own = own or {}
        self._clock = clock
        self._known: dict[tuple[str, str | None, str | None], _Known] = {}

    def lookup(self, model: str, provider: str | None = None, base_url: str | None = None) -> Price:
        key, list_of = (model, provider, base_url), price_list().timestamp
        known = self._known.get(key)
        if known is None or known.list_of != list_of or known.until <= self._clock():
            if len(self._known) >= _MAX_REMEMBERED:
                self._known.clear()
            price, until = self._work_out(model, provider, base_url, list_of)
            if known is not None:
                price.last_bill, price.markup = known.price.last_bill, known.price.markup
                price.served = known.price.served
            known = self._known[key] = _Known(price, until, list_of)
        return known.price

    def has_own(self, model: str) -> bool:
        """Whether the user priced this name, which then beats all that a reply says."""
        return bool(self._own) and self._own_price(model.strip().lower()) is not None

    def _own_price(self, name: str) -> str | OwnRates | None:
        if name in self._own:
            return self._own[name]
        patterns = [each for each in self._own if "*" in each and fnmatchcase(name, each)]
        return self._own[max(patterns, key=len)] if patterns else None

    def _work_out(
        self, model: str, provider: str | None, base_url: str | None, list_of: datetime
    ) -> tuple[Price, float]:
        name = model.strip().lower()
        own = self._own_price(name)
        if own == FREE:
            return Price({None: {}}, "own"), math.inf
        if own is None and _is_local(name, provider, base_url):
            return Price({None: {}}, "local"), math.inf
        listing = _find(own if isinstance(own, str) else name, provider, base_url, list_of)
        if isinstance(own, OwnRates):
            rates = {_RATE_NAMES[rate]: dollars for rate, dollars in own.rates}
            return Price({None: rates}, "own", listing), math.inf
        if listing is None:
            if may_run_here(name, base_url) and _SIZED_NAME.search(name):
                return Price({None: {}}, "local"), math.inf
            return Price({None: _ASSUMED}, "assumed"), math.inf
        now = self._clock()
        changes = isinstance(listing.model.prices, list) or listing.model.price_variants
        until = (now // 60 + 1) * 60 if changes else math.inf
        return Price(catalog.rates_at(listing, now), "listed", listing), until
