"""PostgreSQL adds a plain entry by itself, just as the rules would."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentguard.db import pool
from agentguard.db.postgres_transaction import Transaction
from agentguard.ledger import sql
from agentguard.ledger.client import LedgerClient
from agentguard.ledger.memory import MemoryLedger
from agentguard.ledger.protocol import Account, Limit
from agentguard.ledger.sql import SqlLedger
from tests.support.postgres import PostgresServer

ACCOUNTS = [Account("b", per, "", "") for per in ("minute", "month", "total", "90s")]
AMPLE = dict.fromkeys(ACCOUNTS[1:3], Limit(10**6, enforced=True))


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    monkeypatch.setattr(sql, "TIMEOUT_SECONDS", 20)
    monkeypatch.setattr("agentguard.ledger.client.RENEW_SECONDS", 600)


def call(client, limits=AMPLE):
    claim = client.take(limits)
    assert claim.hold(10) is None
    claim.close(7)


def test_a_reservation_and_a_settlement_take_one_round_trip_each(postgres_url, monkeypatch):
    ledger = SqlLedger(postgres_url, "it", lambda: 1.8e9)
    first, other = LedgerClient(ledger), LedgerClient(ledger)
    call(first), call(other)
    trips, exchange = [], Transaction.exchange
    monkeypatch.setattr(
        Transaction, "exchange", lambda *a, **k: trips.append(1) or exchange(*a, **k)
    )
    call(first), call(other)
    assert len(trips) == 4
    assert [(each.spent, each.reserved) for each in ledger.balances()] == [(28, 0)] * 2


def test_a_settlement_survives_a_crash_of_the_server_and_of_its_process(postgres):
    with PostgresServer("fsync=off", "wal_writer_delay=10s", "shared_buffers=16MB") as server:
        url = server.url()
        server.sql("ALTER DATABASE postgres OWNER TO app")
        client = LedgerClient(SqlLedger(url, "it"))
        for _ in range(5):
            call(client, {ACCOUNTS[2]: Limit(100, enforced=True)})
        server.crash(), server.start()
        assert [each.spent for each in SqlLedger(url, "it").balances()] == [35]
        pool.close_all()


def test_threads_lose_no_spend_behind_pgbouncer(postgres, postgres_url):
    with postgres.pgbouncer(postgres_url) as url, ThreadPoolExecutor(4) as threads:
        client = LedgerClient(ledger := SqlLedger(url, "it", lambda: 1.8e9))
        list(threads.map(call, [client] * 100))
        assert [(each.spent, each.reserved) for each in ledger.balances()] == [(700, 0)] * 2


def test_the_books_equal_those_that_the_rules_alone_keep(postgres_url):
    now, chance = [1.8e9], random.Random(1)
    ledgers = MemoryLedger(lambda: now[0]), SqlLedger(postgres_url, "it", lambda: now[0])
    processes = [[LedgerClient(each, lambda: now[0]) for each in ledgers] for _ in range(2)]
    amounts, refusals = dict.fromkeys(ACCOUNTS, 150), 0
    for _ in range(250):
        now[0] += chance.choice([0, 1, 1, 2, 2, 30, -20])
        if chance.random() < 0.1:
            amounts[chance.choice(ACCOUNTS)] = chance.choice([150, 900])
        if chance.random() < 0.15:
            account = chance.choice(ACCOUNTS)
            for ledger in ledgers:
                ledger.reset(account)
        limits = {each: Limit(amounts[each], True) for each in chance.sample(ACCOUNTS, 2)}
        claims = [client.take(limits) for client in chance.choice(processes)]
        for nanos in sorted(chance.sample(range(1, 40), 2)):
            expected, got = (claim.hold(nanos) for claim in claims)
            assert got == expected
        refusals += got is not None
        cost = 0 if got else chance.randrange(30)
        for claim in claims:
            claim.close(cost)
        assert sorted(ledgers[1].balances()) == sorted(ledgers[0].balances())
    assert 10 < refusals < 200
