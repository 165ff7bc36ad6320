"""Reserve before a call, settle after it: the reason that caps hold."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from weakref import ref

from msgspec import Struct

from agentguard.cost import refusals
from agentguard.cost.caps import Charges, SpendLimits, charges_for
from agentguard.cost.refusals import Refusal
from agentguard.cost.waits import Wait
from agentguard.engine.money import to_nanos
from agentguard.engine.trips import Verdict
from agentguard.ledger.client import Claim
from agentguard.ledger.protocol import LedgerDown
from agentguard.runtime import faults, waiting
from agentguard.runtime.state import ProcessLock, on_event_loop

SMALL_MAX_TOKENS = 4_096
"""A `max_tokens` up to this is reserved whole, and is never lowered."""
LEAST_ALLOWANCE = 1_024
"""The output tokens that a longer reply is taken to need, until the run has seen more."""

_NEGLIGIBLE = 10  # Loose bounds may take up a tenth of what is left.
_ROOM_TO_GROW = 4  # While streams are growing, a quarter as much as is reserved stays free.
_NO_CAP = 1 << 200

# One lock for all runs: it is held for a few additions, and a fork has just one to replace.
_lock = ProcessLock()


class Need(Struct):
    """What a call asks to have set aside. The functions cost more to work out than `nanos` did."""

    nanos: int
    tighter: Callable[[], int] | None = None
    """A closer bound."""
    slack: Callable[[], int] | None = None
    """The most that `tighter` could save."""
    least: Callable[[], int] | None = None
    """What the call could make do with, if that is less."""
    if_killed: int | None = None
    """What it is charged if this process dies, if not all."""


class RunBudget:
    """The money of one run. `observed` hears the first thing that `observe` mode would refuse."""

    def __init__(self, labels: Mapping[str, str], observed: Callable[[Verdict], None]) -> None:
        self.spent = 0
        self.reserved = 0
        self.longest_reply = 0
        """In tokens."""
        self.uses_ledger = False
        """Reserving and settling do I/O."""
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
                self.uses_ledger |= any(b.per for each in limits.by_client.values() for b in each)
                self._charges = None, []

    def reserve(
        self,
        nanos: int,
        tighter: Callable[[], int] | None = None,
        labels: Mapping[str, str] | None = None,
        slack: Callable[[], int] | None = None,
    ) -> "Reservation":
        """Set `nanos` aside, after waiting for other calls if that helps, or raise `Refusal`."""
        need, holder = Need(nanos, tighter, slack), ref(waiting.thread_or_task())
        wait: Wait | None = None
        try:
            while True:
                reservation = self.open(labels or {}, holder)
                try:
                    reservation.take(need)
                    return reservation
                except Refusal as refusal:
                    wait = wait or Wait(self, holder)
                    # The calls that hold the money could not end while their event loop slept.
                    pause = wait.pause(refusal) if refusal.stalled or not on_event_loop() else None
                    if pause is None:
                        raise
                waiting.sleep(pause)
        finally:
            if wait is not None:
                wait.end()

    def open(self, labels: Mapping[str, str], holder: object) -> "Reservation":
        """An empty reservation. The call's `labels` beat the run's, which may serve many."""
        charges = self._charges_under(labels) if self._has_budgets else ()
        return Reservation(
            self, charges, [each.client.take(each.limits) for each in charges], holder
        )

    def shortfall(self, nanos: int, labels: Mapping[str, str]) -> Refusal | None:
        """The tightest limit that could not pay `nanos`, even if other calls gave all back."""
        found = [refusals.over_run_cap(self._cap, self.spent, 0, nanos, False)]
        for charges in self._charges_under(labels) if self._has_budgets else ():
            for account, budget in charges.enforced.items():
                if charges.client.used(account) + nanos > to_nanos(budget.amount):
                    with suppress(LedgerDown):
                        read = partial(charges.client.balances, account)
                        for balance in waiting.off_loop(read):
                            found.append(refusals.over_budget(budget, balance, 0, nanos, False))
        tightest = min(found, key=lambda refusal: refusal.left)
        return tightest if tightest.latches else None

    def held_by(self, holder: object) -> int:
        with _lock:
            return sum(each.nanos for each in self._reservations if each.holder is holder)

    def has_call_in_flight(self) -> bool:
        with _lock:
            return any(each.in_flight for each in self._reservations)

    def is_crowded(self, labels: Mapping[str, str], own: "Reservation | None") -> bool:
        """Whether another call would take the money that streams are likely to grow into."""
        if not (reserved := self.reserved - (own.nanos if own else 0)):
            return False
        free = [self._cap - self.spent - reserved]
        for charges in self._charges_under(labels) if self._has_budgets else ():
            free += [left] if (left := charges.left()) is not None else []
        return min(free) * _ROOM_TO_GROW < reserved and self.has_growing_stream()

    def has_growing_stream(self) -> bool:
        with _lock:
            return any(each.grows and each.in_flight for each in self._reservations)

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
                if not self.spent:  # No call has brought news yet.
                    with suppress(LedgerDown):
                        balances = waiting.off_loop(partial(client.balances, account))
                        used = sum(each.spent + each.reserved for each in balances)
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

    def _is_negligible(self, nanos: int, own: "Reservation") -> bool:
        if (self.reserved - own.nanos + nanos) * _NEGLIGIBLE > self._cap - self.spent:
            return False
        for each in own._charges:
            for account, (limit, *_) in each.limits.items():
                tally = each.client.tally(account)
                if (tally.calls_in_flight + 1) * nanos * _NEGLIGIBLE > limit - tally.used:
                    return False
        return True

    def _observe(self, reservation: "Reservation", need: Need, streaming: bool) -> None:
        if self._observed is None or not reservation.nanos:
            return
        refusal = self._would_refuse(reservation, reservation.nanos, streaming)
        if refusal is not None and (least := need.least or need.tighter):
            refusal = self._would_refuse(reservation, min(reservation.nanos, least()), streaming)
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
                        for balance in waiting.off_loop(partial(client.balances, account)):
                            found = refusals.over_budget(
                                budget, balance, reservation.nanos, nanos, streaming
                            )
                            if found.latches:
                                return found
        return None


class Reservation(Struct, eq=False):
    """The money set aside for one call, in its run's cap and in every budget."""

    _budget: RunBudget
    _charges: Sequence[Charges]
    _claims: Sequence[Claim]
    holder: object
    """The thread or task that must go on for it to be settled."""
    in_flight: bool = False
    """Its request is with the provider, and will go on whatever anybody else does."""
    grows: bool = False
    """It is a stream's, which reserves as it goes and cannot wait."""
    nanos: int = 0
    _settled: bool = False

    def take(self, need: Need) -> None:
        """Set the money aside now. If that raises, as with `Refusal`, this is settled at zero."""
        budget, charges = self._budget, self._charges
        try:
            if need.tighter is not None and not (
                budget._is_negligible(need.nanos, self)
                or (need.slack and budget._is_negligible(need.slack(), self))
            ):
                _tighten(need)
            try:
                self._raise_to(need, streaming=False)
            except Refusal as refusal:
                if refusal.verdict.reason == "ledger_down" or not _tighten(need):
                    raise
                self._raise_to(need, streaming=False)
            if charges or budget._observed_cap != _NO_CAP:
                budget._observe(self, need, streaming=False)
        except BaseException:
            self.settle(0)
            raise

    def grow(self, more_nanos: int) -> None:
        """Reserve more for a stream, or raise `Refusal`. It never waits: the provider does not."""
        if more_nanos > 0:
            need = Need(self.nanos + more_nanos)
            self._raise_to(need, streaming=True)
            self._budget._observe(self, need, streaming=True)

    def _raise_to(self, need: Need, *, streaming: bool) -> None:
        budget, before, nanos = self._budget, self.nanos, need.nanos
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
                self._in_ledgers(partial(self._claim, before, need, streaming))
            except Refusal:
                with _lock:
                    if not self._settled:
                        budget.reserved -= nanos - before
                        self.nanos = before
                raise

    def _claim(self, before: int, need: Need, streaming: bool) -> None:
        for charges, claim in zip(self._charges, self._claims, strict=True):
            try:
                short = claim.hold(need.nanos, if_killed=need.if_killed)
            except Exception as error:
                outage = error if isinstance(error, LedgerDown) else _as_outage(error)
                if charges.refuse_if_down:
                    raise refusals.ledger_down(outage) from None
                continue
            if short is not None:
                budget = charges.enforced[short.account]
                raise refusals.over_budget(budget, short, before, need.nanos, streaming)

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
            self._in_ledgers(partial(faults.contained(claim.close), nanos))

    def warnings(self) -> list[Verdict]:
        """Once it is settled: for the budgets that it has brought to their `warn_at`."""
        found: list[Verdict] = []
        for charges in self._charges:
            if charges.warning:
                self._in_ledgers(partial(found.extend, charges.warnings()))
        return found

    def _in_ledgers(self, work: Callable[[], object]) -> None:
        if self._budget.uses_ledger:
            waiting.off_loop(work)
        else:
            work()


def _tighten(need: Need) -> bool:
    """Work out the closer bound, at most once. Say whether it is any lower."""
    tighter, need.tighter, before = need.tighter, None, need.nanos
    need.nanos = min(before, tighter()) if tighter else before
    return need.nanos < before


def _as_outage(error: Exception) -> LedgerDown:
    """A budget that an error of ours keeps us from checking is not lifted."""
    faults.bug("a ledger", error)
    return LedgerDown(f"the ledger cannot be used ({faults.describe(error)})")
