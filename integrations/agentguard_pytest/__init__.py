"""The pytest plugin. pytest loads it in every session, so it imports agentguard only on need."""

from collections.abc import Generator
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any

import pytest

from agentguard_pytest._summary import Summary

if TYPE_CHECKING:
    from agentguard.adapter import RunScope
    from agentguard_pytest._runs import GuardedTest

_TEST = pytest.StashKey["GuardedTest"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("agentguard").addoption(
        "--agentguard-budget",
        metavar="DOLLARS",
        help="the most that all tests together may spend on models",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "agentguard(**settings): guard the test with these settings; a trip fails it"
    )
    config.pluginmanager.register(Summary(_budget(config)))


def _budget(config: pytest.Config) -> Decimal | None:
    if (given := config.getoption("agentguard_budget")) is None:
        return None
    try:
        if 0 <= (amount := Decimal(given.strip().removeprefix("$"))) < Decimal("inf"):
            return amount
    except InvalidOperation:
        pass
    raise pytest.UsageError(f"--agentguard-budget takes dollars, such as 2.50, not {given!r}.")


def _guarded(item: pytest.Item) -> "GuardedTest":
    if _TEST not in item.stash:
        from agentguard_pytest._runs import GuardedTest

        item.stash[_TEST] = GuardedTest(item, _budget(item.config))
    return item.stash[_TEST]


@pytest.fixture
def agent_run(request: pytest.FixtureRequest) -> "RunScope":
    """The test's run, with its `cost`, `steps` and `spans`. Asking for it guards the test."""
    return _guarded(request.node).run()


def _around_fixtures(item: pytest.Item) -> Generator[None]:
    if item.config.getoption("agentguard_budget") is None:
        return (yield)
    with _guarded(item).within_budget():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None]:
    return (yield from _around_fixtures(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    if not (_TEST in item.stash or item.get_closest_marker("agentguard")):
        return (yield)
    with _guarded(item).calling():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None]:
    return (yield from _around_fixtures(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, Any]:
    report = yield
    if call.when == "teardown" and _TEST in item.stash:
        report.agentguard = item.stash[_TEST].finish()  # xdist carries it to the controller.
        del item.stash[_TEST]
    return report
