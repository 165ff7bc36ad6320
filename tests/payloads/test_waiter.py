"""Text expires with no agent running. These tests write it as a worker that has since left."""

import shutil

import psutil
import pytest
from click.testing import CliRunner

import agentguard
from agentguard.cli.main import main
from agentguard.payloads import retention, waiter
from agentguard.payloads.texts import Texts
from tests.support.texts import Speaker, entry
from tests.support.worker import eventually, files_holding, kill_worker, waiters


def leave_text(home, **ttls):
    Texts(home).write(
        [entry(text, 0, "input", f"{text} walrus", ttl) for text, ttl in ttls.items()]
    )


def leave_expired_text(home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.time_ns", lambda: 10**18)
        leave_text(home, stale=60)
    assert files_holding(home, "stale walrus")


def the_waiter(home):
    eventually(lambda: len(waiters(home)) == 1 and waiter.is_running(home))
    return waiters(home)[0]


def test_one_small_process_erases_each_text_in_its_time_and_ends_with_the_last(home, monkeypatch):
    leave_expired_text(home, monkeypatch)
    leave_text(home, fresh=3600)
    for _ in range(3):
        waiter.ensure(home)
    eventually(lambda: not files_holding(home, "stale walrus"))
    process = the_waiter(home)
    assert process.memory_info().rss < 20_000_000
    assert process not in psutil.Process().children()
    assert files_holding(home, "fresh walrus")

    leave_expired_text(home, monkeypatch)
    Texts(home).erase(["fresh"])
    eventually(lambda: not waiters(home))
    assert not files_holding(home, "walrus")


def test_the_waiter_outlives_a_killed_worker_and_ends_with_its_home(cold, monkeypatch):
    monkeypatch.setenv("AGENTGUARD_SCRUB_LANGUAGE", "zz")  # No model to load.
    monkeypatch.setattr("agentguard.payloads.outbox.keep_erasing", lambda *_: None)
    speaker = Speaker()
    speaker.say("x")
    speaker.sink.flush(60)
    kill_worker(cold)
    the_waiter(cold)
    shutil.rmtree(cold)
    eventually(lambda: not waiters(cold))
    assert not cold.exists()


@pytest.mark.parametrize(
    "first_use",
    [
        lambda: CliRunner().invoke(main, ["budgets"], catch_exceptions=False),
        agentguard.stats,
        lambda: agentguard.Guard(payloads=False),
    ],
    ids=["command", "reader", "guard"],
)
def test_after_a_restart_the_first_use_erases_and_starts_a_waiter(home, monkeypatch, first_use):
    monkeypatch.setattr(retention, "_FIRST_ERASURE_SECONDS", 60)
    leave_expired_text(home, monkeypatch)
    leave_text(home, fresh=3600)
    first_use()
    assert not files_holding(home, "stale walrus")
    the_waiter(home)


def test_a_store_with_no_text_left_gets_no_waiter(home, monkeypatch):
    retention.enforce(home)
    assert not home.exists()
    leave_expired_text(home, monkeypatch)
    retention.enforce(home)
    assert not waiters(home)


def test_a_store_that_is_thrown_away_gets_no_waiter(home):
    waiter.forgo(home)
    leave_text(home, fresh=3600)
    retention.enforce(home)
    assert not waiters(home)
