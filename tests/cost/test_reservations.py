import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from agentguard.cost import waits
from agentguard.cost.budgets import Budget
from agentguard.cost.reservations import Refusal
from agentguard.runtime import waiting
from agentguard.runtime.errors import SettingsError
from agentguard.settings import load
from tests.support.money import CENT, books, caps, wallet

LIMITS = pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"max_cost": 1}, "max_cost"),
        ({"budgets": [Budget(1)]}, "budget"),
        ({"daily_budget": 1}, "budget"),
    ],
)


def spend(run, cents):
    run.reserve(cents * CENT).settle(cents * CENT)


def refused(action, *arguments):
    with pytest.raises(Refusal) as caught:
        action(*arguments)
    return caught.value


@LIMITS
def test_a_call_that_would_pass_the_limit_is_refused_and_latches(limit, reason):
    run = wallet(caps(**limit))
    spend(run, 70)
    refusal = refused(run.reserve, 31 * CENT)
    assert (refusal.verdict.reason, refusal.verdict.limit, refusal.latches) == (reason, 1, True)
    assert "could cost $0.31" in refusal.verdict.what
    assert "has $0.30 left" in refusal.verdict.what
    spend(run, 30)


@LIMITS
async def test_on_an_event_loop_others_reservations_refuse_without_latching(limit, reason):
    run = wallet(caps(**limit))
    first = run.reserve(80 * CENT)
    refusal = refused(run.reserve, 30 * CENT)
    assert not refusal.latches
    assert "calls in flight have reserved $0.80" in refusal.verdict.what
    first.settle(10 * CENT)
    spend(run, 30)


@LIMITS
def test_a_thread_waits_for_others_reservations(limit, reason):
    run = wallet(caps(**limit))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(run.reserve, 80 * CENT).result()
        threading.Timer(0.05, first.settle, [10 * CENT]).start()
        spend(run, 90)
    assert run.spent == 100 * CENT


@LIMITS
def test_the_wait_is_bounded(limit, reason, monkeypatch):
    monkeypatch.setattr(waits, "WAIT_SECONDS", 0.02)
    run = wallet(caps(**limit))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run.reserve, 80 * CENT).result()
    assert not refused(run.reserve, 30 * CENT).latches


@LIMITS
def test_a_thread_does_not_wait_for_itself(limit, reason, monkeypatch):
    monkeypatch.setattr(waiting, "sleep", lambda _: pytest.fail("it waited"))
    run = wallet(caps(**limit))
    run.reserve(80 * CENT)
    assert not refused(run.reserve, 30 * CENT).latches


@LIMITS
def test_a_stream_grows_to_the_limit_and_is_charged_once(limit, reason):
    run = wallet(caps(**limit))
    hold = run.reserve(50 * CENT)
    hold.grow(50 * CENT)
    refusal = refused(hold.grow, 1)
    assert (refusal.verdict.reason, refusal.latches) == (reason, True)
    hold.settle(60 * CENT)
    hold.settle(60 * CENT)
    hold.grow(CENT)
    spend(run, 40)
    assert (run.spent, run.reserved) == (100 * CENT, 0)


@LIMITS
def test_threads_spend_exactly_the_limit(limit, reason):
    run = wallet(caps(**limit))

    def until_refused(_):
        with suppress(Refusal):
            while True:
                spend(run, 1)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(until_refused, range(16)))
    assert run.spent == 100 * CENT


@LIMITS
def test_the_tighter_bound_is_worked_out_only_when_it_matters(limit, reason):
    run = wallet(caps(**limit))
    run.reserve(2 * CENT, lambda: pytest.fail("not needed")).settle(0)
    assert run.reserve(40 * CENT, lambda: 10 * CENT).nanos == 10 * CENT
    assert run.reserve(300 * CENT, lambda: 90 * CENT).nanos == 90 * CENT


def test_the_tighter_bound_is_tried_when_another_process_has_used_the_budget(home):
    elsewhere = caps(daily_budget=1, ledger=f"sqlite:///{home}/../home/ledger.db")
    spend(wallet(elsewhere), 99)
    assert wallet(caps(daily_budget=1)).reserve(2 * CENT, lambda: CENT).nanos == CENT


@LIMITS
def test_a_free_call_passes_a_limit_that_is_overspent(limit, reason):
    run = wallet(caps(**limit))
    run.reserve(0).settle(150 * CENT)
    run.reserve(0).settle(0)
    assert refused(run.reserve, 1).verdict.reason == reason


