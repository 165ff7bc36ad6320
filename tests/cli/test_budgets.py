import json
import shutil

import pytest
from click.testing import CliRunner

from agentguard.cli.main import main
from agentguard.cost.budgets import Budget
from agentguard.cost.refusals import Refusal
from tests.support.money import CENT, books, caps, redis_server, wallet

BUDGETS = [Budget(5, per="day"), Budget(1, per="month", by="customer", name="plan")]


def cli(*arguments):
    return CliRunner().invoke(main, ["budgets", *arguments])


def rows(*arguments):
    found = json.loads(cli("--json", *arguments).output)
    return [(row["name"], row["spent"], row["reserved"], row["left"]) for row in found]


@pytest.fixture(params=["sqlite", "redis"])
def spent(request, tmp_path, monkeypatch):
    if request.param == "redis":
        server = redis_server(tmp_path / "redis", password="hunter2")
        server.start()
        request.addfinalizer(server.stop)
        monkeypatch.setenv("AGENTGUARD_LEDGER", server.url)
    guard = caps(budgets=BUDGETS)
    for labels, cents in (({"customer": "acme"}, 90), ({"customer": "zenith"}, 20), ({}, 10)):
        wallet(guard, labels=labels).reserve(cents * CENT).settle(cents * CENT)
    wallet(guard, labels={"customer": "zenith"}).reserve(5 * CENT)


def test_budgets_set_in_code_are_shown_for_each_label(spent):
    assert rows() == [
        ("daily", 1.2, 0.05, 3.75),
        ("plan", 0.9, 0, 0.1),
        ("plan", 0.2, 0.05, 0.75),
        ("plan", 0.1, 0, 0.9),
    ]
    assert "(no customer)" in cli().output
    (line,) = cli("--label", "customer=acme").output.splitlines()[2:]
    assert line.split()[:7] == [
        "plan",
        "month",
        "customer=acme",
        "$1.00",
        "$0.90",
        "$0.00",
        "$0.10",
    ]


def test_reset_reopens_one_label_of_one_budget(spent):
    result = cli("reset", "plan", "--label", "customer=acme")
    assert result.output == "Reopened plan for customer=acme, which had spent $0.90.\n"
    wallet(caps(budgets=BUDGETS), labels={"customer": "acme"}).reserve(100 * CENT)
    assert [row[1] for row in rows()] == [1.2, 0.2, 0.1, 0]


def test_reset_takes_a_hash_from_the_table_or_all_labels(spent):
    hashed = json.loads(cli("--json").output)[1]["label"]
    cli("reset", "plan", "--label", f"customer={hashed}")
    assert [row[1] for row in rows()] == [1.2, 0.2, 0.1, 0]
    cli("reset", "plan", "--all-labels")
    assert [row[1] for row in rows()] == [1.2, 0, 0, 0]


def test_a_reset_is_logged_and_survives_a_ledger_that_is_lost_before_the_next_call(home):
    guard = caps(budgets=BUDGETS[1:], ledger=home / "books" / "ledger.db")
    for customer in ("acme", "zenith"):
        wallet(guard, labels={"customer": customer}).reserve(CENT).settle(100 * CENT)
    reset = ["budgets", "reset", "--label", "customer=acme"]
    CliRunner(env={"AGENTGUARD_LEDGER": guard.ledger}).invoke(main, reset)
    shutil.rmtree(home / "books")

    wallet(guard, labels={"customer": "acme"}).reserve(CENT).settle(CENT)
    with pytest.raises(Refusal):
        wallet(guard, labels={"customer": "zenith"}).reserve(CENT)

    assert guard.flush(20)
    assert books(guard.ledger) == (101 * CENT, 0)
    assert "reset plan for customer=acme" in CliRunner().invoke(main, ["controls"]).output


