"""What a rule decides, and how the caller hears of it."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

Reason = Literal[
    "repeat",
    "cycle",
    "error_streak",
    "no_progress",
    "max_steps",
    "max_cost",
    "max_seconds",
    "budget",
    "budget_warning",
    "ledger_down",
    "cooldown",
    "stopped",
    "paused",
]

LOOPS: frozenset[Reason] = frozenset({"repeat", "cycle", "error_streak", "no_progress"})
"""The reasons of the loop rules."""

_NO_PROGRESS = "This request was stopped because it was not making progress."
_TOO_LARGE = "This request was stopped because it needed more work than one request is allowed."
_UNAVAILABLE = "The assistant is not available right now, so please try again later."
_USER_MESSAGES: dict[Reason, str] = {
    **dict.fromkeys(LOOPS, _NO_PROGRESS),
    "max_steps": _TOO_LARGE,
    "max_cost": _TOO_LARGE,
    "max_seconds": "This request was stopped because it was taking too long.",
    "budget": "A usage limit has been reached, so please try again later.",
    "budget_warning": "A usage limit has nearly been reached.",
    "cooldown": "This request could not be finished a short while ago, so please try again later.",
    "stopped": "This request was stopped by an operator.",
    "paused": _UNAVAILABLE,
    "ledger_down": _UNAVAILABLE,
}


@dataclass(frozen=True, slots=True)
class Verdict:
    """A rule's decision to stop. Its words hold no argument, result or label values."""

    reason: Reason
    what: str
    """A clause: `fetch_url was called 3 times in a row with the same arguments`."""
    advice: str
    """A sentence that names the setting: `If it polls, set ToolRule(polls=True).`"""
    limit: int | float | Decimal | None = None
    tool: str | None = None
    span_ids: tuple[int, ...] = ()
    """The `Turn.span_id` of each turn that makes up the loop."""
    incident: str | None = None
    """Shared by verdicts with one cause, such as a budget in one window: they alert once."""
    enforced: bool = True
    """False from a Guard in `observe` mode: it is recorded, and the run goes on."""


@dataclass(frozen=True, slots=True)
class Trip:
    """A verdict on one run. `on_trip` callables receive it."""

    run_id: str
    reason: Reason
    message: str
    tool: str | None
    limit: int | float | Decimal | None
    steps: int
    cost: Decimal
    enforced: bool = True
    """False in `observe` mode, where the run went on."""
    span_ids: tuple[int, ...] = ()
    incident: str | None = None

    def __str__(self) -> str:
        return self.message

    @property
    def user_message(self) -> str:
        """One sentence for an end user. It names no run, tool, amount or setting."""
        return _USER_MESSAGES[self.reason]


class CircuitBreakerException(RuntimeError):
    """A run was stopped, or one of its calls was refused."""

    def __init__(self, trip: Trip) -> None:
        super().__init__(trip.message)
        self.trip = trip
        self.run_id = trip.run_id
        self.reason = trip.reason
        self.tool = trip.tool
        self.limit = trip.limit
        self.steps = trip.steps
        self.cost = trip.cost
        self.user_message = trip.user_message

    def __reduce__(self) -> tuple[Any, ...]:
        # Always the base class, so that unpickling needs no framework.
        return CircuitBreakerException, (self.trip,)


class RunawayExit(BaseException):
    """Ends an `except Exception: continue` loop that keeps calling in a stopped run."""


TRIPS = (CircuitBreakerException, RunawayExit)
