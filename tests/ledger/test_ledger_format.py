from pathlib import Path

import pytest

from agentguard import Budget
from agentguard.ledger.protocol import LEASE_SECONDS
from agentguard.ledger.sql import SqlLedger
from tests.support.formats import restore, schema

WRITTEN_AT = 1_728_000_000
DAILY = Budget(5, per="day").account({})
ACME = Budget(50, per="month", by="customer").account({"customer": "acme"})


@pytest.fixture
def old(home):
    path = restore(Path(__file__).with_name("format_1.sql"), home / "ledger.db")
    return SqlLedger(f"sqlite:///{path}", "", lambda: WRITTEN_AT + LEASE_SECONDS + 1)


def test_budgets_find_their_spend_in_a_ledger_of_format_1(old):
    assert {each.account: (each.spent, each.limit) for each in old.balances()} == {
        DAILY: (250_000_000, 5 * 10**9),
        ACME: (300_000_000, 50 * 10**9),  # With a reservation that was never settled.
    }


def test_migrating_it_gives_the_schema_of_a_new_ledger(old, home, tmp_path):
    for ledger in (old, SqlLedger(f"sqlite:///{tmp_path / 'new.db'}", "")):
        ledger.reset(DAILY)
    assert schema(home / "ledger.db") == schema(tmp_path / "new.db")
