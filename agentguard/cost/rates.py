"""The arithmetic of one model's price, in integers."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from agentguard.cost.catalog import Listing
from agentguard.engine.records import Usage

Source = Literal["own", "local", "listed", "assumed"]
Units = Mapping[str, int]
"""What a reply counts besides its `Usage`, under genai-prices' names."""

NO_UNITS: Units = {}

STANDARD_TIERS = frozenset(
    {None, "default", "standard", "auto", "on_demand", "unspecified", "traffic_type_unspecified"}
)
PREMIUM_TIERS = frozenset({"priority", "fast", "ultrafast"})
_ASSUMED_PREMIUM = 2  # The listed ones are mostly 1.7 to 2 times the standard rates.

# Dollars for a thousand uses of a tool that the provider runs, where the list has no rate.
_ASSUMED_FEES: dict[str, int | Decimal] = {
    "web_searches": 10,
    "storage_searches": Decimal("2.5"),
    "code_sessions": 30,
    "generated_images": 170,
}

# Rates are billionths of a nano-dollar a token, as some listed prices have many digits.
_PARTS = 10**9
_PER_MILLION = 10**12
_PER_THOUSAND = 10**15


class _Rates(Struct):
    """What applies to a call whose prompt has more than `above` tokens."""

    above: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    reasoning: int
    input_audio: int
    output_audio: int
    request: int
    for_prompt: dict[str, int]
    """What one of each unit adds to the plain rates, as does the next."""
    for_reply: dict[str, int]
    most_input: int = 0
    most_input_1h: int = 0
    """The same, where a one-hour cache may be written."""
    most_output: int = 0

    def __post_init__(self) -> None:
        is_speech_model = self.output_audio > self.output
        plain = max(self.input, self.input_audio if is_speech_model else 0)
        self.most_input = max(plain, self.cache_write)
        self.most_input_1h = max(plain, self.cache_write_1h)
        media = max(self.for_reply["output_image_tokens"], self.for_reply["output_video_tokens"], 0)
        self.most_output = max(self.output + media, self.reasoning, self.output_audio)


def _rates_above(above: int, listed: Mapping[str, Any], times: int) -> _Rates:
    def rate(name: str, otherwise: int, scale: int = _PER_MILLION * times) -> int:
        dollars = listed.get(name)
        if dollars is None:
            return otherwise
        if not isinstance(dollars, Decimal):
            reached = [tier for tier in dollars.tiers if tier.start <= above]
            dollars = max(reached, key=lambda tier: tier.start).price if reached else dollars.base
        return int(dollars * scale)

    plain_input, plain_output = rate("input_mtok", 0), rate("output_mtok", 0)
    cache_read = rate("cache_read_mtok", plain_input)
    cache_write = rate("cache_write_mtok", plain_input)
    for_prompt = {"cache_audio_read_tokens": rate("cache_audio_read_mtok", cache_read) - cache_read}
    for media in ("image", "video"):
        fresh = rate(f"input_{media}_mtok", plain_input) - plain_input
        cached = rate(f"cache_{media}_read_mtok", cache_read) - cache_read
        # The count of a medium's input includes the part that was read from the cache.
        for_prompt |= {f"input_{media}_tokens": fresh, f"cache_{media}_read_tokens": cached - fresh}
    for_reply = {
        f"output_{kind}_tokens": rate(f"output_{kind}_mtok", plain_output) - plain_output
        for kind in ("image", "video", "citation")
    }
    for unit, assumed in _ASSUMED_FEES.items() if listed else ():
        for_reply[unit] = rate(f"{unit}_kcount", int(assumed * _PER_THOUSAND), _PER_THOUSAND)
    return _Rates(
        above,
        plain_input,
        plain_output,
        cache_read,
        cache_write,
        rate("cache_write_1h_mtok", cache_write),
        rate("output_reasoning_mtok", plain_output),
        rate("input_audio_mtok", plain_input),
        rate("output_audio_mtok", plain_output),
        rate("requests_kcount", 0, _PER_THOUSAND),
        for_prompt,
        for_reply,
    )


def _ladder(listed: Mapping[str, Any], times: int) -> list[_Rates]:
    """The rates for each length of prompt, longest first."""
    starts = {tier.start for rate in listed.values() for tier in getattr(rate, "tiers", ())}
    return [_rates_above(above, listed, times) for above in sorted({-1, *starts}, reverse=True)]


