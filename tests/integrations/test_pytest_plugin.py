"""Each test runs pytest in a new process, as a user does."""

import re

import pytest

import agentguard
from tests.support.server import ModelServer, Reply, Tokens

pytest_plugins = ["pytester"]

APP = """
import contextlib, threading
import pytest
from agentguard import CircuitBreakerException, Guard

guard = Guard(max_steps=5)

def spend(dimes=1):
    with guard.run("app") as run:
        said = []
        for n in range(dimes):
            said = [*said, {"role": "user", "content": "Go on." if n else "0 " * 40_000}]
            with run.model_call("gpt-4o", said, max_tokens=1) as call:
                call.record(text=f"Reply {n}", input_tokens=40_000, output_tokens=0)
            said = [*said, {"role": "assistant", "content": f"Reply {n}"}]
"""


@pytest.fixture
def session(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def session(source, *options):
        pytester.makepyfile(test_it=source)
        return pytester.runpytest_subprocess("-p", "agentguard_pytest", "-rA", *options)

    return session


def outcomes(result):
    found = re.findall(r"^(PASSED|FAILED|ERROR) test_it.py::(\S+)", result.stdout.str(), re.M)
    return {name: outcome for outcome, name in found}


def test_unused_it_imports_nothing_and_says_nothing(session):
    result = session("""
        import sys
        def test_plain():
            assert "agentguard" not in sys.modules
    """)
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*costliest*")


def test_a_test_that_skips_because_of_a_trip_fails(session):
    result = session(
        APP
        + """
@pytest.mark.agentguard(max_steps=2)
@pytest.mark.parametrize("dimes", [1, 3])
def test_skips(dimes):
    with contextlib.suppress(Exception):
        spend(dimes)
    pytest.skip("The provider is down.")

import unittest

@pytest.mark.agentguard(max_steps=2)
class TestAsUnittest(unittest.TestCase):
    def test_skips_too(self):
        with contextlib.suppress(Exception):
            spend(3)
        self.skipTest("The provider is down.")
"""
    )
    result.assert_outcomes(skipped=1, failed=2)
    assert outcomes(result)["test_skips[3]"] == "FAILED"


def test_a_marker_guards_all_that_its_test_does_and_nothing_else(session):
    result = session(
        APP
        + """
pytestmark = pytest.mark.agentguard(max_steps=2, max_cost=5)

@pytest.fixture
def warmed():
    spend(3)

def test_within(warmed, agent_run):
    spend(2)
    assert (agent_run.steps, float(agent_run.cost)) == (2, 0.2)

def test_over():
    spend(3)

def test_caught():
    with contextlib.suppress(CircuitBreakerException):
        spend(3)

@pytest.mark.agentguard(max_steps=4)
def test_nearest_marker():
    spend(4)

@pytest.mark.agentguard(mode="observe")
def test_observed():
    spend(3)

@pytest.mark.agentguard(max_stpes=4)
def test_typo():
    pass

def test_own_failure():
    assert 1 == 2
"""
    )
    failed = {name for name, outcome in outcomes(result).items() if outcome != "PASSED"}
    assert failed == {"test_over", "test_caught", "test_typo", "test_own_failure"}
    result.stdout.fnmatch_lines(["*Did you mean max_steps?*"])
    result.stdout.fnmatch_lines(
        [
            "*agentguard: costliest tests*",
            "$0.4000    4 steps  test_it.py::test_nearest_marker",
            "$0.2000    2 steps  test_it.py::test_caught  (tripped: max_steps)",
            "$1.3000 in all. The traces are in *",
        ]
    )
    assert [run.steps for run in agentguard.runs()] == [3]  # The fixture's.
    traces = re.search("The traces are in (.*)", result.stdout.str())[1]
    assert agentguard.runs(home=traces, name="test_over")[0].outcome == "tripped"


def test_async_tests_and_older_threads_are_guarded_with_no_handler(session):
    with ModelServer([Reply("Hello.", usage=Tokens(input=40_000, output=0))]) as server:
        result = session(
            f"""
            from concurrent.futures import ThreadPoolExecutor
            import pytest
            from langchain_openai import ChatOpenAI

            model = ChatOpenAI(model="gpt-4o", base_url="{server.url}", api_key="test")
            pool = ThreadPoolExecutor(1)
            pool.submit(int).result()
            pytestmark = pytest.mark.asyncio(loop_scope="module")

            async def test_async(agent_run):
                await model.ainvoke("One.")
                pool.submit(model.invoke, "Two.").result()
                assert float(agent_run.cost) == 0.2

            @pytest.mark.agentguard(max_cost=0.1)
            async def test_async_over():
                for word in ("One.", "Two.", "Three."):
                    await model.ainvoke(word)
            """,
            *("-p", "pytest_asyncio.plugin"),
        )
    assert outcomes(result) == {"test_async": "PASSED", "test_async_over": "FAILED"}
    assert len(server.requests) == 3


def test_one_budget_covers_unmarked_tests_and_fixtures_on_every_xdist_worker(session, home):
    result = session(
        APP
        + """
@pytest.fixture
def warmed():
    spend()

@pytest.mark.parametrize("n", range(6))
def test_spends(warmed, n):
    with contextlib.suppress(CircuitBreakerException):
        spend()

def test_free():
    pass

def test_expects_its_own_trip():
    with pytest.raises(CircuitBreakerException), guard.run() as run:
        while True:
            with run.tool("find", {}):
                pass
""",
        *("-p", "xdist.plugin", "-n2", "--agentguard-budget", "0.75"),
    )
    found = outcomes(result)
    assert found.pop("test_free") == found.pop("test_expects_its_own_trip") == "PASSED"
    assert 1 <= list(found.values()).count("PASSED") <= 3
    total = float(re.search(r"\$(\S+) in all, of a budget of \$0.75", result.stdout.str())[1])
    assert 0.5 <= total <= 0.75
    assert not home.exists()


@pytest.mark.parametrize("amount", ["lots", "nan"])
def test_a_budget_that_is_no_amount_is_a_usage_error(session, amount):
    result = session("", "--agentguard-budget", amount)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--agentguard-budget takes dollars*"])
