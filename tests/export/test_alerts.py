import asyncio
import logging
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from agentguard.cost.budgets import Budget
from agentguard.export import alerts, incidents, posting
from agentguard.guard import Guard
from agentguard.runtime import faults
from tests.support.errands import overspend, runaway
from tests.support.receiver import Receiver, refusing
from tests.support.worker import eventually, files_holding

KEY = "0123456789abcdef0123456789abcdef"


@pytest.fixture
def hook():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(posting, "PAUSES", (0.001,) * 3)


def script(code, *arguments):
    root = Path(__file__).parents[2]
    start = f"import sys; sys.path.append({str(root)!r}); from agentguard.guard import Guard\n"
    return subprocess.Popen(
        [sys.executable, "-c", start + code, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_a_trip_reaches_each_destination_once_and_holds_no_text(hook):
    heard = []
    with Receiver(202) as pager:
        guard = Guard(
            on_trip=heard.append, webhook=hook.url, pagerduty_key=KEY, pagerduty_url=pager.url
        )
        run = runaway(guard, labels={"plan": "pro", "customer": "maria@example.com"})
        assert guard.flush()
    [message], [event] = hook.json, pager.json
    assert heard == [run.trip]
    assert message["text"].startswith(f"Stopped run {run.id}: fetch was called 3 times")
    assert (message["agentguard"]["reason"], message["agentguard"]["labels"]["plan"]) == (
        "repeat",
        "pro",
    )
    assert (event["routing_key"], event["event_action"]) == (KEY, "trigger")
    assert (event["payload"]["summary"], event["payload"]["severity"]) == (
        run.trip.message,
        "error",
    )
    assert event["payload"]["source"]
    assert event["dedup_key"] == message["agentguard"]["alert_id"]
    assert "maria" not in str([message, event]).lower()


@pytest.mark.parametrize("proposed", [False, True])
@pytest.mark.parametrize("reason", ["cycle", "error_streak"])
def test_every_personal_tool_name_in_a_trips_message_is_hidden(hook, home, reason, proposed):
    guard = Guard(webhook=hook.url, payloads=False)
    with suppress(RuntimeError), guard.run() as run:
        for n in range(30):
            name = ("call_415-555-0132", "call_415-555-0133")[n % 2]
            call = {"id": str(n), "name": name, "args": {} if reason == "cycle" else {"n": n}}
            if proposed:
                with run.model_call("gpt-4o", f"Turn {n}") as model:
                    model.record(tool_calls=[call], input_tokens=9, output_tokens=9)
            with suppress(TimeoutError), run.tool(name, call["args"], call_id=str(n)):
                if reason == "error_streak":
                    raise TimeoutError
    assert guard.flush()
    assert run.trip.reason == reason
    assert hook.json[0]["agentguard"]["message"].count("anon-") == 2
    assert b"415-555" not in hook.requests[0].body
    assert not files_holding(home, "415-555")


def test_a_tool_error_alerts_nobody(hook):
    guard = Guard(webhook=hook.url)
    with suppress(TimeoutError), guard.run() as run, run.tool("fetch"):
        raise TimeoutError
    assert guard.flush()
    assert not hook.requests


def test_observe_mode_says_what_would_have_happened(hook):
    guard = Guard(mode="observe", pagerduty_key=KEY, pagerduty_url=hook.url)
    runaway(guard)
    assert guard.flush()
    [event] = hook.json
    assert event["payload"]["summary"].startswith("Would have stopped")
    assert event["payload"]["severity"] == "warning"


def test_names_stay_text_in_slack(hook):
    guard = Guard(webhook=hook.url, budgets=[Budget(0.01, name="<!channel>")])
    overspend(guard, labels={"note": "<#C1|click> & *go*"})
    assert guard.flush()
    [message] = hook.json
    assert "&lt;!channel&gt;" in message["text"]
    assert "<" not in message["text"]
    assert message["mrkdwn"] is False
    assert message["blocks"][0]["text"] == {
        "type": "plain_text",
        "text": message["text"],
        "emoji": False,
    }


def test_two_guards_on_one_run_alert_a_place_once(hook):
    heard = []
    outer = Guard(webhook=hook.url, on_trip=heard.append)
    inner = Guard(webhook=hook.url, on_trip=[print, heard.append], max_cost=5)
    with suppress(RuntimeError), outer.run():
        runaway(inner)
    assert outer.flush()
    assert len(hook.requests) == len(heard) == 1


def test_an_exhausted_budget_alerts_once_for_each_account_and_amount(hook):
    for amount, customers, expected in [(0.01, "aaab", 2), (0.01, "ab", 2), (0.02, "a", 3)]:
        guard = Guard(budgets=[Budget(amount, per="month", by="shop")], webhook=hook.url)
        trips = [overspend(guard, labels={"shop": each}).trip for each in customers]
        assert {trip.reason for trip in trips} == {"budget"}
        assert guard.flush()
        assert len(hook.requests) == expected


def test_processes_that_share_a_home_alert_once_for_a_budget(hook):
    code = """
from tests.support.errands import overspend
guard = Guard(daily_budget=0.01, webhook=sys.argv[1])
print(overspend(guard).trip.reason, guard.flush())
"""
    jobs = [script(code, hook.url) for _ in range(3)]
    assert [job.communicate()[0] for job in jobs] == ["budget True\n"] * 3
    assert len(hook.requests) == 1


def test_a_budget_with_no_window_belongs_to_its_guard(hook):
    for expected in (1, 2):
        guard = Guard(budgets=[Budget(0.01)], webhook=hook.url)
        overspend(guard), overspend(guard)
        assert guard.flush()
        assert len(hook.requests) == expected


def test_a_budgets_name_does_not_decide_whether_it_is_shared(hook):
    for _ in range(2):
        guard = Guard(budgets=[Budget(0.01, per="month", name="eu:None:pro")], webhook=hook.url)
        overspend(guard)
        assert guard.flush()
    assert len(hook.requests) == 1


def test_a_budgets_alert_that_failed_is_sent_by_a_later_trip(monkeypatch):
    for module in (alerts, incidents):
        monkeypatch.setattr(module, "CLAIM_SECONDS", -1)
    with Receiver(404, 200) as hook:
        guard = Guard(daily_budget=0.01, webhook=hook.url)
        assert [overspend(guard) and guard.flush() for _ in range(3)] == [False, True, True]
    assert len(hook.requests) == 2


@pytest.mark.parametrize(
    ("statuses", "tries", "delivered"),
    [((500, 429, 200), 3, True), ((503,), 4, False), ((403,), 1, False), ((302,), 1, False)],
)
def test_passing_failures_are_retried_and_no_log_shows_the_secret(
    statuses, tries, delivered, no_pauses, caplog
):
    caplog.set_level(logging.DEBUG)
    before = faults.counts["alerts_lost"]
    with Receiver(*statuses) as hook:
        guard = Guard(webhook=hook.url.replace("//", "//bot:s3cret@") + "/s3cret é")
        runaway(guard)
        assert guard.flush() is delivered
    assert len(hook.requests) == tries
    assert hook.requests[0].path == "/s3cret%20%C3%A9"
    assert hook.requests[0].headers["Authorization"] == "Basic Ym90OnMzY3JldA=="
    assert faults.counts["alerts_lost"] - before == (not delivered)
    assert (f"HTTP {statuses[0]}" in caplog.text) is not delivered
    assert "s3cret" not in caplog.text


def test_a_dead_pagerduty_is_reported_without_the_key(no_pauses, caplog):
    held, url = refusing()
    with held:
        guard = Guard(pagerduty_key=KEY, pagerduty_url=url)
        runaway(guard)
        assert not guard.flush()
    assert "did not reach PagerDuty" in caplog.text
    assert KEY not in caplog.text


def test_a_slow_or_failing_callable_harms_nothing_else(hook, caplog):
    release, heard = threading.Event(), []

    async def later(trip):
        await asyncio.sleep(0)
        heard.append(trip)

    guard = Guard(
        on_trip=[lambda _: release.wait(), lambda _: sys.exit("s3cret"), later], webhook=hook.url
    )
    runs = [runaway(guard), runaway(guard)]
    eventually(lambda: len(heard) == 2 and len(hook.requests) == 1)
    assert not guard.flush(0.05)
    release.set()
    guard.flush()
    assert heard == [run.trip for run in runs]
    assert caplog.text.count("it raised SystemExit at") == 1
    assert "s3cret" not in caplog.text


def test_a_callable_may_flush():
    flushed = []
    guard = Guard(on_trip=lambda _: flushed.append(guard.flush(None)))
    runaway(guard)
    assert guard.flush(10)
    assert flushed == [True]


def test_alerts_are_delivered_when_the_trip_ends_the_process():
    code = """
import asyncio

async def page(trip):
    await asyncio.sleep(0.2)
    await asyncio.get_running_loop().getaddrinfo("127.0.0.1", 80)
    print("paged", trip.reason, flush=True)

with Guard(webhook=sys.argv[1], on_trip=page).run() as run:
    while True:
        with run.tool("fetch"):
            pass
"""
    with Receiver(503, 200) as hook:
        out, err = script(code, hook.url).communicate()
    assert (out, len(hook.requests)) == ("paged repeat\n", 2)
    assert "CircuitBreakerException" in err


def test_a_silent_webhook_and_collector_hold_up_neither_the_agent_nor_its_exit(monkeypatch):
    code = """
from tests.support.errands import runaway
print(runaway(Guard(webhook=sys.argv[1], otlp=True)).outcome, flush=True)
"""
    with Receiver(None) as silent:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", silent.url)
        job = script(code, silent.url + "/hook")
        assert job.stdout.readline() == "tripped\n"
        ended = time.monotonic()
        job.communicate(timeout=30)
        # Well under the 10 s that any one request may take. `benchmarks.text` has the figure.
        assert time.monotonic() - ended < 8
    assert {each.path for each in silent.requests} == {"/hook", "/v1/traces", "/v1/metrics"}
