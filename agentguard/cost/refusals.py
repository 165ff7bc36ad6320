"""Why a call may not spend, in words that name the setting."""

from agentguard.cost.budgets import Budget
from agentguard.engine.money import format_dollars, to_dollars, to_nanos
from agentguard.engine.trips import Verdict
from agentguard.ledger.protocol import INTERNAL, Account, Balance, LedgerDown
from agentguard.ledger.windows import end_of

GUARDS_OWN = "own-budget"
"""Begins the incident of a budget with no `per`: it is one Guard's, whatever others call theirs."""

JOB = f"{INTERNAL}job"
"""The name of the account in which the runs with one key share `max_cost`."""


class Refusal(Exception):
    """A reservation was not made. Unless it `latches`, a later one may be."""

    def __init__(
        self,
        verdict: Verdict,
        *,
        nanos: int = 0,
        left: int = 0,
        others: int = 0,
        stalled: bool = False,
    ) -> None:
        """The call asked for `nanos`, where `left` is unspent and other calls hold `others`."""
        super().__init__(verdict.what)
        self.verdict = verdict
        self.latches = nanos > left
        self.left = left
        self.free = left - others
        self.room = left - nanos if nanos else -1
        """The call would fit if other calls held no more than this. Negative if it never would."""
        self.stalled = stalled
        """The ledger did not answer, but may in a moment."""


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
    return Refusal(verdict, nanos=nanos, left=left, others=others)


def over_budget(budget: Budget, balance: Balance, own: int, nanos: int, streaming: bool) -> Refusal:
    """`own` is the part of the balance that the refused call already holds."""
    others = max(0, balance.reserved - own)
    left = to_nanos(budget.amount) - (balance.spent + balance.reserved - own - others)
    what, advice = _shortfall(_naming(budget, balance.account), left, others, nanos, streaming)
    if balance.account.name == JOB:
        verdict = Verdict("max_cost", what, f"{advice} raise max_cost.", budget.amount)
    else:
        advice = f"{advice} {_remedy(budget, balance)}."
        incident = _incident(balance.account, balance.window)
        verdict = Verdict("budget", what, advice, budget.amount, incident=incident)
    return Refusal(verdict, nanos=nanos, left=left, others=others)


def _remedy(budget: Budget, balance: Balance) -> str:
    remedy = "raise its amount in budgets"
    if balance.declared is not None:
        remedy = "raise the amount that `agentguard budgets set` gave it"
    elif budget.per and budget.name == "daily":
        remedy += " or daily_budget"
    if budget.per is None:
        return remedy
    end = end_of(budget.per, balance.window)
    when = f"at {end:%Y-%m-%d %H:%M} UTC, or " if end else ""
    return f"{remedy}. It reopens {when}on `agentguard budgets reset`"


def nearly_spent(budget: Budget, account: Account, spent: int, occasion: str) -> Verdict:
    return Verdict(
        "budget_warning",
        f"{_naming(budget, account)} has spent {format_dollars(spent)}",
        "Calls are refused when it runs out. To allow more, raise its amount.",
        budget.amount,
        incident=_incident(account, occasion),
        enforced=False,
    )


def _naming(budget: Budget, account: Account) -> str:
    amount = format_dollars(to_nanos(budget.amount))
    if account.name == JOB:
        return f"the cap of {amount} that the runs with this key share"
    words = f"the budget {budget.name!r} of {amount}"
    if budget.per not in (None, "total"):
        words += f" per {budget.per}"
    if budget.by:
        words += (
            f" for this {budget.by}" if account.label else f" for runs with no {budget.by} label"
        )
    return words


def _incident(account: Account, occasion: object) -> str:
    return ":".join(map(str, ("budget" if account.per else GUARDS_OWN, *account, occasion)))


def ledger_down(outage: LedgerDown | str) -> Refusal:
    verdict = Verdict(
        "ledger_down",
        f"{outage}, so its budgets cannot be checked",
        "Calls resume when it is back. To go on without it, set ledger_down='allow'.",
        incident="ledger_down",
    )
    return Refusal(verdict, stalled=isinstance(outage, LedgerDown) and outage.stalled)
