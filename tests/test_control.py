"""Runs obey what is done from outside, on either database."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from decimal import Decimal
from enum import Enum

import pytest
from click.testing import CliRunner

import agentguard
from agentguard import Budget, CircuitBreakerException, Guard
from agentguard.adapter import Message, ModelReply, ModelRequest, ToolCall, Usage, start_model
from agentguard.cli.main import main
from agentguard.control import Controller
from agentguard.settings import load
from agentguard.store import orders
from agentguard.store.controls import ControlTables, Target
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store
from tests.support.money import eventually
from tests.support.worker import files_holding


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(orders, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(orders, "READ_SECONDS", 20)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    if request.param == "postgres":
        request.getfixturevalue("fleet")
    yield
    Guard().flush()


def cli(*arguments):
    return CliRunner().invoke(main, arguments)


def stored_runs(**filters):
    Guard().flush()
    return Store(load().location).runs(RunFilter.of(**filters))


def elsewhere(action, target, **details):
    """As another process would do it: this one learns of it only by polling."""
    ControlTables(load().location).add("somebody", action, target, **details)


def call(run):
    """One cent."""
    try:
        with run.model_call("gpt-4o", "Go.", max_tokens=1000) as reply:
            reply.record(input_tokens=4, output_tokens=999)
    except CircuitBreakerException as trip:
        return trip.reason
    return "ok"


def outcome(guard, **labels):
    try:
        with guard.run(labels=labels) as run:
            return call(run)
    except CircuitBreakerException as trip:
        return trip.reason


AGENT = """
import threading
import time
from agentguard import CircuitBreakerException, Guard
try:
    with Guard().run() as run, run.model_call("gpt-4o", "Go.") as reply:
        print(run.id, flush=True)
        while True:
            reply.stream("a")
            time.sleep(0.2)
except CircuitBreakerException as trip:
    print(trip.reason)