def test_an_unclear_reset_changes_nothing_and_says_what_to_give(spent):
    before = rows()
    for arguments, advice in [
        (["reset"], "daily, plan"),
        (["reset", "dayly"], "No budget is named 'dayly'"),
        (["reset", "plan"], "--all-labels"),
        (["reset", "plan", "--label", "customer=nobody"], "spent nothing"),
        (["--label", "customer=acme", "reset", "daily"], "after the budget's name"),
    ]:
        result = cli(*arguments)
        assert result.exit_code != 0
        assert advice in result.output
        assert "hunter2" not in result.output
    assert rows() == before


def test_the_readers_own_budgets_play_no_part_and_looking_creates_nothing(home, monkeypatch):
    monkeypatch.setenv("AGENTGUARD_DAILY_BUDGET", "50")
    assert "No budget has spent anything" in cli().output
    assert rows() == []
    assert not home.exists()
    wallet(caps(daily_budget=1)).reserve(CENT).settle(CENT)
    assert rows() == [("daily", 0.01, 0, 0.99)]
    assert cli("reset").exit_code == 0
    assert books() == (0, 0)


def test_an_amount_that_was_set_is_shown_at_once_and_until_it_is_unset(spent):
    assert cli("set", "plan", "2").exit_code == 0
    assert cli("set", "plan", "$5", "--label", "customer=acme").exit_code == 0
    wallet(caps(budgets=BUDGETS), labels={"customer": "acme"}).reserve(CENT).settle(200 * CENT)
    assert [row[3] for row in rows()[1:]] == [2.1, 1.75, 1.9]
    assert "*$5.00" in cli().output

    hashed = json.loads(cli("--json").output)[1]["label"]
    assert cli("unset", "plan", "--label", f"customer={hashed}").exit_code == 0
    assert [row[3] for row in rows()[1:]] == [0, 1.75, 1.9]
    assert cli("unset", "plan").exit_code == 0
    assert [row[3] for row in rows()[1:]] == [0, 0.75, 0.9]


def test_an_unclear_set_changes_nothing_and_says_why(spent):
    before = rows()
    for arguments, advice in [
        (["set", "plna", "5"], "In use: daily, plan"),
        (["set", "plan", "five"], "expected dollars"),
        (["set", "plan", "5", "--label", "user=acme"], "kept by customer, not by user"),
        (["set", "daily", "5", "--label", "customer=acme"], "kept by no label"),
        (["unset", "plan"], "No amount is set"),
    ]:
        result = cli(*arguments)
        assert (result.exit_code, advice in result.output) == (1, True), result.output
    assert rows() == before
    assert cli("set", "plna", "5", "--force").exit_code == 0


def test_a_total_never_reopens_and_a_refused_customer_is_marked():
    run = wallet(caps(budgets=Budget(1, per="total", by="chat")), labels={"chat": "7"})
    with pytest.raises(Refusal, match=r"the budget 'total-by-chat' of \$1\.00 for this chat"):
        run.reserve(101 * CENT)
    (row,) = json.loads(cli("--json").output)
    assert (row["per"], row["reopens"], row["refused"]) == ("total", None, True)
    assert cli().output.split()[-1] == "never"


def test_an_unreachable_ledger_is_named_without_its_password(tmp_path, monkeypatch):
    with redis_server(tmp_path / "redis", password="hunter2") as server:
        monkeypatch.setenv("AGENTGUARD_LEDGER", server.url)
    result = cli()
    assert result.exit_code == 1
    assert f"redis://127.0.0.1:{server.port} cannot be used" in result.output


def test_of_many_rows_the_table_keeps_those_that_have_spent_most():
    guard = caps(budgets=BUDGETS[1:])
    for cents in range(1, 61):
        wallet(guard, labels={"customer": f"c{cents}"}).reserve(CENT).settle(cents * CENT)
    assert "And 10 more" in cli().output
    assert len(rows()) == 60
    assert [spent for _, spent, *_ in rows("-n", "2")] == [0.60, 0.59]
