"""What a finished call cost. The provider's reply decides, unless the user has set a price."""

import re
from functools import lru_cache
from operator import add
from typing import TYPE_CHECKING

from msgspec import Struct

from agentguard.cost.prices import PriceBook, is_local_runtime, may_run_here
from agentguard.cost.rates import NO_UNITS, PREMIUM_TIERS, STANDARD_TIERS, Price, Units
from agentguard.engine.messages import ModelReply
from agentguard.engine.money import to_nanos
from agentguard.engine.records import Usage
from agentguard.runtime import faults

if TYPE_CHECKING:
    from agentguard.providers.requests import ModelRequest

_BYTES_PER_TOKEN = 4
_MOST_MARKUP = 10  # Beyond this, a stated cost is more likely to hold a fee than a dearer rate.
_ROUTER = re.compile(r"auto|rout", re.IGNORECASE)
_LOCAL = Price({None: {}}, "local")


class Bill(Struct):
    model: str
    """The name that was asked for, unless another model answered."""
    usage: Usage
    """With the calls that the provider made on the way."""
    context_window: int | None
    nanos: int = 0
    input_nanos: int = 0
    assumed: bool = False


def bill_for(
    prices: PriceBook,
    asked: Price,
    request: "ModelRequest",
    reply: ModelReply,
    usage: Usage,
    hour_cache: bool,
) -> Bill:
    """Price a reply. `usage` is the reply's own, with our counts for what it left out.

    `asked` is the request's price, and `hour_cache` says that it asks for a one-hour cache.
    """
    model, price, unsure = _answering_model(prices, request, asked, reply.model)
    bill = Bill(model, _with_requested(usage, request, reply, hour_cache), price.context_window)
    if reply.free:
        return bill
    own = prices.has_own(model)
    signed = reply.signed_local and may_run_here(model, request.base_url)
    if (signed or price.source == "local") and not own and reply.cost is None:
        _say_free(model, request)
        asked.last_bill = _LOCAL, None
        return bill
    usual = price is asked and bill.usage.service_tier in STANDARD_TIERS
    asked.last_bill = None if usual else (price, bill.usage.service_tier)
    if (
        asked.assumed
        and reply.model
        and len(asked.served) < 2
        and not _ROUTER.search(request.model)
    ):
        asked.served[model] = price

    _add(bill, price, bill.usage, _units(reply, usage, price))
    for name, side in reply.side_calls:
        theirs = prices.lookup(name, request.provider, request.base_url) if name else price
        _add(bill, theirs, side, NO_UNITS)
        bill.usage = Usage._make([*map(add, bill.usage[:-1], side[:-1]), bill.usage.service_tier])
    bill.assumed |= unsure

    if reply.cost is not None and not own:
        stated = to_nanos(reply.cost)
        bill.input_nanos = stated * bill.input_nanos // bill.nanos if bill.nanos else 0
        bill.nanos, bill.assumed = stated, False
        if not request.provider_tools:
            _note_markup(asked, bill, hour_cache)
    elif price.assumed:
        _say_assumed(model)
    return bill


def _note_markup(asked: Price, bill: Bill, hour_cache: bool) -> None:
    """Later calls reserve as much more as a gateway has charged for this one."""
    sent, got, *_, tier = bill.usage
    expected = asked.ceiling(sent, got, tier, may_cache=hour_cache) / asked.markup
    asked.markup = min(max(1, bill.nanos / expected), _MOST_MARKUP) if expected else 1


def _answering_model(
    prices: PriceBook, request: "ModelRequest", asked: Price, answered: str | None
) -> tuple[str, Price, bool]:
    """The name and the price that apply, and whether they only stand in for an unlisted model's."""
    name = request.model
    if not answered and asked.served and (behind := asked.stands_for):
        answered = behind[0]
    if not answered or answered == name or _is_short_for(answered, name) or prices.has_own(name):
        return name, asked, False
    price = prices.lookup(answered, request.provider, request.base_url)
    if price.assumed:
        is_snapshot = name.rpartition("/")[2].lower() in answered.lower()
        return name, asked, asked.source == "listed" and not is_snapshot
    is_listed_alike = price.listing and asked.listing and price.listing.model is asked.listing.model
    if is_listed_alike and not prices.has_own(answered):
        return name, asked, False
    return answered, price, False


@lru_cache(1024)
def _is_short_for(answered: str, asked: str) -> bool:
    """Replies leave out a region, a vendor or a variant such as `:free`, which sets the price."""
    return bool(re.search(rf"(?i)(^|[/.]){re.escape(answered)}(-v\d+)?(:.*)?$", asked))


def _with_requested(
    usage: Usage, request: "ModelRequest", reply: ModelReply, hour_cache: bool
) -> Usage:
    """Where the reply is silent, what the request asked for was given."""
    if usage.service_tier is None and request.service_tier in PREMIUM_TIERS:
        usage = usage._replace(service_tier=request.service_tier)
    if hour_cache and usage.cache_write_tokens and not usage.cache_write_1h_tokens:
        unsplit = usage.cache_write_tokens - reply.units.get("cache_write_5m_tokens", 0)
        usage = usage._replace(cache_write_1h_tokens=max(0, unsplit))
    return usage


def _units(reply: ModelReply, usage: Usage, price: Price) -> Units:
    """A framework may keep a generated picture and drop the count of its tokens."""
    said = reply.message
    if said is None or not said.attachments or "output_image_tokens" in reply.units:
        return reply.units
    if "output_image_mtok" not in price.by_tier[None]:
        return reply.units
    rest = usage.reasoning_tokens + len(said.text) // _BYTES_PER_TOKEN
    return {**reply.units, "output_image_tokens": max(0, usage.output_tokens - rest)}


def _add(bill: Bill, price: Price, usage: Usage, units: Units) -> None:
    for_prompt, for_reply = price.cost(usage, units)
    bill.input_nanos += for_prompt
    bill.nanos += for_prompt + for_reply
    bill.assumed |= price.lacks_a_rate(usage, units)


def _say_assumed(model: str) -> None:
    faults.warn_once(
        f"assumed {model}",
        f"no price is known for the model {model!r}, so $5 in and $25 out per million tokens "
        f"is assumed. Set prices={{{model!r}: ...}} to a listed model's name, to 'free', or to "
        "{'input_per_million': 1.00, 'output_per_million': 4.00}.",
    )


def _say_free(model: str, request: "ModelRequest") -> None:
    """A local runtime's own client leaves no doubt. A client for a hosted API does."""
    if not is_local_runtime(request.provider):
        faults.warn_once(
            f"free {model}",
            f"the model {model!r} seems to run on this machine, so it is counted as free. "
            f"If it is billed, set prices={{{model!r}: ...}}.",
        )