"""


def test_stop_cuts_the_slow_stream_of_one_run_in_another_process(store):
    agent = subprocess.Popen([sys.executable, "-c", AGENT], stdout=subprocess.PIPE, text=True)
    with agent, Guard().run() as bystander:
        try:
            run_id = agent.stdout.readline().strip()
            eventually(lambda: len(agentguard.top()) == 2)
            assert f"Stopping run {run_id}" in cli("stop", run_id[:20].lower()).output
            assert agent.communicate(timeout=20)[0] == "stopped\n"
        finally:
            agent.kill()
        assert call(bystander) == "ok"
    assert [run.id for run in stored_runs(reason="stopped")] == [run_id]
    assert "has already ended (tripped)" in cli("stop", run_id).output


def test_a_stopped_run_starts_no_tool_even_in_observe_mode():
    with pytest.raises(CircuitBreakerException, match="stopped from outside"):
        with Guard(mode="observe").run() as run:
            agentguard.stop(run.id)
            with run.tool("refund"):
                pytest.fail("The tool ran.")


def test_a_pause_covers_just_its_runs_until_it_is_resumed(store):
    bot, other = Guard(service="bot"), Guard(service="other")

    def outcomes():
        return [outcome(each, customer=name) for each in (bot, other) for name in ("acme", "zen")]

    assert cli("pause", "--label", "customer=acme").exit_code == 0
    assert outcomes() == ["paused", "ok", "paused", "ok"]
    cli("pause", "--service", "bot")
    assert outcomes() == ["paused", "paused", "paused", "ok"]
    assert "Still paused: runs of bot" in cli("resume", "--label", "customer=acme").output
    assert outcomes() == ["paused", "paused", "ok", "ok"]
    agentguard.pause(all=True)
    assert set(outcomes()) == {"paused"}
    assert len(agentguard.resume(all=True)) == 2
    assert set(outcomes()) == {"ok"}


def test_a_live_run_learns_of_a_pause_with_no_query_of_its_own(store, monkeypatch):
    readers, revision = set(), ControlTables.revision

    def noting(tables):
        readers.add(threading.current_thread().name)
        return revision(tables)

    monkeypatch.setattr(ControlTables, "revision", noting)
    guard = Guard(max_steps=None, max_cost=None)
    with pytest.raises(CircuitBreakerException), guard.run() as run:
        assert call(run) == "ok"
        elsewhere("pause", Target())
        eventually(lambda: call(run) == "paused")
    assert readers == {"agentguard-controls"}


def test_a_new_or_an_idle_process_reads_the_controls_before_its_first_call(store, monkeypatch):
    monkeypatch.setattr(orders, "POLL_SECONDS", 30)
    elsewhere("pause", Target())
    guard = Guard()
    assert outcome(guard) == "paused"
    orders.stop_polling()
    guard.policy.controls._poller.flush(20)
    elsewhere("resume", Target())
    assert outcome(guard) == "ok"


def test_a_pause_for_a_time_ends_by_itself(store, monkeypatch):
    guard, now = Guard(), time.time
    assert "UTC. That stops 0 live runs" in cli("pause", "--all", "--for", "1h").output
    assert outcome(guard) == "paused"
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda: now() + 3601)
        assert outcome(guard) == "ok"


def test_a_personal_label_is_paused_without_being_stored(store):
    guard = Guard()
    outcome(guard, user="ana.lima@example.com")
    shown = stored_runs()[0].labels["user"]
    agentguard.pause({"user": "ana.lima@example.com"})
    agentguard.set_budget("daily-by-user", 5, {"user": "ana.lima@example.com"})
    assert outcome(guard, user="ana.lima@example.com") == "paused"
    assert outcome(guard, user="bo.chen@example.com") == "ok"
    assert "ana.lima" not in cli("controls", "--json").output
    agentguard.resume({"user": shown})
    assert outcome(guard, user="ana.lima@example.com") == "ok"


def test_a_budget_is_shown_and_set_by_a_pseudonym(store):
    guard = Guard(budgets=[Budget(0.005, "day", "user")])
    assert outcome(guard, user="ana.lima@example.com") == "budget"
    shown = stored_runs()[0].labels["user"]
    assert f"user={shown}" in cli("budgets", "--label", f"user={shown}").output
    agentguard.set_budget("daily-by-user", 5, {"user": shown})
    assert outcome(guard, user="ana.lima@example.com") == "ok"


def test_a_store_that_is_down_stops_no_run_and_lifts_no_pause(fleet, postgres):
    guard = Guard()
    agentguard.pause({"customer": "acme"})
    assert outcome(guard) == "ok"
    guard.flush()
    postgres.crash()
    try:
        eventually(lambda: guard.policy.controls._is_failing)
        assert [outcome(guard, customer=name) for name in ("acme", "zen")] == ["paused", "ok"]
        assert cli("resume", "--all").exit_code == 1
    finally:
        postgres.start()
    elsewhere("resume", Target(labels={"customer": "acme"}))
    eventually(lambda: outcome(guard, customer="acme") == "ok")
    eventually(guard.flush)


def test_an_event_loop_gives_up_early_on_a_frozen_store(fleet, postgres, monkeypatch):
    logged = []
    monkeypatch.setattr(orders.faults, "lost", lambda kind, message: logged.append(message))

    async def first_call():
        with Guard().run() as run:
            return call(run)

    with postgres.frozen():
        assert asyncio.run(first_call()) == "ok"
    assert any("no connection within 0.6 s" in message for message in logged)
    Guard().flush()


def test_a_home_that_is_given_is_controlled_in_place_of_the_fleet(fleet, home):
    agentguard.pause(all=True, home=home)
    with Guard().run() as in_fleet:
        assert call(in_fleet) == "ok"
    with (
        pytest.raises(CircuitBreakerException, match="paused"),
        Guard(store="sqlite").run() as local,
    ):
        call(local)
    assert [run.id for run in agentguard.runs()] == [in_fleet.id]
    assert [run.id for run in agentguard.runs(home=home)] == [local.id]


@pytest.mark.parametrize("per", ["month", None])
def test_an_amount_for_one_customer_beats_the_code_in_mid_run(store, per):
    guard = Guard(budgets=[Budget(0.015, per, by="customer", name="plan")])
    with guard.run(labels={"customer": "acme"}) as run:
        assert call(run) == "ok"
        agentguard.set_budget("plan", 0.035, {"customer": "acme"})
        assert [call(run), call(run)] == ["ok", "ok"]
    assert outcome(guard, customer="acme") == "budget"
    assert [outcome(guard, customer="zen") for _ in range(2)] == ["ok", "budget"]
    agentguard.set_budget("plan", 1)
    assert [outcome(guard, customer=name) for name in ("acme", "zen")] == ["budget", "ok"]
    agentguard.unset_budget("plan")
    assert outcome(guard, customer="zen") == "budget"


def test_top_shows_what_each_live_run_spends_and_does(store):
    guard = Guard(service="bot")
    outcome(guard)
    with guard.run("support", labels={"customer": "acme"}) as run:
        call(run)
        with run.tool("search"):
            eventually(lambda: [each.tool for each in agentguard.top()] == ["search"])
            (live,) = json.loads(cli("top", "--json", "--service", "bot").output)
            line = cli("top").output.splitlines()[2].split()
            assert agentguard.top({"customer": "zen"}) == []
    assert (live["id"], live["cost"], live["steps"]) == (run.id, 0.01, run.steps)
    assert 0.01 <= live["dollars_a_minute"] <= 0.12
    assert {run.id, "support", "bot", "$0.01", "search", "customer=acme"} <= set(line)
    assert "No run is live" in cli("top").output


@pytest.mark.parametrize("command", [["budgets"], ["budgets", "reset", "daily"]])
def test_the_budget_commands_name_a_wrong_store_key(fleet, monkeypatch, command):
    with Guard(daily_budget=1).run() as run:
        call(run)
    assert stored_runs()
    monkeypatch.setenv("AGENTGUARD_STORE_KEY", "the-key-of-another-fleet-0123456789")
    result = cli(*command)
    assert result.exit_code == 1
    assert "AGENTGUARD_STORE_KEY" in result.output


def test_the_log_says_who_did_what(store):
    dana = Controller(load(), who="dana")
    dana.pause({"customer": "\x1b[2Jacme"})
    dana.set_budget("daily", "12.50")
    agentguard.resume(all=True)
    log = [(each.who == "dana", each.action, each.amount) for each in dana.log()]
    assert log == [(False, "resume", None), (True, "set", Decimal("12.5")), (True, "pause", None)]
    assert [each.action for each in dana.in_force()] == ["set"]
    shown = cli("controls").output
    assert ("set daily to $12.50" in shown, "\x1b" in shown) == (True, False)


def test_odd_text_and_a_home_that_cannot_be_used_are_handled(tmp_path):
    odd = "caf\udce9 '; --\x00"
    agentguard.pause({odd: odd}, odd)
    assert len(agentguard.resume({odd: odd}, odd)) == 1
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="Not a directory"):
        agentguard.pause(all=True, home=tmp_path / "file" / "home")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("pause", "--all"),
        ("pause --all --service bot", "--all"),
        ("pause --label acme", "KEY=VALUE"),
        ("pause --all --for soon", "length of a pause"),
        ("resume --service bot", "Paused now: nothing"),
        ("stop 01ABC", "No runs are stored"),
    ],
)
def test_an_unclear_command_changes_nothing(arguments, advice):
    result = cli(*arguments.split())
    assert (result.exit_code, advice in result.output) == (1, True), result.output
    assert Controller(load()).log() == []


def test_top_lists_a_hand_written_loop_while_its_tool_works(store):
    def reply_with(tool):
        request = ModelRequest("gpt-4o", [f"Use {tool}."], lambda text: Message("user", text))
        said = Message("assistant", "", [ToolCall(f"to-{tool}", tool, {})] if tool else [])
        span = start_model(None, guard, request, entry=True)
        span.finish(ModelReply(said, Usage(4, 999)))
        return span.run.record.id

    guard = Guard()
    waiting, *_ = map(reply_with, ["search", "final_result", ""])

    assert [(each.run.id, each.tool) for each in agentguard.top()] == [(waiting, "search")]
    assert "Stopping run" in cli("stop", waiting).output


def test_a_pause_reaches_a_customer_in_an_inner_block():
    agentguard.pause({"customer": "acme"})
    guard = Guard()
    with pytest.raises(CircuitBreakerException), guard.run("batch"):
        outcomes = [outcome(guard, customer=name) for name in ("globex", "acme")]
    assert outcomes == ["ok", "paused"]


def test_an_enums_member_is_its_value():
    plan = Enum("Plan", {"FREE": "free", "PAID": "paid"})
    guard = Guard(budgets=[Budget(0.001, where={"plan": "free"})])
    assert [outcome(guard, plan=each) for each in plan] == ["budget", "ok"]
    agentguard.pause({"plan": plan.PAID})
    assert outcome(guard, plan="paid") == "paused"
    assert len(stored_runs(labels={"plan": plan.PAID})) == 2


def test_a_purged_label_leaves_the_log_and_its_pause_holds(store, home, monkeypatch):
    monkeypatch.setattr("agentguard.cli.purge._RECORDING_SECONDS", 0)
    agentguard.pause({"customer": "initech"})

    assert cli("purge", "--label", "customer=initech").exit_code == 0

    assert "initech" not in cli("controls").output
    assert not files_holding(home, "initech")
    assert outcome(Guard(), customer="initech") == "paused"
    assert len(agentguard.resume({"customer": "initech"})) == 1
    assert outcome(Guard(), customer="initech") == "ok"


def test_doctor_fails_on_controls_that_cannot_be_read(home):
    home.mkdir()
    (home / "controls.db").write_bytes(b"no database" * 100)
    result = cli("doctor", "--json")
    failed = [each for each in json.loads(result.stdout)["checks"] if each["status"] == "failed"]
    assert (result.exit_code, [each["name"] for each in failed]) == (1, ["controls"])
