"""The timer that erases expired text for as long as this process lives."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from agentguard.payloads.texts import Texts
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError
from agentguard.runtime.state import after_fork
from agentguard.store.schema import STORE_ERRORS

MAX_INTERVAL_SECONDS = 60.0
_MIN_INTERVAL_SECONDS = 1.0

_timers: dict[Path, "_Timer"] = {}


def keep_erasing(home: Path, interval: float = MAX_INTERVAL_SECONDS) -> None:
    """Erase the expired text of `home` now, on a thread, and then every `interval` seconds."""
    interval = min(max(interval, _MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS)
    if home not in _timers or interval < _timers[home].interval:
        _timers[home] = timer = _Timer(home, interval)
        with suppress(RuntimeError):  # At the host's limit on threads. The worker erases too.
            timer.start()


class _Timer(threading.Thread):
    def __init__(self, home: Path, interval: float) -> None:
        super().__init__(name="agentguard-retention", daemon=True)
        self.home = home
        self.interval = interval

    def run(self) -> None:
        texts = Texts(self.home)
        while _timers.get(self.home) is self:
            try:
                texts.erase_expired()
            except STORE_ERRORS as error:
                why = str(error) if isinstance(error, UserError) else faults.describe(error)
                faults.warn_once("not_erased", f"could not erase expired text: {why}")
            texts.close()
            time.sleep(self.interval)


after_fork(_timers.clear)
