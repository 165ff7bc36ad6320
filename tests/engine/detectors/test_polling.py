"""Which results excuse an identical call, with no rule for its tool."""

import uuid

import pytest

from agentguard.engine.rules import ToolRule
from tests.support.watching import Did, each, watch

TOPICS = [letter * 5 for letter in "abcdefghij"]


def calls(result, tool="step", count=30, **fields):
    return [Did(tool, {"job": "export"}, result(n), **fields) for n in range(count)]


def an_id(n):
    return uuid.uuid5(uuid.NAMESPACE_OID, str(n))


def topic(n):
    return TOPICS[n % 10] + "x" * (n // 10)


UNDER_WAY = [
    "running",
    "Status: PENDING",
    "The export is still in progress.",
    "Job 7 queued",
    "Not ready yet.",
    "40%",
    "Uploading... 40%",
    "12.5% complete",
    "Processed 120 of 500 rows",
    "[3/9] compiling",
    {"id": "job_1", "state": "IN_PROGRESS"},
    {"progress": 0.4},
    '{"message": "Wait timed out."}',
    "Process running with session ID 4\n" + "compiling\n" * 200,
]


@pytest.mark.parametrize("result", UNDER_WAY, ids=lambda result: ascii(result)[:30])
def test_work_in_progress_is_waited_for_up_to_max_polls(result):
    assert watch(calls(lambda n: result))[:2] == ("repeat", 20)


@pytest.mark.parametrize(
    "result",
    [
        "The server is not running.",
        "No jobs running",
        "0 pending",
        "100% complete",
        "Processed 500 of 500 rows",
        "Showing 10 of 500 results",
        "Humidity: 40%",
        "Found: running shoes",
        "Choose from 'Backlog', 'In Progress'",
        {"status": "completed", "pending": 0},
        "A long article. " * 20 + "The race is still running." + " More." * 50,
    ],
    ids=lambda result: ascii(result)[:30],
)
def test_a_result_that_only_has_such_words_is_not(result):
    assert watch(calls(lambda n: result))[:2] == ("repeat", 3)


NO_NEWS = {
    "a uuid": lambda n: f"Sent as {an_id(n)}",
    "an id of letters": lambda n: f"Customer cus_NfXr{'QWERTY'[n % 6]}eUfN",
    "a count": lambda n: f"The cart holds {n + 1} item{'s' * (n > 0)}",
    "a count in words": lambda n: f"Added. Now {['one', 'two', 'three'][n % 3]} in all.",
    "a time": lambda n: f"Checked on {['Mon', 'Tue'][n % 2]} 2030-01-0{n % 9 + 1} 10:{n:02} PM",
    "a duration": lambda n: f"14 passed in {['900ms', '1.2s', '1m3s'][n % 3]}",
    "a refund that is pending": lambda n: {"id": f"re_{an_id(n).hex}", "status": "pending"},
    "a job that is started again": lambda n: {"job_id": 700 + n, "status": "queued"},
}


@pytest.mark.parametrize("result", NO_NEWS.values(), ids=NO_NEWS)
def test_a_new_id_time_or_number_is_no_new_content(result):
    assert watch(calls(result))[:2] == ("repeat", 3)


def test_the_id_of_the_request_is_not_the_results_own():
    results = calls(lambda n: {"request_id": str(an_id(n)), "status": "running"}, count=19)
    assert watch(results) is None


@pytest.mark.parametrize("header", ["", "menu " * 400, "menu " * 200_000], ids=len)
def test_scrolling_passes_until_the_view_stays_the_same(header):
    assert watch(calls(lambda n: header + topic(min(n, 7))))[:2] == ("repeat", 10)


def test_new_content_has_a_limit_and_old_content_is_not_new():
    assert watch(calls(topic))[:2] == ("repeat", 20)
    assert watch(calls(lambda n: topic(n % 2)))[:2] == ("repeat", 4)


@pytest.mark.parametrize(
    ("tool", "requests"),
    [("job_status", 20), ("getProgress", 20), ("wait", 20), ("set_status", 3), ("waitlist", 3)],
)
def test_a_number_is_news_from_a_tool_that_polls_by_its_name(tool, requests):
    assert watch(calls(lambda n: {"rows": n}, tool))[:2] == ("repeat", requests)


def test_there_is_no_exception_for_a_failure_or_a_strict_tool():
    assert watch(calls(topic, failed=True))[:2] == ("repeat", 3)
    assert watch(calls(topic), tools={"step": ToolRule(polls=False)})[:2] == ("repeat", 3)
    assert watch(calls(topic), tools={"step": ToolRule(max_repeats=4)})[:2] == ("repeat", 4)


@pytest.mark.parametrize(("max_polls", "requests"), [(3, 3), (25, 25), (None, None)])
def test_max_polls_can_be_changed_or_lifted(max_polls, requests):
    stop = watch(calls(lambda n: "running", count=80), max_polls=max_polls)
    assert (stop and stop.requests) == requests


def test_a_cycle_follows_the_same_test():
    status, sleep = Did("check", {}, "running"), Did("pause", {"seconds": 5}, "Slept.")
    assert watch([status, sleep] * 30)[:2] == ("cycle", 40)
    assert watch([[status, sleep]] * 30)[:2] == ("repeat", 20)
    assert watch([status._replace(result="done"), sleep] * 30)[:2] == ("cycle", 6)
    charges = each(30, lambda n: [status, Did("charge", {}, {"id": n})])
    assert watch(charges)[:2] == ("cycle", 6)


@pytest.mark.parametrize(
    "stuck",
    [
        lambda n: {"rows": 40, "checked_at": f"2030-01-01T10:00:{n:02}.{n}Z"},
        lambda n: {"rows": 40, "ts": 1893456000.5 + n, "elapsed": n * 5},
        lambda n: f"40 rows after {n * 7} seconds (trace {an_id(n).hex})",
    ],
)
def test_a_poll_by_rule_is_stuck_if_only_times_and_ids_change(stuck):
    tools = {"step": ToolRule(polls=True)}
    assert watch(calls(stuck), tools=tools)[:2] == ("repeat", 20)
    assert watch(calls(lambda n: f"{n} rows at 10:{n % 60:02}", count=99), tools=tools) is None


@pytest.mark.parametrize("call", [Did("browse", {}, known=False), Did("transfer_to_sales", {})])
def test_what_cannot_poll_is_not_advised_to(call):
    assert "poll" not in watch([call] * 3).verdict.advice
