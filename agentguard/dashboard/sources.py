"""What the pages read: traces, text and budgets."""

import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from agentguard.ledger.protocol import Balance
from agentguard.ledger.urls import locate, open_ledger
from agentguard.payloads.texts import FILE_NAME, Texts
from agentguard.payloads.transcript import RunText
from agentguard.runtime.errors import UserError
from agentguard.settings import Settings
from agentguard.store.queries import Store
from agentguard.store.schema import FILE, STORE_ERRORS
from agentguard.views.balances import BalanceRow, balance_rows, current_balances

# Text expires, windows move and other hosts spend, with no change to any file here.
_STALE_SECONDS = 30


@dataclass(frozen=True)
class Budgets:
    rows: list[BalanceRow] = field(default_factory=list)
    problem: str | None = None


class Sources:
    def __init__(self, settings: Settings) -> None:
        self.store = Store(settings.home)
        self.settings = settings
        self._texts = Texts(settings.home)
        self._ledger = open_ledger(locate(settings.ledger, settings.home))

    def pulse(self) -> tuple[str, bool]:
        """An entity tag that changes whenever a page may have, and whether any run is live."""
        live = self.store.any_live()
        changes = [_changed(self.store.home / name) for name in (FILE, f"{FILE}-wal", FILE_NAME)]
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
        except STORE_ERRORS as error:
            return RunText("none"), f"The text cannot be read: {error}"
        return text, absent if absent and text.state == "none" else text.notice

    def budgets(self) -> Budgets:
        """The fullest first."""
        try:
            found = sorted(current_balances(self._ledger, self.settings), key=_room)
        except UserError as error:
            return Budgets(problem=str(error))
        return Budgets(balance_rows(found, self.store))


def _room(balance: Balance) -> tuple[float, object]:
    used = balance.spent + balance.reserved
    return -used / balance.limit if balance.limit else -1, balance.account


def _changed(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
