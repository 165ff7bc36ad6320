"""Reserve before a call, settle after it: the reason that caps reservation."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct, field

from agentguard.cost import refusals
from agentguard.cost.caps import Charges, SpendLimits, charges_for
from agentguard.cost.refusals import Refusal
from agentguard.engine.money import to_nanos
from agentguard.engine.trips import Verdict
from agentguard.ledger.client import Claim
from agentguard.ledger.protocol import LedgerDown
from agentguard.runtime.state import ProcessLock, on_event_loop

WAIT_SECONDS = 30.0
"""How long a call off the event loop waits for other calls' reservations."""

SMALL_MAX_TOKENS = 4_096
"""A call reserves all of a `max_tokens` up to this, and otherwise at least `LEAST_ALLOWANCE`."""
LEAST_ALLOWANCE = 1_024

_NEGLIGIBLE = 10  # Loose bounds may take up a tenth of what is left.
_NO_CAP = 1 << 200

# One lock for all runs: it is held for a few additions, and a fork has just one to replace.
_lock = ProcessLock()


class RunBudget:
    """The money of one run. `observed` hears the first thing that `observe` mode would refuse."""

    def __init__(self, labels: Mapping[str, str], observed: Callable[[Verdict], None]) -> None:
        self.spent = 0
        self.reserved = 0
        self._labels = labels
        self._observed: Callable[[Verdict], None] | None = observed
        self._guards: list[SpendLimits] = []
        self._cap = self._observed_cap = _NO_CAP
        self._reservations: set[Reservation] = set()
        self._has_budgets = False
        self._charges: tuple[object, list[Charges]] = None, []

    def join(self, limits: SpendLimits) -> None:
        """Apply a Guard's limits to the calls that are still to come."""
        with _lock:
            if limits in self._guards:
                return
            self._guards.append(limits)
            if limits.max_nanos is not None and limits.enforced:
                self._cap = min(self._cap, limits.max_nanos)
            elif limits.max_nanos is not None:
                self._observed_cap = min(self._observed_cap, limits.max_nanos)
            if limits.by_client:
                self._has_budgets = True
                self._charges = None, []

    def reserve(
        self,
        nanos: int,
        tighter: Callable[[], int] | None = None,
        labels: Mapping[str, str] | None = None,
        slack: Callable[[], int] | None = None,
    ) -> "Reservation":
        """Set `nanos` aside in the run's cap and in every budget, or in none: raises `Refusal`.

        `tighter` gives a closer bound that costs more to work out. It is called at most once.
        `slack` gives the most that it could save. The call's own `labels` beat the run's, so one
        run can work for many customers.
        """
        charges = self._charges_under(labels or {}) if self._has_budgets else ()
        if tighter is not None and not (
            self._is_negligible(nanos, charges) or (slack and self._is_negligible(slack(), charges))
        ):
            nanos, tighter = min(nanos, tighter()), None
        deadline, pause = None, 0.002
        while True:
            claims = [each.client.take(each.limits) for each in charges] if charges else ()
            reservation = Reservation(self, charges, claims)
            try:
                reservation._raise_to(nanos, streaming=False)
                break
            except Refusal as refusal:
                reservation.settle(0)
                if tighter is not None and refusal.verdict.reason != "ledger_down":
                    nanos, tighter = min(nanos, tighter()), None
                    continue
                deadline = deadline or time.monotonic() + WAIT_SECONDS
                if not self._can_wait_out(refusal) or time.monotonic() > deadline:
                    raise
            except BaseException:
                reservation.settle(0)
                raise
            time.sleep(pause)
            pause = min(pause * 1.5, 0.1)
        if charges or self._observed_cap != _NO_CAP:
            self._observe(reservation, tighter, streaming=False)
        return reservation

    def left(self, labels: Mapping[str, str]) -> int | None:
        """The least left under the enforced cap and budgets, as last heard from their ledgers."""
        amounts = [each.left() for each in self._charges_under(labels)] if self._has_budgets else []
        amounts.append(None if self._cap == _NO_CAP else max(0, self._cap - self.spent))
        return min((amount for amount in amounts if amount is not None), default=None)

    def remaining(self, labels: Mapping[str, str]) -> int | None:
        """The same for the user: under limits that are only observed too, and never unheard."""
        amounts = [min(self._cap, self._observed_cap) - self.spent]
        for charges in self._charges_under(labels):
            client = charges.client
            for account, limit in charges.limits.items():
                used = client.used(account)
                if not self.spent and client.outage is None:  # No call has brought news yet.
                    with suppress(LedgerDown):
                        used = sum(b.spent + b.reserved for b in client.ledger.balances(account))
                amounts.append(limit.nanos - used)
        return None if min(amounts) + self.spent == _NO_CAP else max(0, min(amounts))

    def _charges_under(self, own: Mapping[str, str]) -> list[Charges]:
        labels = {**self._labels, **own}
        terms = labels, [guard.amounts() for guard in self._guards]
        latest, charges = self._charges
        if terms != latest:
            with _lock:
                charges = charges_for(self._guards, labels)
                self._charges = terms, charges
        return charges

    def _is_negligible(self, nanos: int, charges: Sequence[Charges]) -> bool:
        if (self.reserved + nanos) * _NEGLIGIBLE > self._cap - self.spent:
            return False
        for each in charges:
            for account, (limit, *_) in each.limits.items():
                tally = each.client.tally(account)
                if (tally.calls_in_flight + 1) * nanos * _NEGLIGIBLE > limit - tally.used:
                    return False
        return True

    def _can_wait_out(self, refusal: Refusal) -> bool:
        if on_event_loop():
            return False
        if refusal.stalled:
            return True
        # What this thread holds cannot be released while it sleeps.
        thread = threading.get_ident()
        with _lock:
            own = sum(
                reservation.nanos
                for reservation in self._reservations
                if reservation._thread == thread
            )
        return own <= refusal.room

    def _observe(
        self, reservation: "Reservation", tighter: Callable[[], int] | None, streaming: bool
    ) -> None:
        if self._observed is None or not reservation.nanos:
            return
        refusal = self._would_refuse(reservation, reservation.nanos, streaming)
        if refusal is not None and tighter is not None:
            refusal = self._would_refuse(reservation, min(reservation.nanos, tighter()), streaming)
        if refusal is not None and (observed := self._observed) is not None:
            self._observed = None
            observed(refusal.verdict)

    def _would_refuse(
        self, reservation: "Reservation", nanos: int, streaming: bool
    ) -> Refusal | None:
        if self.spent + nanos > self._observed_cap:
            return refusals.over_run_cap(self._observed_cap, self.spent, 0, nanos, streaming)
        for charges in reservation._charges:
            client = charges.client
            if client.outage is not None:
                if charges.report_if_down:
                    return refusals.ledger_down(client.outage)
                continue
            for account, budget in charges.observed.items():
                if client.tally(account).used > to_nanos(budget.amount):
                    with suppress(LedgerDown):
                        for balance in client.ledger.balances(account):
                            found = refusals.over_budget(
                                budget, balance, reservation.nanos, nanos, streaming
                            )
                            if found.latches:
                                return found
        return None


