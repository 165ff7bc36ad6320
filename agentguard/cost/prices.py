"""Which price applies to a model: the user's own, a listed one, or an assumed one."""

import math
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache

from agentguard.cost import catalog
from agentguard.cost.rates import Price
from agentguard.engine.money import parse_dollars

__all__ = ["OwnRates", "Price", "PriceBook", "parse_prices"]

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
_NO_CHARGE = Price({None: {}})

# Runtimes that run the model on the user's own hardware, without punctuation.
_LOCAL_PROVIDER = re.compile(
    r"local|ollama.*|llamacpp.*|llamafile|gpt4all|lmstudio|mlx.*|vllm|fastembed"
    r"|huggingfacepipeline|sentencetransformers?"
)
_FREE_BY_NAME = re.compile(r"[:/-]free$|moderation")
_MAX_REMEMBERED = 4096


@dataclass(frozen=True, slots=True)
class OwnRates:
    """Dollars for a million tokens of each kind."""

    rates: tuple[tuple[str, Decimal], ...]

    def __repr__(self) -> str:
        return ", ".join(f"{name}={dollars}" for name, dollars in self.rates)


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
            elif _find(price, None, None) is None:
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
def _find(model: str, provider: str | None, base_url: str | None) -> catalog.Listing | None:
    for listing in catalog.search(model, provider, base_url):
        # An entry without token prices is billed in another way, or was free only for a preview.
        priced = catalog.rates_at(listing, time.time())[None].get("input_mtok")
        if priced or _FREE_BY_NAME.search(model):
            return listing
    return None


def _is_local(model: str, provider: str | None, base_url: str | None) -> bool:
    hosted_by_ollama = model.endswith((":cloud", "-cloud")) or "//ollama.com" in (base_url or "")
    runtime = re.sub(r"[\W_]", "", provider or "").lower()
    return _LOCAL_PROVIDER.fullmatch(runtime) is not None and not hosted_by_ollama


def _assume(model: str) -> Price:
    return Price(
        {None: _ASSUMED},
        warning=(
            f"no price is known for the model {model!r}, so $5 in and $25 out per million tokens "
            f"is assumed. Set prices={{{model!r}: ...}} to a listed model's name, to 'free', or to "
            "{'input_per_million': 1.00, 'output_per_million': 4.00}."
        ),
    )


class PriceBook:
    """Works out a model's rates once, and again each minute for the listed prices that change."""

    def __init__(
        self,
        own: Mapping[str, str | OwnRates] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._own = own or {}
        self._clock = clock
        self._known: dict[tuple[str, str | None, str | None], tuple[Price, float]] = {}

    def lookup(self, model: str, provider: str | None = None, base_url: str | None = None) -> Price:
        key = model, provider, base_url
        known = self._known.get(key)
        if known is None or known[1] <= self._clock():
            if len(self._known) >= _MAX_REMEMBERED:
                self._known.clear()
            before, known = known, self._work_out(*key)
            known[0].last_tier = before[0].last_tier if before else None
            self._known[key] = known
        return known[0]

    def has_own(self, model: str) -> bool:
        """Whether the user priced this name, which then beats the name in the model's reply."""
        return self._own_price(model.strip().lower()) is not None

    def _own_price(self, name: str) -> str | OwnRates | None:
        if name in self._own:
            return self._own[name]
        patterns = [each for each in self._own if "*" in each and fnmatchcase(name, each)]
        return self._own[max(patterns, key=len)] if patterns else None

    def _work_out(
        self, model: str, provider: str | None, base_url: str | None
    ) -> tuple[Price, float]:
        name = model.strip().lower()
        own = self._own_price(name)
        if own == FREE or (own is None and _is_local(name, provider, base_url)):
            return _NO_CHARGE, math.inf
        listing = _find(own if isinstance(own, str) else name, provider, base_url)
        context_window = listing.model.context_window if listing else None
        if isinstance(own, OwnRates):
            rates = {_RATE_NAMES[rate]: dollars for rate, dollars in own.rates}
            return Price({None: rates}, context_window), math.inf
        if listing is None:
            return _assume(model), math.inf
        now = self._clock()
        changes = isinstance(listing.model.prices, list) or listing.model.price_variants
        until = (now // 60 + 1) * 60 if changes else math.inf
        return Price(catalog.rates_at(listing, now), context_window), until
