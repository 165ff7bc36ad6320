"""What the pages read: traces, text, budgets and controls."""

import time
import zlib
from collections.abc import Callable
from contextlib import suppress

from agentguard.control import Controller
from agentguard.db.location import Location, folder_of
from agentguard.db.protocol import ERRORS
from agentguard.payloads.texts import FILE_NAME, Texts
from agentguard.payloads.transcript import RunText
from agentguard.settings import Settings
from agentguard.store.demo import demo_home, store_to_show
from agentguard.store.queries import Store
from agentguard.views.balances import LedgerView

# Text expires, windows move and other hosts spend, with no change to any file here.
_STALE_SECONDS = 30
_OTHER_FILES = (FILE_NAME, "controls.db", "controls.db-wal")


class Sources:
    def __init__(self, settings: Settings, *, demo: bool = False) -> None:
        """With `demo`, the runs are the demo's. Budgets and controls stay those of `settings`."""
        location = demo_home(settings.home) if demo else settings.location
        self.settings, self.demo = settings, demo
        self.store = Store(location)
        self._texts = Texts(location)
        self.ledger = LedgerView(settings)
        self.controller = Controller(settings)

    def pulse(self) -> tuple[str, bool]:
        """An entity tag that changes whenever a page may have, and whether any run is live."""
        live = self.store.any_live()
        changes = [self.demo, self.store.database.revision(), _changed(self.store.location)]
        period = time.time() // (1 if live else _STALE_SECONDS)
        return f'"{zlib.crc32(repr((changes, period)).encode()):08x}"', live

    def text(
        self, run_id: str, span_ids: list[int], absent: str | None
    ) -> tuple[RunText, str | None]:
        """The text, and why some is missing. Damaged text does not hide the rest of a page.

        `absent` is what to say where these spans have none, though others of the run may.
        """
        try:
            text = self._texts.read(run_id, span_ids)
        except ERRORS as error:
            return RunText("none"), f"The text cannot be read: {error}"
        return text, absent if absent and text.state == "none" else text.notice


def choose_sources(settings: Settings, *, demo: bool) -> Callable[[], Sources]:
    """Asked for each page, so that the user's first run takes the place of the demo's."""
    scripted = Sources(settings, demo=True)
    if demo:
        return lambda: scripted
    own = Sources(settings)
    return lambda: own if store_to_show(own.store, scripted.store) is own.store else scripted


def _changed(location: Location) -> list[tuple[int, int]]:
    """The files beside a home's traces. On a server, the traces' revision covers everything."""
    found = []
    for name in _OTHER_FILES:
        with suppress(OSError):
            status = (folder_of(location) / name).stat()
            found.append((status.st_mtime_ns, status.st_size))
    return found
