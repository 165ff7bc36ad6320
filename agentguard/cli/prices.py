"""`agentguard prices`."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

import click

from agentguard.cli.output import Column, json_option, print_json, print_table, say
from agentguard.cost import price_list
from agentguard.cost.prices import PriceBook
from agentguard.cost.rates import Price
from agentguard.settings import load

_PER = {"mtok": "million tokens", "kcount": "thousand"}
_SOURCES = {
    "own": "Your own entry in the `prices` setting.",
    "local": "It runs on your hardware, so it is free.",
    "assumed": "It is not listed, so these rates are assumed. Price it in the `prices` setting.",
}


@dataclass(frozen=True, slots=True)
class Rate:
    name: str
    dollars: Decimal
    per: str
    tier: str
    above_tokens: int | None = None
    """It applies to the whole of a call whose prompt is longer than this."""


@click.group("prices")
def command() -> None:
    """Show a model's rates, or fetch a newer price list."""


@command.command()
@click.argument("model")
@click.option("--provider", help="Who serves it, such as azure, aws or groq.")
@click.option("--base-url", metavar="URL", help="The address that your client calls.")
@json_option
def show(model: str, provider: str | None, base_url: str | None, as_json: bool) -> None:
    """Show the rates that MODEL is charged at now, their source and their date."""
    settings = load()
    origin = price_list.origin(settings.home)
    price = PriceBook(settings.prices).lookup(model, provider, base_url)
    listing = price.listing if price.source == "listed" else None
    rates = list(_rates(price))
    if as_json:
        print_json(
            {
                "model": model,
                "source": price.source,
                "listed_as": listing and {"provider": listing.seller, "model": listing.model.id},
                "price_list": origin._asdict() | {"file": origin.file and str(origin.file)},
                "rates": rates,
            }
        )
        return
    say(model, "bold")
    say(f"Listed as {listing.model.id} at {listing.seller}." if listing else _SOURCES[price.source])
    say(f"Price list: {origin}\n")
    if not rates:
        say("No charge.")
        return
    print_table(
        ["Tier", "Rate", Column("Dollars", numeric=True), "Per", "For a prompt of"],
        (
            [
                rate.tier,
                rate.name,
                f"{rate.dollars.normalize():f}",
                rate.per,
                f"over {rate.above_tokens:,} tokens" if rate.above_tokens else "",
            ]
            for rate in rates
        ),
    )


@command.command()
@click.option("--url", help="Fetch it from a mirror, and not from genai-prices' own address.")
def update(url: str | None) -> None:
    """Fetch genai-prices' latest list into the store's folder, for Guards built from now on."""
    home = load().home
    models = price_list.update(home, url)
    say(f"Saved the prices of {models:,} models in {price_list.origin(home).file}.")


def _rates(price: Price) -> Iterator[Rate]:
    """The standard rates, then those of each tier that differ from them."""
    for tier, listed in price.by_tier.items():
        for key, rate in listed.items():
            name, _, unit = key.rpartition("_")
            if unit not in _PER or (tier and rate == price.by_tier[None].get(key)):
                continue
            steps = [(None, getattr(rate, "base", rate))]
            steps += [(longer.start, longer.price) for longer in getattr(rate, "tiers", ())]
            for above, dollars in steps:
                yield Rate(name.replace("_", " "), dollars, _PER[unit], tier or "standard", above)
