"""The stretches of time that an account's spend is counted over.

UTC minutes, hours, days and months are numbered from 1970. A `total` has one window, 0. The window
of a `lasting` period opens at the account's first use, and its number is that second.
"""

import time
from datetime import UTC, datetime

_SECONDS = {"minute": 60, "hour": 3600, "day": 86400, "month": 31 * 86400, "total": 0, None: 0}


def lasting(seconds: float) -> str:
    """The period whose window opens at an account's first use."""
    return f"{max(1, round(seconds))}s"


def is_lasting(per: str | None) -> bool:
    return per not in _SECONDS


def seconds_in(per: str | None) -> int:
    """The longest that a window lasts, or 0 if it never ends."""
    return _SECONDS[per] if per in _SECONDS else int(str(per).removesuffix("s"))


def window_at(per: str | None, now: float, last_opened: int = 0) -> int:
    """`last_opened` is the account's latest window, which only a lasting period needs."""
    if per == "month":
        date = time.gmtime(now)
        return (date.tm_year - 1970) * 12 + date.tm_mon - 1
    seconds = seconds_in(per)
    if is_lasting(per):
        return last_opened if now < last_opened + seconds else int(now)
    return int(now // seconds) if seconds else 0


def end_of(per: str | None, window: int) -> datetime | None:
    """When the window ends, if it ever does."""
    if per == "month":
        years, months = divmod(window + 1, 12)
        return datetime(1970 + years, months + 1, 1, tzinfo=UTC)
    seconds = seconds_in(per)
    start = window if is_lasting(per) else window * seconds
    return datetime.fromtimestamp(start + seconds, UTC) if seconds else None


def bounds_of(per: str | None, window: int) -> tuple[float, float] | tuple[None, None]:
    """When the window opens and ends, in seconds since 1970, unless it is for all time."""
    if (end := end_of(per, window)) is None:
        return None, None
    last_end = None if is_lasting(per) else end_of(per, window - 1)
    return last_end.timestamp() if last_end else window, end.timestamp()
