"""The UTC minutes, hours, days and months that budgets cover, numbered from 1970."""

import time
from datetime import UTC, datetime
from typing import Literal

Period = Literal["minute", "hour", "day", "month"]

SECONDS: dict[Period, int] = {"minute": 60, "hour": 3600, "day": 86400, "month": 31 * 86400}
"""The longest that a window lasts."""


def window_at(per: Period | None, now: float) -> int:
    if per is None:
        return 0
    if per == "month":
        date = time.gmtime(now)
        return (date.tm_year - 1970) * 12 + date.tm_mon - 1
    return int(now // SECONDS[per])


def start_of(per: Period, window: int) -> datetime:
    if per == "month":
        return datetime(1970 + window // 12, window % 12 + 1, 1, tzinfo=UTC)
    return datetime.fromtimestamp(window * SECONDS[per], UTC)