class Price:
    """What a model costs at present. A call's fraction of a nano-dollar is rounded up."""

    __slots__ = ("_ladders", "by_tier", "last_bill", "listing", "markup", "served", "source")

    def __init__(
        self,
        by_tier: Mapping[str | None, Mapping[str, Any]],
        source: Source,
        listing: Listing | None = None,
    ) -> None:
        self.by_tier = by_tier
        """Dollar rates for each service tier, as `catalog.rates_at` gives them."""
        self.source = source
        self.listing = listing
        self.last_bill: tuple[Price, str | None] | None = None
        """The price and tier of the last call to this name. A gateway, a deployment or an account
        can choose dearer ones than a request shows, and is likely to do so again."""
        self.markup = 1.0
        """How many times its ceiling a gateway said that the last call to this name cost."""
        self.served: dict[str, Price] = {}
        """For a name that is not listed, up to two models that have answered to it."""
        self._ladders: dict[str | None, list[_Rates]] = {}

    @property
    def assumed(self) -> bool:
        return self.source == "assumed"

    @property
    def stands_for(self) -> "tuple[str, Price] | None":
        """The one model behind a name such as a deployment's. A router may choose any."""
        served = [*self.served.items()]
        return served[0] if len(served) == 1 else None

    @property
    def audio_premium(self) -> float:
        """How many times a token of sound may cost what `ceiling` allows for it."""
        rates = self._rates(0, None)
        return max(1, rates.input_audio / rates.most_input) if rates.most_input else 1

    @property
    def context_window(self) -> int | None:
        return self.listing.model.context_window if self.listing else None

    def _rates(self, input_tokens: int, tier: str | None) -> _Rates:
        is_premium = tier in PREMIUM_TIERS and self.source == "listed"
        tier = tier if is_premium or tier in self.by_tier else None
        if (ladder := self._ladders.get(tier)) is None:
            times = 1 if tier in self.by_tier else _ASSUMED_PREMIUM
            ladder = _ladder(self.by_tier.get(tier, self.by_tier[None]), times)
            self._ladders[tier] = ladder
        for rates in ladder:
            if input_tokens > rates.above:
                break
        return rates

    def cost(self, usage: Usage, units: Units = NO_UNITS) -> tuple[int, int]:
        """Nano-dollars for the prompt, and for the reply with the fees of the provider's tools."""
        prompt, reply, read, written, kept_1h, reasoning, heard, spoken, service_tier = usage
        if kept_1h > written:  # Some servers report totals that leave out their own details.
            written = kept_1h
        if read + written > prompt:
            prompt += read + written
        if reasoning + spoken > reply:
            reply += reasoning + spoken
        rates = self._rates(prompt, service_tier)
        for_prompt = prompt * rates.input + (rates.request if prompt or reply else 0)
        for_reply = reply * rates.output
        if read or written or heard:
            heard = max(0, heard - units.get("cache_audio_read_tokens", 0))
            for_prompt += (
                min(heard, prompt - read - written) * (rates.input_audio - rates.input)
                + read * (rates.cache_read - rates.input)
                + written * (rates.cache_write - rates.input)
                + kept_1h * (rates.cache_write_1h - rates.cache_write)
            )
        if reasoning or spoken:
            for_reply += reasoning * (rates.reasoning - rates.output)
            for_reply += spoken * (rates.output_audio - rates.output)
        for unit, count in units.items():
            for_prompt += count * rates.for_prompt.get(unit, 0)
            for_reply += count * rates.for_reply.get(unit, 0)
        return max(0, -(-for_prompt // _PARTS)), max(0, -(-for_reply // _PARTS))

    def lacks_a_rate(self, usage: Usage, units: Units = NO_UNITS) -> bool:
        """Whether any part of this call's cost is assumed."""
        listed, tier = self.by_tier[None], usage.service_tier
        if self.source == "assumed":
            return True
        if (
            listed
            and units
            and any(u in units and f"{u}_kcount" not in listed for u in _ASSUMED_FEES)
        ):
            return True
        if self.source != "listed" or not listed or self.listing is None:
            return False  # The user's own rates are for all tokens, at every tier.
        return bool(
            (tier not in STANDARD_TIERS and (self.listing.resold or tier not in self.by_tier))
            or (usage.cache_write_1h_tokens and "cache_write_1h_mtok" not in listed)
            or (usage.output_audio_tokens and "output_audio_mtok" not in listed)
            or ("output_image_tokens" in units and "output_image_mtok" not in listed)
        )

    def ceiling(
        self,
        input_tokens: int,
        output_tokens: int,
        service_tier: str | None = None,
        *,
        may_cache: bool = True,
    ) -> int:
        """The most that a call of this size can cost, at the service tier that it asks for.

        Pass `may_cache=False` for a request that is known not to ask for a one-hour cache.
        """
        likely = behind[1] if self.served and (behind := self.stands_for) else self
        most = _ceiling(
            likely._rates(input_tokens, service_tier), input_tokens, output_tokens, may_cache
        )
        if self.last_bill is not None:
            price, tier = self.last_bill
            if price.source == "local":  # Only a reply could show that this name is free.
                return 0
            billed = price._rates(input_tokens, tier)
            most = max(most, _ceiling(billed, input_tokens, output_tokens, may_cache))
        return most if self.markup == 1 else math.ceil(most * self.markup)


def _ceiling(rates: _Rates, input_tokens: int, output_tokens: int, may_cache: bool) -> int:
    for_input = rates.most_input_1h if may_cache else rates.most_input
    for_prompt = input_tokens * for_input + rates.request
    return -(-for_prompt // _PARTS) - (-output_tokens * rates.most_output // _PARTS)
