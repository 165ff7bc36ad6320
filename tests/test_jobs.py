"""`guard.run(key=)`, `current_run()`, `run.remaining` and what an end user may be told."""

import asyncio
import threading
import time
from decimal import Decimal
from typing import get_args

import pytest

from agentguard import Budget, CircuitBreakerException, Guard, SettingsError, ToolRule, Trip
from agentguard.engine.trips import Reason
from agentguard.scopes import current_run
from tests.export.test_alerts import script
from tests.support.money import redis_server
from tests.support.receiver import Receiver
from tests.support.worker import files_holding

FEES = {"search": ToolRule(fee=0.10)}


def reason_of(guard, work, key="job-7f3a9"):
    try:
        with guard.run(key=key) as run:
            work(run)
    except CircuitBreakerException as trip:
        return trip.reason
    return None


def search(times):
    def work(run):
        for number in range(times):
            with run.tool("search", {"page": number}):
                pass

    return work


def loop(run):
    while True:
        with run.tool("fetch"):
            pass


def test_attempts_at_a_job_share_its_cap_and_other_jobs_do_not(home):
    guard = Guard(max_cost=0.50, tools=FEES)
    assert [reason_of(guard, search(2)) for _ in range(4)] == [None, None, "max_cost", "cooldown"]
    assert reason_of(guard, search(5), key=42) is None
    assert reason_of(guard, search(5), key=None) is None
    assert guard.flush()
    assert not files_holding(home, "job-7f3a9")


def test_a_key_covers_only_its_own_block_of_a_larger_run():
    job = Guard(max_cost=1, tools=FEES)
    with job.run() as batch:
        for key in "ab":
            with job.run(key=key) as run:
                search(2)(run)
        search(1)(batch)
    assert batch.record.labels == {}
    with job.run(key="a") as run:
        assert run.remaining == Decimal("0.8")


def test_after_a_loop_the_key_is_refused_in_every_process_with_no_alert():
    code = """
from tests.test_jobs import reason_of
print(reason_of(Guard(webhook=sys.argv[1]), lambda run: print("It ran.")))
"""
    with Receiver() as hook:
        guard = Guard(webhook=hook.url)
        assert reason_of(guard, loop) == "repeat"
        assert guard.flush()
        assert script(code, hook.url).communicate() == ("cooldown\n", "")
    assert [post["agentguard"]["reason"] for post in hook.json] == ["repeat"]


def test_a_cooldown_ends_and_refusals_do_not_extend_it(monkeypatch):
    guard, start = Guard(), time.time()
    assert reason_of(guard, loop) == "repeat"
    ledger = next(iter(guard._jobs.limits.by_client)).ledger
    for minutes, reason in [(14, "cooldown"), (16, None)]:
        monkeypatch.setattr(ledger, "_clock", lambda later=start + 60 * minutes: later)
        assert reason_of(guard, search(1)) == reason


@pytest.mark.parametrize(
    ("settings", "work", "reason"),
    [
        ({"cooldown": None}, loop, "repeat"),
        ({"daily_budget": 0.05, "tools": FEES}, search(1), "budget"),
        ({"mode": "observe", "max_steps": 1}, search(2), None),
    ],
)
def test_what_starts_no_cooldown(settings, work, reason):
    assert reason_of(Guard(**settings), work) == reason
    assert reason_of(Guard(), search(1)) is None


@pytest.mark.parametrize("key", ["", object(), 1.5])
def test_a_key_that_names_no_job_is_refused(key):
    with pytest.raises(ValueError, match="A key names one job"):
        reason_of(Guard(), search(1), key)


def test_a_block_around_a_task_group_raises_the_plain_trip():
    async def agent():
        loop(current_run())

    async def answer():
        with Guard().run():
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(agent())

    with pytest.raises(CircuitBreakerException, match="3 times in a row"):
        asyncio.run(answer())


def test_the_current_run_is_the_one_around_the_code():
    assert current_run() is None
    with Guard().run() as run, run.tool("search"):
        assert current_run() is run
    assert current_run() is None


def test_remaining_is_the_least_under_the_cap_and_the_budgets():
    guard = Guard(max_cost=0.50, budgets=[Budget(0.70, per="day", by="shop")], tools=FEES)
    for before, after in [("0.5", "0.2"), ("0.4", "0.1")]:
        with guard.run(labels={"shop": "a"}) as run:
            assert run.remaining == Decimal(before)
            search(3)(run)
            assert run.remaining == Decimal(after)
    with guard.run(labels={"shop": "b"}) as run:
        assert run.remaining == Decimal("0.5")
    with Guard(max_cost=None).run() as run:
        assert run.remaining is None


def test_remaining_knows_what_other_processes_spent_before_any_call():
    code = """
with Guard(daily_budget=1, tools={"search": {"fee": 0.25}}).run() as run, run.tool("search"):
    pass
"""
    assert script(code).communicate() == ("", "")
    with Guard(daily_budget=1).run() as run:
        assert run.remaining == Decimal("0.75")


@pytest.mark.parametrize("reason", get_args(Reason))
def test_an_end_user_is_told_one_sentence_with_nothing_internal(reason):
    trip = Trip("01J9", reason, "Stopped run 01J9: refund cost $3.", "refund", 3, 3, Decimal(3))
    said = CircuitBreakerException(trip).user_message
    assert said == trip.user_message
    assert said.index(".") == len(said) - 1
    assert not any(secret in said for secret in ("01J9", "refund", "$", "3", "_"))


def test_a_cooldown_holds_through_a_restart_of_the_ledger(tmp_path):
    with redis_server(tmp_path / "redis") as server:
        guard = Guard(ledger=server.url)
        assert reason_of(guard, loop) == "repeat"
        server.client.save()
        server.stop()
        (restart := threading.Timer(0.5, server.start)).start()
        assert reason_of(guard, search(1)) == "cooldown"
        restart.join()


def test_a_key_needs_a_shared_ledger_where_there_are_replicas(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    with pytest.raises(SettingsError, match="a run's key needs the setting ledger"):
        reason_of(Guard(), search(1))
    assert reason_of(Guard(ledger="sqlite"), search(1)) is None
