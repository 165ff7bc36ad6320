"""Each budget's present window, with the label values that the store's traces can name."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from agentguard.cost.budgets import amount_set_for, hash_label
from agentguard.db.location import Server
from agentguard.engine.money import to_dollars
from agentguard.ledger.protocol import INTERNAL, Balance
from agentguard.ledger.urls import locate, open_ledger, without_secrets
from agentguard.ledger.windows import end_of
from agentguard.privacy.shapes import is_pseudonym
from agentguard.runtime.errors import UserError
from agentguard.settings import Settings
from agentguard.store.controls import Control, ControlTables
from agentguard.store.orders import amounts_in
from agentguard.store.queries import Store

_SHOWN_HASH = re.compile("#[0-9a-f]{20}")


@dataclass(frozen=True)
class BalanceRow:
    name: str
    per: str
    by: str | None
    label: str | None
    """Its value as the store has it, or else `#` and its hash."""
    amount: Decimal
    overridden: bool
    """The amount was set from outside, and beats the one in code."""
    spent: Decimal
    reserved: Decimal
    left: Decimal
    refused: bool
    """A call was refused in this window, and there is still no room for it."""
    reopens: datetime | None
    """None for a total."""

    @property
    def labels(self) -> dict[str, str]:
        """Those that select its runs. There are none if no stored run has its label."""
        if self.by and self.label and not _SHOWN_HASH.fullmatch(self.label):
            return {self.by: self.label}
        return {}

    @property
    def whose(self) -> str:
        if self.by is None:
            return ""
        return f"{self.by}={self.label}" if self.label else f"(no {self.by})"


class LedgerView:
    """What the agents that share this ledger have spent. The reader's own budgets play no part."""

    def __init__(self, settings: Settings) -> None:
        self._url = locate(settings.ledger or settings.store, settings.home)
        self._store = Store(settings.location)
        self._controls = ControlTables(settings.location)
        self.ledger = open_ledger(self._url)
        self.shown = without_secrets(self._url)

    def balances(self) -> list[Balance]:
        """With the amounts that the next calls will be held to. Raises `UserError`."""
        if self._url == "memory":
            raise UserError("The ledger is 'memory', which only the agent's own process can see.")
        if isinstance(self._store.location, Server):
            with self._store.read():  # Under a wrong store key, no label could be named or logged.
                pass
        found = [
            each for each in self.ledger.balances() if not each.account.name.startswith(INTERNAL)
        ]
        return _under(self._controls.latest()[0], found)

    def rows(self, chosen: list[Balance], known: Iterable[str] = ()) -> list[BalanceRow]:
        """In the order given. `known` are label values that the caller can name."""
        values = {hash_label(value): value for value in known if not is_pseudonym(value)}
        with suppress(UserError):  # A hash will do, if the traces cannot be read.
            for key in {each.account.by for each in chosen} - {""}:
                hashes = [each.account.label for each in chosen if each.account.by == key]
                values |= self._store.name_hashes(key, hashes)
        return [_row(balance, values) for balance in chosen]

    def hash_of(self, key: str, value: str) -> str:
        """For a label's value, or for its pseudonym or `#hash` as a row shows it."""
        if _SHOWN_HASH.fullmatch(value):
            return value[1:]
        if not is_pseudonym(value):
            return hash_label(value)
        hashes = [each.account.label for each in self.balances() if each.account.by == key]
        hashes += [each.target.account[1] for each in self._controls.latest()[0]]
        for hashed, shown in self._store.name_hashes(key, hashes).items():
            if shown == value:
                return hashed
        raise UserError(f"No budget in use has {key}={value}. Give the value as the agent has it.")


def _under(controls: list[Control], balances: list[Balance]) -> list[Balance]:
    """The ledger has the amount of each account's last call, and a control may have come since."""
    amounts = amounts_in(controls)
    lifted = {each.target.budget for each in controls if each.action == "unset"}

    def amended(balance: Balance) -> Balance:
        in_code = balance.limit if balance.declared is None else balance.declared
        if (nanos := amount_set_for(balance.account, amounts)) is not None:
            return balance._replace(limit=nanos, declared=in_code)
        if balance.account.name in lifted:
            return balance._replace(limit=in_code, declared=None)
        return balance

    return list(map(amended, balances))


def _row(balance: Balance, values: Mapping[str, str]) -> BalanceRow:
    (name, per, by, hashed), window, spent, reserved, limit, declared, refused, _ = balance
    return BalanceRow(
        name,
        str(per),
        by or None,
        label=values.get(hashed, f"#{hashed}") if hashed else None,
        amount=to_dollars(limit),
        overridden=declared is not None,
        spent=to_dollars(spent),
        reserved=to_dollars(reserved),
        left=to_dollars(max(0, limit - spent - reserved)),
        refused=refused > 0 and spent + refused > limit,
        reopens=end_of(per, window),
    )
