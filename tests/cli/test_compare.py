import json
from decimal import Decimal

import pytest
from click.testing import CliRunner

import agentguard
from agentguard.cli.main import main
from tests.support.records import Script

ON_EACH_DATABASE = True


@pytest.fixture
def record(recorder):
    """Runs whose one step costs $0.0025 for each 1,000 tokens."""

    def record(version, tokens, *, runs=10, tool="search", outcome="ok", **labels):
        for _ in range(runs):
            script = Script(recorder, labels={"version": version, **labels})
            script.step(tool, tokens, output=0)
            if outcome != "running":
                script.trip() if outcome == "tripped" else script.end(outcome)
        assert recorder.flush(10)

    return record


def compare(*options, sides=("version=1.4", "version=1.5")):
    return CliRunner().invoke(main, ["compare", *sides, *options])


def test_every_figure_is_of_the_finished_runs(record):
    record("1.4", 1000)
    record("1.5", 1000, runs=6), record("1.5", 6000, runs=4, tool="fetch", outcome="tripped")
    record("1.5", 90_000, runs=1, tool="unfinished", outcome="running")

    found = agentguard.compare("version=1.4", {"version": 1.5})

    assert (found.before.runs, found.after.runs, found.after.unfinished) == (10, 10, 1)
    assert (found.success_rate.after, found.trip_rate.after, found.steps.after) == (0.6, 0.4, 1)
    assert (found.cost_per_run.after, found.cost_per_run.change) == (Decimal("0.0075"), 2)
    assert found.cost_per_success.after == Decimal("0.0125")
    assert (found.p95.after, found.p95.within_noise) == (pytest.approx(0.6), True)
    assert [(tool.name, tool.cost_per_run.after) for tool in found.tools] == [
        ("fetch", Decimal("0.006")),
        ("search", Decimal("0.0015")),
    ]


def test_the_table_has_each_sides_count_and_says_what_is_noise(record):
    record("1.4", 1000), record("1.5", 1500), record("1.5", 1500, runs=1, outcome="error")
    lines = [" ".join(line.split()) for line in compare().output.splitlines()]
    assert "Runs 10 11" in lines
    assert "Success rate 100.0% 90.9% -9.1 points within the noise" in lines
    assert "Cost per run $0.0025 $0.0038 +50.0% worse" in lines
    assert json.loads(compare("--json").output)["cost_per_run"]["change"] == 0.5


@pytest.mark.parametrize(
    ("tokens", "outcome", "limit", "code"),
    [
        (1200, "ok", "20%", 0),
        (1201, "ok", "20%", 1),
        (1201, "ok", "25", 0),
        (500, "ok", "0%", 0),
        (500, "error", "20%", 1),
        (1000, "ok", "0.2", 2),
        (1000, "ok", "a fifth", 2),
    ],
)
def test_fail_above_stops_a_dearer_version(record, tokens, outcome, limit, code):
    record("1.4", 1000, runs=1), record("1.5", tokens, runs=1, outcome=outcome)
    assert compare("--fail-above", limit).exit_code == code


def test_a_side_with_no_runs_fails_and_names_what_is_stored(record):
    record("1.4", 1000, runs=1)
    result = compare("--fail-above", "20%")
    assert result.exit_code == 1
    assert "No finished run has version=1.5" in result.output
    assert "Stored values of version: 1.4." in result.output
    assert "KEY=VALUE" in compare(sides=("1.4", "1.5")).output


def test_a_side_takes_several_labels_and_filters_apply_to_both(record):
    for version in ("1.4", "1.5"):
        record(version, 1000, runs=2, env="prod"), record(version, 1000, runs=1, env="a,b")
    found = agentguard.compare("version=1.4,env=prod", "env=a,b, version=1.5")
    assert (found.before.runs, found.after.runs) == (2, 1)
    assert json.loads(compare("--label", "env=prod", "--json").output)["after"]["runs"] == 2
    assert "cannot also be a filter" in compare("--label", "version=1.4").output