@LIMITS
def test_observe_mode_reports_once_and_refuses_nothing(limit, reason):
    heard = []
    run = wallet(caps(mode="observe", **limit), observed=heard)
    spend(run, 90)
    run.reserve(50 * CENT, lambda: 5 * CENT).settle(0)
    assert heard == []
    spend(run, 20)
    spend(run, 20)
    assert [verdict.reason for verdict in heard] == [reason]


def test_without_budgets_no_file_is_touched(home):
    spend(wallet(caps()), 1)
    assert not home.exists()


def test_a_refusal_by_one_limit_leaves_nothing_held_in_the_others():
    guard = caps(max_cost=5, budgets=[Budget(2), Budget(1, per="day")])
    run = wallet(guard)
    for _ in range(3):
        assert "'daily'" in refused(run.reserve, 150 * CENT).verdict.what
    assert (run.reserved, books()) == (0, (0, 0))


def test_each_label_value_has_the_amount_and_unlabelled_runs_share_one(home):
    guard = caps(budgets=[Budget(1, per="day", by="customer")])
    for labels in ({"customer": "acme"}, {"customer": "zenith"}, {}):
        spend(wallet(guard, labels=labels), 100)
    acme = refused(wallet(guard, labels={"customer": "acme"}).reserve, 1).verdict
    nobody = refused(wallet(guard, labels={"team": "acme"}).reserve, 1).verdict
    assert "for runs with no customer label" in nobody.what
    assert acme.incident != nobody.incident
    assert "acme" not in repr(acme)
    assert not any(b"acme" in path.read_bytes() for path in home.iterdir())


def test_a_label_that_arrives_later_applies_to_later_calls():
    guard, labels = caps(budgets=[Budget(1, by="customer")]), {}
    run = wallet(guard, labels=labels)
    spend(run, 100)
    labels["customer"] = "acme"
    spend(run, 100)
    assert refused(run.reserve, 1).latches


def test_changing_the_amount_keeps_the_spend():
    spend(wallet(caps(daily_budget=1)), 100)
    raised = wallet(caps(budgets=[Budget("$1.50", per="day")]))
    assert "has $0.50 left" in refused(raised.reserve, 51 * CENT).verdict.what


def test_a_budget_without_per_lasts_as_long_as_its_guard():
    guard = caps(budgets=[Budget(1)])
    spend(wallet(guard), 100)
    assert refused(wallet(guard).reserve, 1).latches
    spend(wallet(caps(budgets=[Budget(1)])), 100)


def test_every_guards_limit_applies_and_a_shared_budget_is_charged_once():
    heard = []
    guards = caps(daily_budget=2), caps(daily_budget=1), caps(daily_budget=0.5, mode="observe")
    run = wallet(*guards, guards[0], observed=heard)
    spend(run, 80)
    assert books() == (80 * CENT, 0)
    assert [verdict.limit for verdict in heard] == [Decimal("0.5")]
    assert refused(run.reserve, 21 * CENT).verdict.limit == 1
    run.join(caps(max_cost=0.85))
    assert refused(run.reserve, 6 * CENT).verdict.reason == "max_cost"


@pytest.mark.parametrize("variable", ["KUBERNETES_SERVICE_HOST", "AWS_LAMBDA_FUNCTION_NAME"])
def test_on_a_fleet_a_windowed_budget_needs_an_explicit_ledger(variable, monkeypatch):
    monkeypatch.setenv(variable, "set")
    with pytest.raises(SettingsError, match="AGENTGUARD_LEDGER"):
        caps(daily_budget=1)
    spend(wallet(caps(budgets=[Budget(1)])), 1)
    spend(wallet(caps(daily_budget=1, ledger="sqlite")), 1)


def test_budgets_come_from_toml_and_the_environment(tmp_path, monkeypatch):
    (tmp_path / "agentguard.toml").write_text(
        '[[budgets]]\namount = "$1,000"\nper = "Month"\nby = "customer"\n'
    )
    monkeypatch.setenv("AGENTGUARD_DAILY_BUDGET", "0.50")
    (budget,) = load().budgets
    assert pickle.loads(pickle.dumps(budget)) == Budget(1000, per="month", by="customer")
    assert "daily_budget" in refused(wallet(caps()).reserve, 51 * CENT).verdict.advice


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"amount": 5, "per": "week"}, "minute, hour, day or month"),
        ({"amount": -5}, "amount"),
        ({"amount": float("nan")}, "amount"),
        ({"amount": True}, "amount"),
        ({"per": "day"}, "needs an amount"),
        ({"amount": 5, "period": "day"}, "no 'period'"),
        ({"amount": 5, "by": ["a", "b"]}, "by is one name"),
        (50, "expected Budget"),
    ],
)
def test_a_bad_budget_names_its_fault(table, cause):
    with pytest.raises(SettingsError, match=cause):
        load(budgets=[table])
