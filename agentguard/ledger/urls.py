"""The `ledger` setting, which chooses where budgets are kept."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from agentguard.db import urls
from agentguard.db.urls import SQLITE, is_postgres, parse_postgres
from agentguard.ledger.memory import MemoryLedger
from agentguard.ledger.protocol import Ledger
from agentguard.ledger.sentinels import Sentinels, is_sentinel

_REDIS_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_SENTINEL_EXAMPLE = "redis+sentinel://:PASSWORD@HOST:26379,HOST:26379/NAME/0"


def parse_ledger(value: object) -> str:
    """Check the setting. No error quotes it, since it may hold a password."""
    if isinstance(value, os.PathLike):
        value = f"{SQLITE}{os.fspath(value)}"
    text = value.strip() if isinstance(value, str) else ""
    if text.lower() in ("memory", "sqlite"):
        return text.lower()
    if is_postgres(text):
        return parse_postgres(text)
    scheme, separator, rest = text.partition("://")
    scheme = scheme.lower()
    if scheme == "sqlite" and rest.startswith("/") and rest.strip("/"):
        return f"{SQLITE}{Path(rest[1:]).expanduser().absolute()}"
    if scheme not in _REDIS_SCHEMES or not separator:
        raise ValueError(
            "expected 'sqlite', 'sqlite:///FILE', 'memory', or a postgresql:// or redis:// URL"
        )
    url = f"{scheme}://{rest}"
    if not _is_redis_url(url):
        example = _SENTINEL_EXAMPLE if is_sentinel(url) else "redis://:PASSWORD@HOST:6379/0"
        raise ValueError(
            f"expected a URL such as {example}, with any of / ? # @ [ ] in the password "
            "percent-encoded"
        )
    return url


def _is_redis_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if "@" in parts.path + parts.query or parts.fragment:
            return False
        if is_sentinel(url):
            return _is_redis_url(Sentinels.of(url).server_url)
        if parts.scheme == "unix":
            return bool(parts.path)
        database = parts.path.strip("/")
        return bool(parts.hostname) and parts.port != 0 and (not database or database.isdecimal())
    except ValueError:
        return False


def without_secrets(url: str) -> str:
    """A parsed setting as it may be shown."""
    return (
        url if url in ("memory", "sqlite") or url.startswith(SQLITE) else urls.without_secrets(url)
    )


def locate(setting: str | None, home: Path) -> str:
    """Spell out the default, so that one ledger has one name."""
    if setting is None or setting == "sqlite":
        return f"{SQLITE}{home.absolute() / 'ledger.db'}"
    return setting


def open_ledger(url: str) -> Ledger:
    """The ledger at a located URL. Nothing is touched until its first use."""
    if url == "memory":
        return MemoryLedger()
    if not url.startswith(_REDIS_SCHEMES):
        from agentguard.ledger.sql import SqlLedger

        return SqlLedger(url, without_secrets(url))
    from agentguard.ledger.redis import RedisLedger

    return RedisLedger(url, without_secrets(url))
