"""Which of genai-prices' lists is in use: the host's, one saved in `home`, or the installed one."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agentguard.cost._internals import parse_providers
from agentguard.cost.downloads import download, keep, shown
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot

STALE_AFTER = timedelta(days=90)

_saved: "DataSnapshot | None" = None


class Origin(NamedTuple):
    version: str
    """Of the installed genai-prices."""
    file: Path | None
    """Where `agentguard prices update` saved the list, if it is not the installed one."""
    obtained: datetime
    """When it was fetched or installed. The list itself carries no date."""

    @property
    def is_stale(self) -> bool:
        return datetime.now(UTC) - self.obtained > STALE_AFTER

    def __str__(self) -> str:
        days = max(0, (datetime.now(UTC) - self.obtained).days)
        how = f"{self.file}, fetched" if self.file else f"genai-prices {self.version}, installed"
        age = f"{days} {'day' if days == 1 else 'days'} ago"
        advice = ". Run: agentguard prices update" if self.is_stale else ""
        return f"{how} on {self.obtained:%Y-%m-%d} ({age}){advice}"


def load(home: Path) -> None:
    """Import the installed list, and use the one that is saved in `home` if there is one."""
    global _saved
    path = _file_in(home)
    try:
        _saved = _read(path, path.stat().st_mtime_ns)
    except OSError:
        _saved = None
    price_list()


@cache
def _library() -> tuple[Callable[[], "DataSnapshot"], object]:
    """What gives genai-prices' present list, and the providers that it was installed with."""
    from genai_prices import data, data_snapshot

    return data_snapshot.get_snapshot, data.providers


def price_list() -> "DataSnapshot":
    present, installed = _library()
    current = present()
    return _saved if _saved and current.providers is installed else current


def origin(home: Path) -> Origin:
    """Of the list that a new process with this home would use."""
    from genai_prices import __version__, data

    load(home)
    file = _file_in(home) if _saved else None
    changed = (file or Path(data.__file__)).stat().st_mtime
    return Origin(__version__, file, datetime.fromtimestamp(changed, UTC))


def update(home: Path, url: str | None = None) -> int:
    """Save the published list in `home`, and return how many models it has."""
    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    content = download(url := url or DEFAULT_UPDATE_URL)
    if (fetched := _parse(content)) is None:
        raise UserError(
            f"{shown(url)} did not give a price list that this genai-prices can read, so the "
            "prices are unchanged. Check the address and any proxy, or upgrade genai-prices."
        )
    try:
        keep(_file_in(home), content)
    except OSError as error:
        raise UserError(f"Could not save the price list: {error}") from None
    return sum(len(provider.models) for provider in fetched.providers)


def _file_in(home: Path) -> Path:
    """Named for the package's version, so that an upgrade's newer list takes its place."""
    from genai_prices import __version__

    return home / f"prices-{__version__}.json"


@lru_cache(1)
def _read(path: Path, _changed_ns: int) -> "DataSnapshot | None":
    if (saved := _parse(path.read_bytes())) is None:
        faults.warn_once(
            "saved_prices",
            f"{path} is not a price list, so the installed one is used. "
            "Run: agentguard prices update",
        )
    return saved


def _parse(content: bytes) -> "DataSnapshot | None":
    from genai_prices.data_snapshot import DataSnapshot

    try:
        raw = json.loads(content)
        providers = parse_providers(raw["providers"] if isinstance(raw, dict) else raw)
    except (ValueError, TypeError, KeyError, AssertionError):  # Its validators assert.
        return None
    has_models = any(provider.models for provider in providers)
    return DataSnapshot(providers, from_auto_update=True) if has_models else None
