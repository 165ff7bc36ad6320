"""Runs are recorded by a real Guard, with no text kept, and then replayed."""

import contextlib
import json
from decimal import Decimal

import pytest
from click.testing import CliRunner

from agentguard import CircuitBreakerException, Guard, ToolRule
from agentguard.cli.main import main
from agentguard.engine.rules import LoopLimits
from agentguard.engine.turns import Turn
from agentguard.replay.stored import stored_runs
from agentguard.runtime.errors import UserError
from agentguard.store.filters import ALL_RUNS
from agentguard.store.queries import Store
from agentguard.store.recorder import recorder_for
from tests.support.records import Script
from tests.support.talking import assistant, ending, user

STEP_COST = Decimal("0.0035")  # 1,000 tokens in at $2.50 a million, and 100 out at $10.

STUCK = {
    "repeat": [({"q": "a"}, "ok")] * 10,
    "cycle": [({"q": "a"}, "ok"), ({"q": "b"}, "ok")] * 5,
    "error_streak": [({"q": n}, "Error: no") for n in range(10)],
    "no_progress": [({"q": "a" + " b" * n}, "[]") for n in range(10)],
}


def healthy(count):
    return [({"q": n}, f"page {n}") for n in range(count)]


def record(calls, *, success=None, labels=None, **settings):
    guard, history = Guard(**settings), [{"role": "user", "content": "Go."}]
    with contextlib.suppress(CircuitBreakerException), guard.run(labels=labels) as run:
        for number, (args, result) in enumerate(calls):
            with run.model_call("gpt-4o", history) as call:
                proposed = [{"id": f"c{number}", "name": "search", "args": args}]
                call.record(tool_calls=proposed, input_tokens=1000, output_tokens=100)
            with run.tool("search", args, call_id=f"c{number}") as tool:
                tool.record(result)
        with run.model_call("gpt-4o", history) as call:
            call.record(text="Done.", input_tokens=1000, output_tokens=100)
    run.mark(success=success)
    assert guard.flush()
    return run


def invoke(*options):
    return CliRunner().invoke(main, ["replay", *options])


def stops(*options):
    return json.loads(invoke("--json", *options).stdout, parse_float=Decimal)["stops"]


@pytest.mark.parametrize("reason", STUCK)
def test_an_observed_run_is_stopped_where_an_enforced_one_was(reason):
    observed = record(STUCK[reason], success=False, mode="observe")
    enforced = record(STUCK[reason])
    first, second = stops()
    assert (first["run"], second["run"]) == (observed.id, enforced.id)
    assert first["reason"] == second["reason"] == enforced.trip.reason == reason
    assert first["after_step"] == second["after_step"] == enforced.steps
    assert first["cost_saved"] == observed.cost - enforced.cost
    assert (second["steps_saved"], second["tool_calls_saved"], second["cost_saved"]) == (0, 0, 0)


def test_caps_report_the_successful_runs_that_they_would_lose():
    record(healthy(2))
    long = record(healthy(9))
    assert stops() == []
    for cap in ("--max-steps", "4"), ("--max-cost", "0.015"):
        [stop] = stops(*cap)
        assert (stop["run"], stop["success"], stop["after_step"]) == (long.id, True, 4)
        assert (stop["tool_calls_saved"], stop["cost_saved"]) == (5, 6 * STEP_COST)
        assert "Lost: 1 of 2 successful runs (50.00%)" in invoke(*cap).stdout


def test_a_time_limit_stops_the_first_step_that_begins_after_it(home):
    script = Script(recorder_for(home))
    for _ in range(5):
        script.model(ms=1000)
    script.end()
    assert script.sink.flush(30)
    [stop] = stops("--max-seconds", "2.5")
    assert (stop["reason"], stop["after_step"]) == ("max_seconds", 3)


def test_the_suggested_caps_let_the_successful_runs_through_live():
    record(healthy(1))
    record(healthy(3))
    runaway = record(healthy(30), success=False)
    report = json.loads(invoke("--suggest", "--json").stdout)
    caps = {name: report["suggestion"][name] for name in ("max_steps", "max_cost")}
    assert caps == {"max_steps": 6, "max_cost": 0.062}  # 1.5 x $0.014, and 4,096 tokens out.
    assert [stop["run"] for stop in report["stops"]] == [runaway.id]
    assert "max_steps = 6\nmax_cost = 0.062" in invoke("--suggest").stdout
    assert record(healthy(3), **caps).outcome == "ok"


def test_polling_can_be_tried_without_the_text():
    record([({"job": 1}, f"{n}%") for n in range(30)], mode="observe")
    assert [stop["reason"] for stop in stops()] == ["repeat"]
    assert stops("--polls", "search") == []


def test_ignoring_an_argument_is_refused_unless_the_run_was_recorded_that_way():
    calls = [({"q": "a", "id": n}, "ok") for n in range(5)]
    record(calls, mode="observe", tools={"search": ToolRule(ignore=["id"])})
    assert [stop["reason"] for stop in stops("--ignore", "search:id")] == ["repeat"]
    result = invoke("--ignore", "search:q")
    assert result.exit_code == 1
    assert "Cannot replay ignore for search" in result.stderr


def test_a_test_of_results_is_refused(home):
    record(healthy(1))
    limits = LoopLimits(tools={"search": ToolRule(is_error=bool)})
    with pytest.raises(UserError, match="Cannot replay is_error for search"):
        list(stored_runs(Store(home), ALL_RUNS, limits))


def test_runs_are_selected_by_label():
    record(STUCK["repeat"], labels={"team": "a"})
    chosen = record(STUCK["repeat"], labels={"team": "b"})
    assert [stop["run"] for stop in stops("--label", "team=b")] == [chosen.id]


def test_an_empty_store_says_so():
    assert "No runs are stored" in invoke("--suggest").stdout


def thank_each_other(talk):
    text = "Hello."
    for n in range(20):
        text = talk.ask(text, ["Thanks!", "You too."][n % 2])


def delegate_again(talk):
    history = [user("Go.")]
    for _ in range(9):
        task = talk.ask(history, "Find the revenue.", role="Lead.")
        history += [assistant(task), user(talk.work(task, 2))]


@pytest.mark.parametrize(
    "program",
    [
        thank_each_other,
        delegate_again,
        lambda talk: [talk.work(f"Row {n}", n) for n in (20, 20, 40)],
    ],
    ids=["a ping-pong", "a delegation", "lines of work"],
)
def test_rules_that_see_across_agents_are_replayed(program):
    reason, requests = ending(program, max_steps=30)
    assert ending(program, mode="observe")[0] is None
    assert Guard().flush()
    replayed = max(stops("--max-steps", "30"), key=lambda stop: stop["steps_saved"])
    assert (replayed["reason"], replayed["after_step"]) == (reason, requests)


def test_a_poll_that_was_stored_in_the_first_format_is_seen_to_advance(monkeypatch):
    def first_format(turn, *args):
        stored = json.loads(to_bytes(turn, *args))
        return json.dumps([1, *stored[1:7], [action[:5] for action in stored[7]]]).encode()

    to_bytes = Turn.to_bytes
    monkeypatch.setattr(Turn, "to_bytes", first_format)
    record([({"job": 1}, f"{n} rows") for n in range(30)], mode="observe")
    assert [stop["after_step"] for stop in stops()] == [3]
    assert stops("--polls", "search") == []
