"""We never fill the host's disk. As it gets full, text gives way first, and then metadata."""

import shutil
from pathlib import Path
from typing import Literal

from agentguard.runtime.errors import UserError

Data = Literal["text", "metadata"]

# What must stay free: so many bytes or, on a small disk, this share of it.
_RESERVES: dict[Data, tuple[int, float]] = {"text": (10**9, 0.10), "metadata": (250 * 10**6, 0.05)}


class DiskNearlyFull(UserError):
    pass


def check_room(home: Path, data: Data) -> None:
    """Raises `DiskNearlyFull` if such data may not be stored in `home` now."""
    existing = next(folder for folder in (home, *home.parents) if folder.exists())
    total, _, free = shutil.disk_usage(existing)
    most, share = _RESERVES[data]
    if free < (reserve := min(most, total * share)):
        raise DiskNearlyFull(
            f"The disk is nearly full: {free / 1e6:,.0f} MB are free, and no {data} is stored "
            f"below {reserve / 1e6:,.0f} MB. Make room, or set metadata_ttl and run "
            "`agentguard purge`."
        )
