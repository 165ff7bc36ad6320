"""Why a call may not spend, in words that name the setting."""

from agentguard.cost.budgets import Budget
from agentguard.engine.money import format_dollars, to_dollars, to_nanos
from agentguard.engine.trips import Verdict
from agentguard.ledger.protocol import Balance
from agentguard.ledger.windows import start_of

GUARDS_OWN = "own-budget"
"""Begins the incident of a budget with no `per`: it is one Guard's, whatever others call theirs."""


class Refusal(Exception):
    """A reservation was not made. Unless it `latches`, a later one may be."""

    def __init__(self, verdict: Verdict, *, latches: bool, room: int = -1) -> None:
        super().__init__(verdict.what)
        self.verdict = verdict
        self.latches = latches
        self.room = room
        """The call would fit if other calls held no more than this. Negative if it never would."""


def _shortfall(whose: str, left: int, others: int, nanos: int, streaming: bool) -> tuple[str, str]:
    """What happened, and the advice that comes before the setting's name."""
    if streaming:
        what = f"a streamed reply was cut as its call neared {format_dollars(nanos)}"
    else:
        what = f"the next call could cost {format_dollars(nanos)}"
    what += f", and {whose} has {format_dollars(max(0, left))} left"
    if nanos > left:
        return what, "To allow more,"
    what += f", of which calls in flight have reserved {format_dollars(others)}"
    return what, "Retry when they have finished, make fewer calls at once, or"


def over_run_cap(cap: int, spent: int, others: int, nanos: int, streaming: bool) -> Refusal:
    left = cap - spent
    whose = f"the run's cap of {format_dollars(cap)}"
    what, advice = _shortfall(whose, left, others, nanos, streaming)
    verdict = Verdict("max_cost", what, f"{advice} raise max_cost.", to_dollars(cap))
    return Refusal(verdict, latches=nanos > left, room=left - nanos)


def over_budget(budget: Budget, balance: Balance, own: int, nanos: int, streaming: bool) -> Refusal:
    """`own` is the part of the balance that the refused call already holds."""
    amount = to_nanos(budget.amount)
    whose = f"the budget {budget.name!r} of {format_dollars(amount)}"
    remedy = "raise its amount in budgets"
    if budget.per:
        whose += f" per {budget.per}"
        reopens = start_of(budget.per, balance.window + 1)
        remedy += " or daily_budget" if budget.name == "daily" else ""
        remedy += f". It reopens at {reopens:%Y-%m-%d %H:%M} UTC, or on `agentguard budgets reset`"
    if budget.by:
        labelled = balance.account.label
        whose += f" for this {budget.by}" if labelled else f" for runs with no {budget.by} label"
    others = max(0, balance.reserved - own)
    left = amount - (balance.spent + balance.reserved - own - others)
    kind = "budget" if budget.per else GUARDS_OWN
    incident = ":".join(map(str, (kind, *balance.account, balance.window)))
    what, advice = _shortfall(whose, left, others, nanos, streaming)
    verdict = Verdict("budget", what, f"{advice} {remedy}.", budget.amount, incident=incident)
    return Refusal(verdict, latches=nanos > left, room=left - nanos)


def ledger_down(outage: str) -> Refusal:
    verdict = Verdict(
        "ledger_down",
        f"{outage}, so its budgets cannot be checked",
        "Calls resume when it is back. To go on without it, set ledger_down='allow'.",
        incident="ledger_down",
    )
    return Refusal(verdict, latches=False)
