"""The runs of one test: its own and, under a budget for the suite, those of its fixtures."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context
from decimal import Decimal
from typing import Any
from unittest import SkipTest

import pytest

from agentguard import Budget, CircuitBreakerException, Guard, SettingsError, Trip
from agentguard.adapter import RunScope, Span, current, locators, scratch_guard
from agentguard_pytest._internals import forget_skip, session_folder
from agentguard_pytest._summary import Spending

_BUDGET_NAME = "--agentguard-budget"

# The project's limits and prices apply to its tests. Where it reports and keeps count does not.
_APART: dict[str, Any] = {
    **dict.fromkeys(("store", "daily_budget", "webhook", "pagerduty_key")),
    "ledger": "sqlite",
    "mode": "enforce",
    "otlp": False,
    "payloads": False,
}
_NO_LIMITS: dict[str, Any] = {
    **dict.fromkeys(("max_repeats", "max_cycles", "max_error_streak", "max_no_progress")),
    **dict.fromkeys(("max_steps", "max_cost", "max_seconds")),
}

# A process runs one test at a time. So the test's run is that of every thread and task, also of
# those that began before it, such as a shared event loop's or a test client's.
_active: list[Span | None] = [None]
locators.append(lambda: _active[-1])


@contextmanager
def _activated(span: Span | None) -> Iterator[None]:
    _active.append(span)
    try:
        yield
    finally:
        _active.pop()


@contextmanager
def _failed_by_trip(
    item: pytest.Item, run: RunScope, counts: Callable[[Trip], bool]
) -> Iterator[None]:
    """The test may have caught the trip, and skipped as for an outage. Or its agent landed."""

    def check() -> None:
        if run.trip is not None and counts(run.trip):
            forget_skip(item)
            pytest.fail(run.trip.message, pytrace=False)

    try:
        yield
    except (pytest.skip.Exception, SkipTest):
        check()
        raise
    check()


class GuardedTest:
    def __init__(self, item: pytest.Item, budget: Decimal | None) -> None:
        self._item = item
        self._budget = budget
        self._home = session_folder(item.config) / "agentguard"
        self._own: tuple[RunScope, Span] | None = None
        self._runs: list[RunScope] = []
        self._open = ExitStack()

    def run(self) -> RunScope:
        """The test's own run. Its fixtures are not inside it: one may serve a whole session."""
        return self._start_own()[0]

    @contextmanager
    def calling(self) -> Iterator[None]:
        if self._own is None and not self._item.get_closest_marker("agentguard"):
            with self.within_budget():
                yield
            return
        run, span = self._start_own()
        with _failed_by_trip(self._item, run, lambda trip: trip.enforced), self._inside(span):
            yield

    @contextmanager
    def within_budget(self) -> Iterator[None]:
        """For code that did not ask to be guarded: only the suite's budget can fail it."""
        if self._budget is None:
            yield
            return
        run, span = self._start(self._guard(_NO_LIMITS))
        with (
            _failed_by_trip(self._item, run, lambda trip: _BUDGET_NAME in trip.message),
            self._inside(span),
        ):
            yield

    def finish(self) -> Spending | None:
        """End its runs, and say what they spent, unless the test was only passing through."""
        with suppress(CircuitBreakerException):
            self._open.close()
        cost = sum((run.cost for run in self._runs), Decimal())
        trip = next((run.trip.reason for run in self._runs if run.trip), None)
        if self._own is None and not cost and not trip:
            return None
        steps = sum(run.steps for run in self._runs)
        return Spending(cost=str(cost), steps=steps, trip=trip, home=str(self._home))

    def _start_own(self) -> tuple[RunScope, Span]:
        if self._own is None:
            settings: dict[str, Any] = {}
            for marker in self._item.iter_markers("agentguard"):  # The nearest comes first.
                if marker.args:
                    raise SettingsError("Give the marker its settings by name: max_cost=0.05.")
                settings = {**marker.kwargs, **settings}
            self._own = self._start(self._guard(settings))
        return self._own

    def _guard(self, settings: dict[str, Any]) -> Guard:
        budgets = [*(settings.get("budgets") or ())]
        if self._budget is not None:
            budgets.append(Budget(self._budget, per="total", name=_BUDGET_NAME))
        given: dict[str, Any] = {**_APART, **settings, "home": self._home, "budgets": budgets}
        return scratch_guard(**given)

    def _start(self, guard: Guard) -> tuple[RunScope, Span]:
        """A run of its own, whatever is running now. Nothing is in it until it is activated."""
        context = Context()
        with _activated(None):
            run = context.run(self._open.enter_context, guard.run(self._item.name))
            span = context.run(current)
        assert span is not None
        self._runs.append(run)
        return run, span

    @contextmanager
    def _inside(self, span: Span) -> Iterator[None]:
        error = None
        try:
            with _activated(span):
                yield
        except Exception as raised:
            error = raised
            raise
        finally:
            with suppress(CircuitBreakerException):  # The caller decides whether a trip fails.
                span.close(error)
