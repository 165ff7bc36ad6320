"""A ledger that stands still makes calls wait, and a process that has gone does not."""

import gc
import os
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from agentguard.cost.refusals import Refusal
from agentguard.ledger import client, redis, redis_primary, rules, sql, tables
from agentguard.ledger.protocol import Account, LedgerDown, Limit
from agentguard.runtime import faults
from tests.support.interrupts import interrupt_at
from tests.support.money import CENT, books, caps, eventually, posix, redis_server, wallet

pytestmark = [posix, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def ledger(request, tmp_path, home, monkeypatch):
    """Its URL, and a way to make it stand still."""
    monkeypatch.setattr(client, "STALL_SECONDS", 60)
    monkeypatch.setattr(client, "PROBE_SECONDS", 0.02)

    @contextmanager
    def locked():
        with closing(sqlite3.connect(home / "ledger.db", timeout=60)) as intruder:
            intruder.execute("BEGIN EXCLUSIVE")
            yield

    @contextmanager
    def suspended():
        server.process.send_signal(signal.SIGSTOP)
        yield
        server.process.send_signal(signal.SIGCONT)

    if request.param == "sqlite":
        yield SimpleNamespace(url="sqlite", stalled=locked)
    elif request.param == "postgres":
        url, frozen = (
            request.getfixturevalue("postgres_url"),
            request.getfixturevalue("postgres").frozen,
        )
        yield SimpleNamespace(url=url, stalled=frozen)
    else:
        with redis_server(tmp_path / "redis") as server:
            yield SimpleNamespace(url=server.url, stalled=suspended)


def call(guard):
    wallet(guard).reserve(2 * CENT).settle(CENT)


def test_calls_wait_out_a_stall_and_a_stream_goes_on_while_it_fits(ledger):
    guard = caps(daily_budget=1, ledger=ledger.url)
    stream, (book,) = wallet(guard).reserve(10 * CENT), guard.by_client
    with ThreadPoolExecutor(20) as pool:
        with ledger.stalled():
            waiting = [pool.submit(call, guard) for _ in range(20)]
            eventually(lambda: book.outage)
            stream.grow(30 * CENT)
            with pytest.raises(Refusal, match="cannot be used"):
                stream.grow(61 * CENT)
            assert not any(each.done() for each in waiting)
        assert [each.result() for each in waiting] == [None] * 20
    assert guard.flush(20)
    assert books(ledger.url) == (20 * CENT, 40 * CENT)


def test_a_longer_outage_refuses(ledger, monkeypatch):
    guard = caps(daily_budget=1, ledger=ledger.url)
    call(guard)
    monkeypatch.setattr(client, "STALL_SECONDS", 0.1)
    with ledger.stalled(), pytest.raises(Refusal) as caught:
        call(guard)
    assert (caught.value.verdict.reason, caught.value.stalled) == ("ledger_down", False)
    eventually(lambda: guard.flush(20))
    assert books(ledger.url) == (CENT, 0)


@pytest.mark.parametrize(("timeouts", "reports"), [(1, 0), (2, 1), (4, 1)])
def test_a_stall_is_reported_once_if_it_outlasts_one_attempt(monkeypatch, timeouts, reports):
    monkeypatch.setattr(client, "PROBE_SECONDS", 0.02)
    guard = caps(daily_budget=1, ledger="sqlite")
    (book,), left = guard.by_client, iter(range(timeouts))
    post, before = book.ledger.post, faults.counts["ledger_down"]

    def time_out_at_first(entries, check):
        if next(left, None) is not None:
            raise LedgerDown("locked", stalled=True)
        return post(entries, check=check)

    monkeypatch.setattr(book.ledger, "post", time_out_at_first)
    call(guard)
    assert guard.flush(20)
    assert (books("sqlite"), faults.counts["ledger_down"] - before) == ((CENT, 0), reports)


def test_a_wrong_password_is_not_waited_for(tmp_path, postgres):
    with redis_server(tmp_path / "redis", password="right") as server:
        for url in server.url.replace("right", "wrong"), postgres.url(user="nobody"):
            book = client.client_for(url)
            with pytest.raises(client.LedgerDown, match="password") as caught:
                book.take({Account("a", "day", "", ""): Limit(1, True)}).hold(1)
            assert not caught.value.stalled


def test_a_reservation_is_waited_for_only_while_its_process_renews_it(ledger, monkeypatch):
    for module in (redis, tables):
        monkeypatch.setattr(module, "LEASE_SECONDS", 2)
    monkeypatch.setattr(client, "RENEW_SECONDS", 0.1)
    guard = caps(daily_budget=1, ledger=ledger.url)
    call(guard)
    long_call = wallet(guard).reserve(9 * CENT)
    if not (child := os.fork()):
        wallet(guard).reserve(60 * CENT)
        os._exit(0)
    os.waitpid(child, 0)

    with ThreadPoolExecutor() as pool:
        refusal = pool.submit(wallet(guard).reserve, 50 * CENT).exception()

    assert (refusal.verdict.reason, refusal.latches) == ("budget", True)
    eventually(lambda: books(ledger.url) == (61 * CENT, long_call.nanos))


def test_many_threads_share_a_few_connections(tmp_path, monkeypatch):
    monkeypatch.setattr(redis_primary, "TIMEOUT_SECONDS", 20)
    together = threading.Barrier(60)
    with redis_server(tmp_path / "redis") as server, ThreadPoolExecutor(60) as pool:
        guard = caps(daily_budget=5, ledger=server.url)
        before = server.client.info()["total_connections_received"]
        list(pool.map(lambda _: (together.wait(), call(guard)), range(60)))
        assert server.client.info()["total_connections_received"] - before <= 16
        assert books(server.url) == (60 * CENT, 0)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_ctrl_c_at_any_moment_leaves_no_lock_taken(ledger, monkeypatch):
    monkeypatch.setattr(sql, "TIMEOUT_SECONDS", 1.5)
    guard, kept = caps(daily_budget=100, ledger=ledger.url), []
    call(guard)
    (book,) = guard.by_client
    other_process = client.open_ledger(next(k for k, v in client._clients.items() if v is book))
    stride = 1 if ledger.url == "sqlite" else 13
    with ThreadPoolExecutor(1) as other_thread:
        while interrupt := interrupt_at(stride * len(kept), lambda: call(guard)):
            kept.append(interrupt)
            other_process.reset(Account("daily", "day", "", ""))
            other_thread.submit(call, guard).result(20)
    assert len(kept) > 20


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_what_ctrl_c_left_behind_can_be_collected_during_a_later_write(monkeypatch):
    guard, kept, post = caps(daily_budget=1000, ledger="sqlite"), [], rules.post
    call(guard)
    while interrupt := interrupt_at(len(kept), lambda: call(guard)):
        kept.append(interrupt)
    assert guard.flush(20)
    (book,) = guard.by_client

    def collect_and_post(*args):
        kept.clear()
        gc.collect()
        return post(*args)

    monkeypatch.setattr(rules, "post", collect_and_post)
    assert book.ledger.post([]).pages == []
    assert not kept
