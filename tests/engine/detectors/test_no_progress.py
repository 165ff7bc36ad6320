import pytest

from agentguard.engine.rules import ToolRule
from tests.support.watching import Did, each, watch


def piling(count, result, failed=False):
    """A query that gains a clause at each attempt and never loses the part that is wrong."""
    queries = ["select a from missing" + " and b" * n for n in range(count)]
    return [Did("sql", {"query": query}, result, failed) for query in queries]


def test_adding_to_a_call_that_keeps_failing_the_same_way_is_stopped():
    reason, requests, verdict = watch(piling(9, "no such table", failed=True))
    assert (reason, requests, verdict.span_ids) == ("no_progress", 4, (1, 2, 3, 4))
    assert "missing" not in repr(verdict)


def test_a_result_that_is_no_error_earns_more_patience():
    assert watch(piling(9, "[(1,)]"))[:2] == ("no_progress", 7)


def test_going_back_to_calls_that_failed_is_stopped():
    turns = [Did("open", {"path": path}, f"no {path}", True) for path in "abcbac"]
    assert watch(turns)[:2] == ("no_progress", 5)


def test_an_agent_in_trouble_may_still_try_something_new():
    assert watch([*piling(3, "no such table", True), Did("sql", {"query": "show tables"})]) is None


@pytest.mark.parametrize("count", [3, 4, 5])
def test_going_back_once_after_searches_that_fail_is_spared(count):
    tests = Did("sh", "pytest", "1 failed", True)
    greps = [Did("sh", f"grep -r name{n} src", "exit 1", True) for n in range(count)]
    assert watch([tests, Did("sh", "ls"), *greps, tests._replace(failed=False)]) is None


def test_the_limit_can_be_changed_or_lifted():
    turns = piling(40, "[(1,)]")
    assert watch(turns, max_no_progress=20)[:2] == ("no_progress", 12)
    assert watch(turns, tools={"sql": ToolRule(max_no_progress=2)})[:2] == ("no_progress", 3)
    assert watch(turns, max_no_progress=None) is None
    assert watch(turns, tools={"sql": ToolRule(polls=True)}) is None


HEALTHY = {
    "refining a query that answers": lambda n: [Did("sql", "select a" + " and b" * n, f"{n} rows")],
    "the same update to many rows": lambda n: [Did("set", {"id": n, "to": "in review"})],
    "one field after another": lambda n: [Did("set", {"id": n % 10, "field": n // 10})],
    "folders under the first": lambda n: [Did("sh", "mkdir app" + f"/part{n}" * (n > 0), "")],
    "files with one long header": lambda n: [Did("write", {"text": "licence " * 200 + "x " * n})],
    "pages that differ at the end": lambda n: [Did("read", "more " * n, "x" * 5000 + str(n))],
    "a growing file and its failing test": lambda n: [
        Did("write", {"text": "def f():" + " pass;" * n}),
        Did("test", {}, "1 failed", True),
    ],
    "searches that find nothing": lambda n: [Did("grep", {"for": f"name{n}", "in": "src"}, "")],
    "text without spaces": lambda n: [Did("save", {"text": f"第{n}章"})],
}


@pytest.mark.parametrize("make", HEALTHY.values(), ids=HEALTHY)
def test_work_that_looks_alike_is_spared(make):
    assert watch(each(60, make)) is None
