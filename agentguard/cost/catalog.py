"""Finding a model in the price list of genai-prices."""

import datetime
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from agentguard.cost.price_list import price_list

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Where a bare name is looked for when no provider claims it: embeddings, Bedrock and vendor/model.
_LAST_RESORTS = ("openai", "aws", "cohere", "openrouter")
# Anthropic's fast mode and a batch's discount are priced as service tiers are.
_TIER_CONDITIONS = (["service_tier"], ["speed"], ["processing"])


class Listing(NamedTuple):
    model: "ModelInfo"
    seller: str
    resold: bool
    """Listed under its maker, whose service tiers may not be the seller's."""


def search(model: str, provider: str | None, base_url: str | None) -> Iterator[Listing]:
    """The entries that may be this model, likeliest first."""
    name = model.strip().lower().removeprefix("models/")
    for spelling, provider_id, url in _guesses(name, provider, base_url):
        with suppress(LookupError):
            seller, found = price_list().find_provider_model(spelling, None, provider_id, url)
            yield Listing(found, seller.id, resold=all(found is not own for own in seller.models))


def _guesses(
    name: str, hint: str | None, base_url: str | None
) -> Iterator[tuple[str, str | None, str | None]]:
    """A spelling of the name, with the id or the address of a provider that may sell it."""
    # The address is the best witness: ChatOpenAI says "openai" whoever it talks to.
    if base_url and base_url.startswith("https://"):
        yield name, None, base_url
    if name.startswith("arn:aws"):  # As in arn:aws:bedrock:us-east-1::foundation-model/NAME.
        yield name.rpartition("/")[2], "aws", None
    if hint:
        yield name, hint, None
        yield name, re.split("[-_]", hint)[0], None  # As in azure_openai.
    vendor, *rest = re.split("[/:]", name, maxsplit=1)
    if rest:  # As gateways write it: groq/llama-3.3-70b-versatile.
        yield rest[0], vendor, None
    yield name, None, None
    yield from ((name, resort, None) for resort in _LAST_RESORTS)


def rates_at(listing: Listing, now: float) -> dict[str | None, dict[str, Any]]:
    """Dollar rates by service tier (None is the standard one), under genai-prices' names."""
    moment = datetime.datetime.fromtimestamp(now, datetime.UTC)
    contexts: dict[str | None, dict[str, str]] = {None: {}}
    for variant in listing.model.price_variants or ():
        in_force = variant.constraint is None or variant.constraint.active(moment)
        if in_force and list(variant.when) in _TIER_CONDITIONS:
            contexts[next(iter(variant.when.values()))] = variant.when
    return {
        tier: {
            name: rate
            for name, rate in vars(listing.model.get_prices(moment, context)).items()
            if rate is not None
        }
        for tier, context in contexts.items()
    }
