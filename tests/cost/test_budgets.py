"""Budgets for some runs only, for good, and with a warning."""

import pickle

import pytest

from agentguard import Budget, CircuitBreakerException, Guard, SettingsError
from agentguard.cost.caps import job_limits
from agentguard.cost.refusals import JOB, Refusal
from agentguard.ledger import client
from agentguard.settings import load
from tests.support.money import CENT, caps, wallet


def cents_spent(guard, most=9, **labels):
    """In runs of one cent each, until one is refused."""
    for spent in range(most):
        try:
            with guard.run(labels=labels) as run, run.model_call("gpt-4o", max_tokens=990) as call:
                call.record(input_tokens=4, output_tokens=999)
        except CircuitBreakerException:
            return spent
    return most


def test_where_limits_only_the_runs_with_those_labels():
    guard = Guard(
        budgets=[
            Budget(0.02, "day", where={"plan": "free"}),
            Budget(0.03, "day", where={"plan": ["trial", "student"], "seats": 1}),
            Budget(0.20, "day"),
        ]
    )
    assert cents_spent(guard, plan="free") == 2
    assert cents_spent(guard, 2, plan="trial", seats=1) == 2
    assert cents_spent(guard, plan="student", seats="1") == 1
    assert cents_spent(guard, plan="student") == 9
    assert cents_spent(guard) == 6


def test_a_default_name_spells_out_only_plain_words():
    assert (
        Budget(1, "month", "user", where={"plan": "free"}).name == "monthly-by-user-for-plan-free"
    )
    assert "ana" not in Budget(1, "day", where={"user": "ana@example.com"}).name


def test_a_total_outlives_its_guard_and_its_process(monkeypatch):
    budgets = [Budget(0.03, per="total", by="chat")]
    assert cents_spent(Guard(budgets=budgets), 2, chat=1) == 2
    monkeypatch.setattr(client, "_clients", {})
    assert [cents_spent(Guard(budgets=budgets), chat=chat) for chat in (1, 2)] == [1, 3]


def test_warn_at_alerts_once_for_each_label_value_whichever_process_gets_there(monkeypatch):
    heard = []
    for calls, customer in (7, "acme"), (1, "acme"), (1, "acme"), (9, "zen"):
        monkeypatch.setattr(client, "_clients", {})
        budget = Budget(0.10, "month", "customer", warn_at=0.8)
        guard = Guard(budgets=[budget], on_trip=heard.append)
        assert cents_spent(guard, calls, customer=customer) == calls
        guard.flush()
    assert [(each.reason, each.enforced) for each in heard] == [("budget_warning", False)] * 2
    assert "of $0.10 per month for this customer has spent $0.08" in heard[0].message


def test_a_file_takes_every_argument(tmp_path):
    (tmp_path / "agentguard.toml").write_text(
        '[[budgets]]\namount = 5\nper = "total"\nwarn_at = "80%"\nwhere = { plan = "free" }\n'
    )
    budget = Budget(5, "total", where={"plan": "free"}, warn_at=0.8)
    assert load().budgets == (budget,) == (pickle.loads(pickle.dumps(budget)),)


@pytest.mark.parametrize(
    "bad",
    [
        {"warn_at": 80},
        {"warn_at": 0},
        {"warn_at": "nan"},
        {"warn_at": True},
        {"where": "plan=free"},
        {"where": {"plan": None}},
        {"where": {"plan": []}},
        {"name": "agentguard:job"},
    ],
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(SettingsError, match=f"a budget's {next(iter(bad))}"):
        Budget(5, "day", **bad)


def test_runs_with_one_key_share_a_cap():
    limits = job_limits(caps(max_cost=1))
    first, second = ({JOB: "job-1"}, {JOB: "job-2"})
    wallet(limits, labels=first).reserve(CENT).settle(70 * CENT)
    wallet(limits, labels=second).reserve(100 * CENT)
    with pytest.raises(Refusal, match=r"with this key share has \$0.30 left") as caught:
        wallet(limits, labels=first).reserve(31 * CENT)
    assert caught.value.verdict.reason == "max_cost"
