"""What the guarded tests spent, at the end of pytest's output."""

from decimal import Decimal
from typing import TypedDict

import pytest

_LISTED = 10


class Spending(TypedDict):
    """Of one test, with its fixtures. It holds only what xdist can send."""

    cost: str
    steps: int
    trip: str | None
    home: str


class Summary:
    def __init__(self, budget: Decimal | None) -> None:
        self._budget = budget
        self._tests: list[tuple[str, Spending]] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if spending := getattr(report, "agentguard", None):
            self._tests.append((report.nodeid, spending))

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if not self._tests:
            return
        say = terminalreporter.write_line
        terminalreporter.section("agentguard: costliest tests")
        self._tests.sort(key=lambda test: (-Decimal(test[1]["cost"]), test[0]))
        for name, spent in self._tests[:_LISTED]:
            tripped = f"  (tripped: {spent['trip']})" if spent["trip"] else ""
            steps = f"{spent['steps']:>4} {'step ' if spent['steps'] == 1 else 'steps'}"
            say(f"${Decimal(spent['cost']):.4f} {steps}  {name}{tripped}")
        total = sum(Decimal(spent["cost"]) for _, spent in self._tests)
        of_budget = "" if self._budget is None else f", of a budget of ${self._budget}"
        say(f"${total:.4f} in all{of_budget}. The traces are in {self._tests[0][1]['home']}")
