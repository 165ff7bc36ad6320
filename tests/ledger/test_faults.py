"""Faults lose no money from the books, and charge none twice."""

import multiprocessing
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing, suppress

import pytest
from click.testing import CliRunner

from agentguard import Budget
from agentguard.cli.main import main
from agentguard.cost.reservations import Refusal
from agentguard.ledger import client
from agentguard.runtime.errors import SettingsError
from tests.support.money import CENT, books, caps, eventually, posix, redis_server, wallet

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def server(tmp_path):
    with redis_server(tmp_path / "redis") as running:
        yield running


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Refuse at the first failure. tests/ledger/test_stalls.py is about the waiting."""
    monkeypatch.setattr(client, "STALL_SECONDS", 0)
    monkeypatch.setattr(client, "PROBE_SECONDS", 0.02)


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def ledger(request):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return request.getfixturevalue("server").url if request.param == "redis" else "sqlite"


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    return child.exitcode


def refusal_of(run, nanos=CENT):
    with pytest.raises(Refusal) as caught:
        run.reserve(nanos)
    return caught.value


def accepts(run):
    with suppress(Refusal):
        run.reserve(CENT).settle(0)
        return True
    return False


@posix
async def test_the_reservation_of_a_killed_process_stays_charged(ledger):
    guard = caps(daily_budget=1, ledger=ledger)

    def die_in_mid_call():
        wallet(guard).reserve(60 * CENT)
        os.kill(os.getpid(), signal.SIGKILL)

    assert in_child(die_in_mid_call) == -signal.SIGKILL
    # A host sees that the process is gone. A server waits for the lease to run out.
    assert books(ledger) == ((60 * CENT, 0) if ledger == "sqlite" else (0, 60 * CENT))
    assert refusal_of(wallet(guard), 41 * CENT).verdict.reason == "budget"
    wallet(guard).reserve(40 * CENT)


@posix
def test_a_call_in_flight_at_a_fork_is_charged_by_the_parent_alone(ledger):
    run = wallet(caps(daily_budget=1, ledger=ledger))
    run.reserve(10 * CENT).settle(10 * CENT)
    hold = run.reserve(30 * CENT)

    def carry_on():
        hold.settle(29 * CENT)
        run.reserve(5 * CENT).settle(5 * CENT)

    assert in_child(carry_on) == 0
    assert books(ledger) == (15 * CENT, 30 * CENT)
    hold.settle(20 * CENT)
    assert books(ledger) == (35 * CENT, 0)


@pytest.mark.parametrize("saved", ["everything", "an old snapshot", "nothing"])
def test_redis_stopped_and_restarted_ends_with_the_true_total(server, saved):
    run = wallet(caps(daily_budget=1, ledger=server.url))
    first, second, in_flight = (run.reserve(20 * CENT) for _ in range(3))
    first.settle(10 * CENT)
    if saved == "an old snapshot":
        server.client.save()
    second.settle(7 * CENT)
    if saved == "everything":
        server.client.save()
    server.stop()

    in_flight.settle(5 * CENT)
    refusal = refusal_of(run)
    assert (refusal.verdict.reason, refusal.latches) == ("ledger_down", False)
    assert f"127.0.0.1:{server.port} cannot be used (it cannot be reached)" in refusal.verdict.what

    server.start()
    eventually(lambda: accepts(run))
    assert books(server.url) == (22 * CENT, 0)


def test_redis_restarted_empty_between_two_calls_gets_its_spend_back(server):
    guard = caps(daily_budget=1, ledger=server.url)
    run = wallet(guard)
    for hold in [run.reserve(20 * CENT) for _ in range(3)]:
        hold.settle(10 * CENT)
    server.stop()
    server.start()
    run.reserve(CENT).settle(CENT)
    assert guard.flush(10)
    assert books(server.url) == (31 * CENT, 0)


@posix
def test_a_hung_redis_is_waited_for_once_and_its_late_work_is_undone(server):
    run = wallet(caps(daily_budget=1, ledger=server.url))
    in_flight = run.reserve(20 * CENT)
    server.process.send_signal(signal.SIGSTOP)
    began = time.monotonic()
    assert "did not answer in time" in refusal_of(run, 50 * CENT).verdict.what
    in_flight.settle(5 * CENT)
    for _ in range(100):
        refusal_of(run)
    assert time.monotonic() - began < 10  # Each wait would take half a second.
    server.process.send_signal(signal.SIGCONT)
    eventually(lambda: accepts(run))
    assert books(server.url) == (5 * CENT, 0)


def test_a_name_lookup_that_hangs_is_a_refusal(server, monkeypatch):
    answered, look_up = threading.Event(), socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a: answered.wait(60) and look_up(*a))
    run = wallet(caps(daily_budget=1, ledger=server.url))
    assert "did not answer in time" in refusal_of(run).verdict.what
    answered.set()
    eventually(lambda: accepts(run))


def test_calls_allowed_during_an_outage_are_charged_afterwards(server):
    guard = caps(daily_budget=1, ledger=server.url, ledger_down="allow")
    run = wallet(guard)
    run.reserve(CENT).settle(CENT)
    server.stop()
    for _ in range(12):
        run.reserve(20 * CENT).settle(10 * CENT)
    assert not guard.flush(10)
    server.start()
    eventually(lambda: guard.flush(10))
    assert books(server.url) == (121 * CENT, 0)
    assert refusal_of(run).verdict.reason == "budget"


def test_a_backlog_is_written_in_batches(server):
    guard = caps(budgets=Budget(1, "day", "user"), ledger=server.url, ledger_down="allow")
    server.stop()
    for user in range(250):
        wallet(guard, labels={"user": str(user)}).reserve(CENT).settle(CENT)
    server.start()
    eventually(lambda: guard.flush(10))
    assert server.client.info("commandstats")["cmdstat_evalsha"]["calls"] < 10
    assert books(server.url) == (250 * CENT, 0)


def test_redis_pages_of_the_first_release_keep_their_spend(server):
    today = int(server.client.time()[0] // 86400)
    key = f"{{agentguard}}:1:daily:day:::{'odd' if today % 2 else 'even'}"
    page = {"window": today, "used": 70 * CENT, "limit": 100 * CENT, "0a1b": f"2 {70 * CENT}"}
    server.client.hset(key, mapping=page)
    run = wallet(caps(daily_budget=1, ledger=server.url))
    assert refusal_of(run, 31 * CENT).verdict.reason == "budget"
    server.client.flushall()
    run.reserve(CENT).settle(CENT)
    assert books(server.url) == (71 * CENT, 0)


def test_observe_mode_reports_an_outage_and_stops_nothing(server):
    heard = []
    run = wallet(caps(daily_budget=1, ledger=server.url, mode="observe"), observed=heard)
    server.stop()
    run.reserve(CENT).settle(CENT)
    assert [verdict.reason for verdict in heard] == ["ledger_down"]


def test_a_locked_file_refuses_and_recovers(home):
    run = wallet(caps(daily_budget=1))
    in_flight = run.reserve(20 * CENT)
    with closing(sqlite3.connect(home / "ledger.db")) as intruder:
        intruder.execute("BEGIN EXCLUSIVE")
        assert "ledger.db cannot be used (database is locked)" in refusal_of(run).verdict.what
        in_flight.settle(5 * CENT)
    eventually(lambda: accepts(run))
    assert books() == (5 * CENT, 0)


def test_a_read_only_file_refuses_and_recovers(home):
    def set_write_version(version):
        # SQLite opens a file with a higher one read-only, as it would for its mode, even for root.
        with (home / "ledger.db").open("r+b") as file:
            file.seek(18)
            file.write(bytes([version]))

    guard = caps(daily_budget=1)
    run = wallet(guard)
    run.reserve(CENT).settle(CENT)
    (book,) = guard.by_client
    book.ledger._database.close()
    set_write_version(3)
    assert "readonly database" in refusal_of(run).verdict.what
    set_write_version(2)
    eventually(lambda: accepts(run))
    assert books() == (CENT, 0)


def test_a_damaged_file_refuses_and_is_not_overwritten(home):
    home.mkdir()
    (home / "ledger.db").write_text("something else " * 100)
    assert "is damaged" in refusal_of(wallet(caps(daily_budget=1))).verdict.what
    assert (home / "ledger.db").read_text() == "something else " * 100


def test_damage_deep_in_the_file_is_named_with_its_remedy(home):
    guard = caps(daily_budget=1)
    wallet(guard).reserve(CENT).settle(CENT)
    (book,) = guard.by_client
    book.ledger._database.close()
    with (home / "ledger.db").open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 3 * 4096)
    remedy = "ledger.db is damaged (database disk image is malformed). Move it away"
    assert remedy in refusal_of(wallet(guard)).verdict.what
    assert remedy in CliRunner().invoke(main, ["doctor"]).output

    (home / "ledger.db").rename(home / "damaged.db")
    eventually(lambda: accepts(wallet(guard)))
    assert books() == (CENT, 0)


def test_an_sqlite_that_is_too_old_is_named_with_its_remedy(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    remedy = "is too old (agentguard needs 3.26.0). Use a Python with a newer SQLite"
    assert remedy in refusal_of(wallet(caps(daily_budget=1))).verdict.what
    doctor = CliRunner().invoke(main, ["doctor"])
    assert (doctor.exit_code, remedy in doctor.output) == (1, True)


@posix
def test_a_deleted_file_gets_back_what_others_spent(home):
    run = wallet(caps(daily_budget=1))
    assert in_child(lambda: run.reserve(CENT).settle(100 * CENT)) == 0
    assert refusal_of(run).verdict.reason == "budget"
    shutil.rmtree(home)
    assert refusal_of(run).verdict.reason == "budget"
    assert books() == (100 * CENT, 0)


def test_a_dropped_schema_gets_its_spend_back(postgres, postgres_url):
    run = wallet(caps(daily_budget=1, ledger=postgres_url))
    run.reserve(CENT).settle(30 * CENT)
    postgres.sql("DROP SCHEMA agentguard_ledger CASCADE", postgres_url.rpartition("/")[2])
    eventually(lambda: accepts(run))
    assert books(postgres_url) == (30 * CENT, 0)


def test_a_home_that_cannot_be_made_refuses(tmp_path):
    (tmp_path / "file").touch()
    refusal = refusal_of(wallet(caps(daily_budget=1, home=tmp_path / "file" / "home")))
    assert refusal.verdict.reason == "ledger_down"


def test_no_message_holds_the_password(tmp_path, caplog):
    with redis_server(tmp_path / "redis", password="right-secret") as server:
        wallet(caps(daily_budget=1, ledger=server.url)).reserve(CENT)
        refusal = refusal_of(
            wallet(caps(daily_budget=1, ledger=server.url.replace("right", "bad")))
        )
    assert "password was refused" in refusal.verdict.what
    assert "-secret" not in caplog.text + repr(refusal.verdict)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2/x@127.0.0.1",
        "redis://user:hunter2#@127.0.0.1",
        "redis://:[hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1/zero",
        "redis://:hunter2@127.0.0.1?colour=red",
        "redis://127.0.0.1?password=hunter2&socket_timeout=soon",
        "postgres://me:hunter2/x@127.0.0.1",
        "mysql://me:hunter2@127.0.0.1",
        "hunter2@127.0.0.1:6379",
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(SettingsError, match="ledger") as caught:
        caps(daily_budget=1, ledger=url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_redis_keys_expire_hide_labels_and_cost_two_round_trips(server):
    budgets = [{"amount": 1, "per": "day", "by": "customer"}, {"amount": 9, "per": "month"}]
    run = wallet(caps(budgets=budgets, ledger=server.url), labels={"customer": "acme"})
    run.reserve(CENT)
    server.client.config_resetstat()
    run.reserve(CENT).settle(CENT)
    assert server.client.info("commandstats")["cmdstat_evalsha"]["calls"] == 2
    keys = server.client.keys()
    assert len(keys) == 4
    assert all(server.client.ttl(key) > 0 and b"acme" not in key for key in keys)


LAST_CALL = """
import sys
from tests.support.money import CENT, caps, wallet
held = wallet(caps(daily_budget=1, ledger=sys.argv[1])).reserve(CENT)
print(flush=True)
input()
held.settle(12 * CENT)
print(flush=True)
"""


def test_a_process_that_exits_during_a_restart_still_writes_its_spend(server, pytestconfig):
    command = [sys.executable, "-c", LAST_CALL, server.url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, **pipes) as job:
        job.stdout.readline()
        server.client.save()
        server.stop()
        job.stdin.write(b"\n"), job.stdin.flush(), job.stdout.readline()
        time.sleep(2)  # Longer than telemetry is waited for.
        server.start()
    assert books(server.url) == (12 * CENT, 0)


@posix
def test_a_call_waits_for_a_dropped_schema_to_be_made_again(postgres, postgres_url, monkeypatch):
    monkeypatch.setattr(client, "STALL_SECONDS", 20)
    run = wallet(caps(daily_budget=1, ledger=postgres_url))
    run.reserve(CENT).settle(CENT)
    postgres.sql("DROP SCHEMA agentguard_ledger CASCADE", postgres_url.rpartition("/")[2])
    assert accepts(run)
