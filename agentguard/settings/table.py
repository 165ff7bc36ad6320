"""Every setting: its type, its default and its reader."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypedDict
from urllib.parse import urlsplit

import platformdirs

from agentguard.cost.budgets import Budget, parse_budgets
from agentguard.cost.prices import parse_prices
from agentguard.db import urls as db_urls
from agentguard.db.location import Location, Server
from agentguard.engine.money import Dollars, parse_dollars
from agentguard.engine.rules import LoopLimits, ToolRule, parse_tools
from agentguard.engine.trips import Trip
from agentguard.ledger.urls import parse_ledger, without_secrets
from agentguard.privacy.options import ScrubOptions, parse_recognizers
from agentguard.runtime.errors import SettingsError
from agentguard.settings import values
from agentguard.settings.values import Reader, choice, limit, optional, structured, switch

_LOOPS = LoopLimits()
_SCRUB = ScrubOptions()


class Options(TypedDict, total=False):
    """The settings as keyword arguments."""

    max_repeats: int | None
    max_cycles: int | None
    max_error_streak: int | None
    max_no_progress: int | None
    max_polls: int | None
    max_steps: int | None
    max_cost: Dollars | None
    max_seconds: float | str | None
    cooldown: float | str | None
    mode: Literal["enforce", "observe"]
    strict_cost: bool
    watch_http: bool
    budgets: Sequence[Budget] | None
    daily_budget: Dollars | None
    ledger: str | None
    ledger_down: Literal["refuse", "allow"]
    prices: Mapping[str, str | Mapping[str, Dollars]] | None
    tools: Mapping[str, ToolRule] | None
    home: str | os.PathLike[str]
    label_keys: Sequence[str]
    store: str | None
    store_key: str | None
    service: str | None
    metadata_ttl: str | timedelta | None
    payloads: bool
    payload_ttl: str | timedelta
    ner_model: str | os.PathLike[str] | None
    scrub_language: str
    scrub_recognizers: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    scrub_allow: Sequence[str]
    on_trip: Sequence[Callable[[Trip], object]] | Callable[[Trip], object] | None
    webhook: str | None
    pagerduty_key: str | None
    pagerduty_url: str
    otlp: bool
    otlp_text: bool
    dashboard_token: str | None


def _scalar(default: object, read: Reader[object], *, secret: bool = False) -> Any:
    return field(default=default, repr=not secret, metadata={"read": read})


def _collection(empty: Callable[[], object], read: Reader[object]) -> Any:
    return field(default_factory=empty, hash=False, metadata={"read": read})


@dataclass(frozen=True, kw_only=True)
class Settings:
    max_repeats: int | None = _scalar(_LOOPS.max_repeats, limit(2))
    max_cycles: int | None = _scalar(_LOOPS.max_cycles, limit(2))
    max_error_streak: int | None = _scalar(_LOOPS.max_error_streak, limit(1))
    max_no_progress: int | None = _scalar(_LOOPS.max_no_progress, limit(2))
    max_polls: int | None = _scalar(_LOOPS.max_polls, limit(2))
    max_steps: int | None = _scalar(150, limit(1))
    max_cost: Decimal | None = _scalar(Decimal(10), optional(parse_dollars))
    max_seconds: float | None = _scalar(None, optional(values.seconds))
    cooldown: float | None = _scalar(900.0, optional(values.seconds))
    mode: Literal["enforce", "observe"] = _scalar("enforce", choice("enforce", "observe"))
    strict_cost: bool = _scalar(False, switch)
    watch_http: bool = _scalar(True, switch)
    budgets: tuple[Budget, ...] = _collection(tuple, structured(parse_budgets, []))
    daily_budget: Decimal | None = _scalar(None, optional(parse_dollars))
    ledger: str | None = _scalar(None, optional(parse_ledger), secret=True)
    ledger_down: Literal["refuse", "allow"] = _scalar("refuse", choice("refuse", "allow"))
    prices: Mapping[str, Any] = _collection(dict, structured(parse_prices, {}))
    tools: Mapping[str, ToolRule] = _collection(dict, structured(parse_tools, {}))
    home: Path = field(
        default_factory=lambda: platformdirs.user_data_path("agentguard", appauthor=False),
        metadata={"read": values.folder},
    )
    label_keys: tuple[str, ...] = _scalar((), values.words)
    store: str | None = _scalar(None, db_urls.parse_store, secret=True)
    store_key: str | None = _scalar(None, optional(values.text), secret=True)
    service: str | None = field(
        default_factory=lambda: os.environ.get("OTEL_SERVICE_NAME", "").strip() or None,
        metadata={"read": optional(values.text)},
    )
    metadata_ttl: float | None = _scalar(None, optional(values.lifetime))
    payloads: bool = _scalar(True, switch)
    payload_ttl: float = _scalar(values.MAX_TTL_SECONDS, values.retention)
    ner_model: str | None = _scalar(None, optional(values.text))
    scrub_language: str = _scalar(_SCRUB.language, values.text)
    scrub_recognizers: tuple[Any, ...] = _collection(tuple, structured(parse_recognizers, []))
    scrub_allow: tuple[str, ...] = _scalar((), values.words)
    on_trip: tuple[Callable[[Trip], object], ...] = _collection(tuple, values.callables)
    webhook: str | None = _scalar(None, optional(values.web_address), secret=True)
    pagerduty_key: str | None = _scalar(None, optional(values.text), secret=True)
    pagerduty_url: str = _scalar("https://events.pagerduty.com/v2/enqueue", values.web_address)
    otlp: bool = _scalar(False, switch)
    otlp_text: bool = _scalar(False, switch)
    dashboard_token: str | None = _scalar(None, optional(values.text), secret=True)

    sources: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """Where each setting that is not at its default came from."""

    @property
    def location(self) -> Location:
        """Where the store is."""
        if self.store is None:
            return self.home
        if self.store_key is None:
            raise SettingsError(
                "A shared store needs store_key. Set AGENTGUARD_STORE_KEY to the same secret on "
                "every host; `openssl rand -hex 32` makes one."
            )
        return Server.of(self.store, self.store_key, self.home)

    @property
    def loop_limits(self) -> LoopLimits:
        return LoopLimits(**{each.name: getattr(self, each.name) for each in fields(LoopLimits)})

    @property
    def all_budgets(self) -> tuple[Budget, ...]:
        daily = () if self.daily_budget is None else (Budget(self.daily_budget, per="day"),)
        return tuple(dict.fromkeys((*self.budgets, *daily)))

    @property
    def scrub_options(self) -> ScrubOptions:
        return ScrubOptions(
            ner_model=self.ner_model,
            language=self.scrub_language,
            recognizers=self.scrub_recognizers,
            allow=self.scrub_allow,
        )

    def shown(self) -> Iterator[tuple[str, str, str]]:
        """Each setting's name, value and source, with secrets hidden."""
        for name in READERS:
            yield name, _show(name, getattr(self, name)), self.sources.get(name, "default")


READERS: dict[str, Reader[object]] = {
    each.name: each.metadata["read"] for each in fields(Settings) if each.metadata
}


def _show(name: str, value: Any) -> str:
    if value is None or value in ((), {}):
        return "none"
    if name in ("pagerduty_key", "store_key", "dashboard_token"):
        return "(set)"
    if name == "store":
        return db_urls.without_secrets(value)
    if name == "ledger":
        return without_secrets(value)
    if name == "webhook":
        return f"{urlsplit(value).hostname} (the rest is hidden)"
    if name.endswith("_ttl"):
        return f"{value / 86_400:g}d" if value % 86_400 == 0 else f"{value:g}s"
    if isinstance(value, tuple | Mapping):
        return ", ".join(getattr(item, "__name__", None) or str(item) for item in value)
    return str(value).lower() if isinstance(value, bool) else str(value)
