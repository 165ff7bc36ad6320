"""Finding a model in the price list of genai-prices.

Importing that list takes 0.2 to 0.4 s, mostly with the GIL held, so no thread could hide it from
an event loop. It is one generated expression, so we evaluate just the entries that a name could
match, in a few milliseconds. If its layout is not the one we know, we import it after all.
"""

import datetime
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

# The list stays undecoded and is never sliced whole: copying its 2 MB costs more than a search.
_PROVIDER = re.compile(rb"\n    Provider\(\n")
_MODEL = b"\n            ModelInfo("
_MODELS, _MODELS_END = b"\n        models=[", b"\n        ]"
_CLAUSE = re.compile(rb"""Clause\w+\(\s*(\w+)=['"]([^'"]*)""")
_LITERAL_START = re.compile(r"\^?((?:[\w/:-]|\\\.)*)(?![?*{])")
_COMPACT_DATE = re.compile(r"-(20\d\d)(\d\d)(\d\d)(?=-|:|$)")

# Where a bare name is looked for when no provider claims it: embeddings, Bedrock and vendor/model.
_LAST_RESORTS = ("openai", "aws", "cohere", "openrouter")


class Listing(NamedTuple):
    """A genai-prices `ModelInfo`, or a record with the same fields."""

    model: Any
    resold: bool
    """Listed under another provider, whose service tiers do not apply."""


class _Record(SimpleNamespace):
    def __getattr__(self, name: str) -> None:
        return None  # The list leaves out fields that have their default.


class _Names(dict[str, object]):
    def __missing__(self, name: str) -> object:
        return _Record


_NAMES = _Names(Decimal=Decimal, datetime=datetime)


def _evaluate(source: bytes) -> Any:
    """Run a piece of the installed module, as importing it would."""
    return eval(source.strip(), {"__builtins__": {}}, _NAMES)


def _may_match(pattern: str, text: str) -> bool:
    """Rule most patterns out by the letters that they begin with, as each is slow to compile."""
    start = _LITERAL_START.match(pattern)
    return "|" in pattern or start is None or start[1].replace("\\", "") in text


class _SourceProvider:
    """A genai-prices `Provider` that is still a stretch of source code."""

    def __init__(self, source: bytes, start: int, end: int) -> None:
        self._source = source
        self._first = end if (at := source.find(_MODELS, start, end)) < 0 else at
        self._last = source.rfind(_MODELS_END, start, end)
        self._header = source[start : self._first]

    def __getattr__(self, name: str) -> Any:
        field = re.search(rb"(?s)\n {8}%b=(.*?),(?=\n {8}\w|\Z)" % name.encode(), self._header)
        value = field and _evaluate(field[1])
        setattr(self, name, value)
        return value

    def candidates(self, name: str) -> Iterator[Any]:
        source = self._source
        for clause in _CLAUSE.finditer(source, self._first, self._last):
            text = clause[2].decode().replace("\\\\", "\\")
            if _may_match(text, name) if clause[1] == b"regex" else text.lower() in name:
                start = source.rfind(_MODEL, 0, clause.start())
                end = source.find(_MODEL, clause.end(), self._last)
                yield _evaluate(source[start : end if end > 0 else self._last].removesuffix(b","))


def _source() -> bytes:
    spec = find_spec("genai_prices")
    path = Path(spec.origin).with_name("data.py") if spec and spec.origin else None
    return path.read_bytes() if path and path.exists() else b""


@cache
def _providers() -> Sequence[Any]:
    source = _source()
    starts = [found.start() for found in _PROVIDER.finditer(source)]
    if starts and source.count(_MODEL) == source.count(b"ModelInfo("):
        return [_SourceProvider(source, *ends) for ends in pairwise([*starts, len(source)])]
    from genai_prices.data import providers

    return providers


def _matches(clause: Any, text: str) -> bool:
    if clause is None:
        return False
    ((kind, value),) = vars(clause).items()
    match kind:
        case "or_":
            return any(_matches(part, text) for part in value)
        case "and_":
            return all(_matches(part, text) for part in value)
        case "regex":
            return re.search(value, text) is not None
        case "starts_with":
            return text.startswith(value.lower())
        case "ends_with":
            return text.endswith(value.lower())
        case "contains":
            return value.lower() in text
    return bool(text == value.lower())


def _named(hint: str) -> list[Any]:
    exact = [provider for provider in _providers() if provider.id == hint]
    return exact or [each for each in _providers() if _matches(each.provider_match, hint)][:1]


def _listings(provider: Any, name: str) -> Iterator[Listing]:
    resold = [each for other in provider.fallback_model_providers or () for each in _named(other)]
    for spelling in dict.fromkeys([name, _COMPACT_DATE.sub(r"-\1-\2-\3", name)]):
        for seller in [provider, *resold]:
            lazy = isinstance(seller, _SourceProvider)
            for model in seller.candidates(spelling) if lazy else seller.models:
                if _matches(model.match, spelling):
                    yield Listing(model, seller is not provider)
                    return


def _sellers(name: str, hint: str | None, base_url: str | None) -> Iterator[tuple[Any, str]]:
    # The address is the best witness: ChatOpenAI says "openai" whoever it talks to.
    if base_url and base_url.startswith("https://"):
        hosts = (each for each in _providers() if _may_match(each.api_pattern, base_url))
        yield from ((host, name) for host in hosts if re.match(host.api_pattern, base_url))
    if hint:
        for word in dict.fromkeys([hint, re.split("[-_]", hint)[0]]):  # As in azure_openai.
            yield from ((provider, name) for provider in _named(word))
    vendor, *rest = re.split("[/:]", name, maxsplit=1)
    if rest:  # As gateways write it: groq/llama-3.3-70b-versatile.
        yield from ((provider, rest[0]) for provider in _named(vendor))
    yield from ((each, name) for each in _providers() if _matches(each.model_match, name))
    yield from ((provider, name) for resort in _LAST_RESORTS for provider in _named(resort))


def search(model: str, provider: str | None, base_url: str | None) -> Iterator[Listing]:
    """The entries that may be this model, likeliest first."""
    name = model.strip().lower().removeprefix("models/")
    for seller, spelling in _sellers(name, provider and provider.lower(), base_url):
        yield from _listings(seller, spelling)


def rates_at(listing: Listing, now: float) -> dict[str | None, dict[str, Any]]:
    """Dollar rates by service tier (None is the standard one), under genai-prices' names."""
    moment = datetime.datetime.fromtimestamp(now, datetime.UTC)
    prices = listing.model.prices
    if isinstance(prices, list):
        in_force = [each for each in prices if _in_force(each.constraint, moment)]
        prices = (in_force or prices[:1])[-1].prices if prices else _Record()
    tiers: dict[str | None, dict[str, Any]] = {None: _given(prices)}
    for variant in reversed(() if listing.resold else listing.model.price_variants or ()):
        if list(variant.when) == ["service_tier"] and _in_force(variant.constraint, moment):
            tier = variant.when["service_tier"]
            tiers[tier] = tiers.get(tier, tiers[None]) | _given(variant.prices)
    return tiers


def _given(prices: Any) -> dict[str, Any]:
    return {name: rate for name, rate in vars(prices).items() if rate is not None}


def _in_force(constraint: Any, moment: datetime.datetime) -> bool:
    if constraint is None:
        return True
    if start_date := getattr(constraint, "start_date", None):
        return bool(moment.date() >= start_date)
    start, end, clock = constraint.start_time, constraint.end_time, moment.timetz()
    return bool(start <= clock < end if start <= end else not end <= clock < start)
