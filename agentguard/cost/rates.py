"""The arithmetic of one model's price, in integers."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct

from agentguard.engine.records import Usage
from agentguard.runtime import faults

# Rates are billionths of a nano-dollar a token, as some listed prices have many digits.
_PARTS = 10**9
_PER_MILLION = 10**12
_PER_THOUSAND = 10**15


class _Rates(Struct, gc=False):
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
    most_input: int = 0
    most_input_1h: int = 0
    """The same, where a one-hour cache may be written."""
    most_output: int = 0

    def __post_init__(self) -> None:
        is_speech_model = self.output_audio > self.output
        plain = max(self.input, self.input_audio if is_speech_model else 0)
        self.most_input = max(plain, self.cache_write)
        self.most_input_1h = max(plain, self.cache_write_1h)
        self.most_output = max(self.output, self.reasoning, self.output_audio)


def _rates_above(above: int, listed: Mapping[str, Any]) -> _Rates:
    def rate(name: str, otherwise: int, scale: int = _PER_MILLION) -> int:
        dollars = listed.get(name)
        if dollars is None:
            return otherwise
        if not isinstance(dollars, Decimal):
            reached = [tier for tier in dollars.tiers if tier.start <= above]
            dollars = max(reached, key=lambda tier: tier.start).price if reached else dollars.base
        return int(dollars * scale)

    plain_input, plain_output = rate("input_mtok", 0), rate("output_mtok", 0)
    cache_write = rate("cache_write_mtok", plain_input)
    return _Rates(
        above,
        plain_input,
        plain_output,
        rate("cache_read_mtok", plain_input),
        cache_write,
        rate("cache_write_1h_mtok", cache_write),
        rate("output_reasoning_mtok", plain_output),
        rate("input_audio_mtok", plain_input),
        rate("output_audio_mtok", plain_output),
        rate("requests_kcount", 0, _PER_THOUSAND),
    )


def _ladder(listed: Mapping[str, Any]) -> list[_Rates]:
    """The rates for each length of prompt, longest first."""
    starts = {tier.start for rate in listed.values() for tier in getattr(rate, "tiers", ())}
    return [_rates_above(above, listed) for above in sorted({-1, *starts}, reverse=True)]


class Price:
    """What a model costs at present. A call's fraction of a nano-dollar is rounded up."""

    __slots__ = ("_ladders", "_standard", "_warning", "assumed", "context_window", "last_tier")

    def __init__(
        self,
        by_service_tier: Mapping[str | None, Mapping[str, Any]],
        context_window: int | None = None,
        *,
        warning: str | None = None,
    ) -> None:
        self._ladders = {tier: _ladder(listed) for tier, listed in by_service_tier.items()}
        self._standard = self._ladders[None]
        self._warning = warning
        self.assumed = warning is not None
        self.context_window = context_window
        self.last_tier: str | None = None
        """The service tier of the last bill, which an account can set for all its requests."""

    def _rates(self, input_tokens: int, service_tier: str | None) -> _Rates:
        for rates in self._ladders.get(service_tier, self._standard):
            if input_tokens > rates.above:
                break
        return rates

    def cost(self, usage: Usage) -> tuple[int, int]:
        """Nano-dollars for the prompt, and for the reply."""
        if self._warning is not None:
            # Not at look-up: a deployment's name is unknown, but its reply may name the model.
            faults.warn_once(self._warning, self._warning)
        prompt, reply, read, written, kept_1h, reasoning, heard, spoken, service_tier = usage
        if kept_1h > written:  # Some servers report totals that leave out their own details.
            written = kept_1h
        if read + written > prompt:
            prompt += read + written
        if reasoning + spoken > reply:
            reply += reasoning + spoken
        if service_tier:
            self.last_tier = service_tier
        rates = self._rates(prompt, service_tier)
        for_prompt = prompt * rates.input + (rates.request if prompt or reply else 0)
        for_reply = reply * rates.output
        if read or written or heard:
            for_prompt += (
                min(heard, prompt - read - written) * (rates.input_audio - rates.input)
                + read * (rates.cache_read - rates.input)
                + written * (rates.cache_write - rates.input)
                + kept_1h * (rates.cache_write_1h - rates.cache_write)
            )
        if reasoning or spoken:
            for_reply += reasoning * (rates.reasoning - rates.output)
            for_reply += spoken * (rates.output_audio - rates.output)
        return -(-for_prompt // _PARTS), -(-for_reply // _PARTS)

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
        rates = self._rates(input_tokens, service_tier)
        if self.last_tier != service_tier:
            billed = self._rates(input_tokens, self.last_tier)
            rates = billed if billed.input > rates.input else rates
        for_input = rates.most_input_1h if may_cache else rates.most_input
        for_prompt = input_tokens * for_input + rates.request
        return -(-for_prompt // _PARTS) - (-output_tokens * rates.most_output // _PARTS)