class Reservation(Struct, eq=False):
    """The money set aside for one call."""

    _budget: RunBudget
    _charges: Sequence[Charges]
    _claims: Sequence[Claim]
    _thread: int = field(default_factory=threading.get_ident)
    _settled: bool = False
    nanos: int = 0

    def grow(self, more_nanos: int) -> None:
        """Reserve more for a stream, or raise `Refusal`. It never waits: the provider does not."""
        if more_nanos > 0:
            self._raise_to(self.nanos + more_nanos, streaming=True)
            self._budget._observe(self, None, streaming=True)

    def _raise_to(self, nanos: int, *, streaming: bool) -> None:
        budget, before = self._budget, self.nanos
        with _lock:
            if self._settled or nanos <= before:  # A free call passes even a cap that is spent.
                return
            others = budget.reserved - before
            if budget.spent + others + nanos > budget._cap:
                raise refusals.over_run_cap(budget._cap, budget.spent, others, nanos, streaming)
            budget.reserved = others + nanos
            budget._reservations.add(self)
            self.nanos = nanos
        if self._claims:
            try:
                self._claim(before, nanos, streaming)
            except Refusal:
                with _lock:
                    if not self._settled:
                        budget.reserved -= nanos - before
                        self.nanos = before
                raise

    def _claim(self, before: int, nanos: int, streaming: bool) -> None:
        for charges, claim in zip(self._charges, self._claims, strict=True):
            try:
                short = claim.hold(nanos)
            except LedgerDown as error:
                if charges.refuse_if_down:
                    raise refusals.ledger_down(error) from None
                continue
            if short is not None:
                budget = charges.enforced[short.account]
                raise refusals.over_budget(budget, short, before, nanos, streaming)

    def settle(self, nanos: int) -> None:
        """Charge what the call cost, even if that is more than it held. Only the first counts."""
        budget = self._budget
        with _lock:
            if self._settled:
                return
            self._settled = True
            budget.reserved -= self.nanos
            budget.spent += nanos
            budget._reservations.discard(self)
        for claim in self._claims:
            claim.close(nanos)

    def warnings(self) -> list[Verdict]:
        """Once it is settled: for the budgets that it has brought to their `warn_at`."""
        return [verdict for each in self._charges if each.warning for verdict in each.warnings()]
