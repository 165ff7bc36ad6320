import json
import re
import socket
import time

import orjson
import pytest
from click.testing import CliRunner
from rich.cells import cell_len

import agentguard
from agentguard.cli.main import main
from agentguard.cli.output import safe
from agentguard.payloads.payload import map_leaves, to_payload
from agentguard.payloads.texts import Entry, Texts
from agentguard.runtime import faults
from tests.support.records import DAY, Script

COMMANDS = [
    ["runs"],
    ["show"],
    *(["stats", "--by", by] for by in ("tool", "model", "agent", "span", "label", "day", "task")),
]


def cli(*arguments, code=0, width=None):
    terminal = {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(width)}
    env = terminal if width else dict.fromkeys(terminal)
    result = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return re.sub(r"\x1b\[[0-9;]*m", "", result.output)


@pytest.fixture
def looped(recorder, stored):
    """A healthy run at guessed prices, then one that loops."""
    script = Script(recorder, "triage", labels={"customer": "[red]acme"}, revenue=10**9)
    script.step("search", estimated=True, assumed=True)
    script.close(script.open("custom", "load orders"), 5)
    script.end()
    script = Script(recorder, labels={"customer": "globex"})
    agent = script.open("agent", "planner")
    script.step("search", 500, parent=agent)
    calls = [script.step("fetch_url", tokens, parent=agent).id for tokens in (1000, 1500)]
    script.close(agent, outcome="tripped")
    run = script.trip(tool="fetch_url", span_ids=tuple(calls))
    stored()
    return run


def test_runs_lists_filters_and_pages(looped):
    assert "customer=[red]acme" in cli("runs")
    tripped = cli("runs", "--outcome", "tripped", "--label", "customer=globex", "--since", "1h")
    assert "tripped: repeat" in tripped and "triage" not in tripped
    assert "Next: --page 2" in cli("runs", "-n", "1")
    assert "triage" in cli("runs", "-n", "1", "--page", "2")
    assert "The last page is 1" in cli("runs", "--page", "9")
    assert "No run matches these filters (2 stored)" in cli("runs", "--min-cost", "$5")
    first, _ = json.loads(cli("runs", "--json"))
    assert (first["id"], first["cost"], first["trip"]["reason"]) == (looped.id, 0.009, "repeat")


def test_show_marks_the_calls_that_tripped_and_labels_the_projection(looped):
    shown = cli("show", looped.id.lower())
    assert (
        re.findall(r"> (tool|model) (\w+)", shown) == [("model", "gpt"), ("tool", "fetch_url")] * 2
    )
    assert looped.trip.message in shown
    assert re.search(r"Projection: .* 128,000-token", shown)
    assert re.search(r"agent planner +tripped +\$0.009", shown)
    assert "No text is stored" in shown
    run = json.loads(cli("show", "--json"))
    assert sum(span["cost"] for span in run["spans"]) == pytest.approx(run["cost"])
    assert run["projection"]["turns"] == 253


def test_show_gives_the_ends_of_a_long_run(recorder, stored):
    script = Script(recorder)
    for number in range(450):
        script.tool(f"tool_{number}")
    stored()
    shown = cli("show")
    assert "50 more" in shown and "tool_449" in shown and "tool_120" not in shown


def test_show_gives_the_tree_when_the_text_cannot_be_read(home, looped):
    (home / "texts.db").write_bytes(b"not a database" * 100)
    shown = cli("show")
    assert "The text cannot be read" in shown and "agent planner" in shown


def test_stored_text_stays_text(home, looped):
    text = "[bold]a[/] :smile: \x1b[2J\x1b]0;title\x07\x9b1m\u202e\r\n#9 tool forged " + "x " * 400
    payload = map_leaves(to_payload(text), orjson.dumps)
    Texts(home).write([Entry(looped.id, 2, "output", time.time_ns() + DAY, payload)])

    for width in (None, 120):
        shown = cli("show", width=width)
        assert r"[bold]a[/] :smile: \x1b[2J\x1b]0;title\x07\x9b1m\u202e" in shown
        assert "\n  #9 tool forged" in shown and "more characters" in shown
    assert cli("show", "--span", "2").count("x ") >= 400
    assert "forged" not in cli("show", "--no-text") + cli("show", "--no-text", "--json")
    assert json.loads(cli("show", "--json"))["spans"][2]["output"] == text
    assert safe("a\nb\ud800") == r"a\nb\ud800"


@pytest.mark.parametrize(
    "command", [c for c in COMMANDS if c not in (["show"], ["stats", "--by", "span"])], ids=" ".join
)
def test_guessed_costs_are_marked_and_explained(looped, command):
    shown = cli(*command)
    assert "~?$" in shown and "~ estimated" in shown and "? assumed" in shown
    assert any(row["assumed"] and row["estimated"] for row in json.loads(cli(*command, "--json")))


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_a_narrow_terminal_leaves_out_columns_and_cuts_no_figure(looped, command):
    wide, narrow = (cli(*command, width=width) for width in (160, 50))
    assert max(map(cell_len, narrow.splitlines())) <= 50
    assert "A wider terminal" in narrow and "A wider terminal" not in wide
    assert set(re.findall(r"\S*\$\S+", narrow)) <= set(re.findall(r"\S*\$\S+", wide))


@pytest.mark.parametrize(
    "command", [*COMMANDS, ["export", "parquet", "lake"], ["export", "finetune", "f"]], ids=" ".join
)
def test_an_empty_home_says_what_to_do_and_stays_empty(tmp_path, command):
    assert "agentguard demo" in cli(*command, code=int(command == ["show"]))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["runs", "--since", "last tuesday"], "since must be an age"),
        (["runs", "--label", "acme"], "KEY=VALUE"),
        (["runs", "--label", "a=1", "--label", "a=2"], "each key once"),
        (["replay", "--label", "a=1", "--label", "a=2"], "each key once"),
        (["stats", "--by", "customer"], "label:KEY"),
        (["stats", "--by", "tool:x"], "does not go with"),
        (["show", "ZZZ"], "No run"),
        (["show", "--span", "99"], "no span 99"),
    ],
)
def test_bad_input_gets_a_clear_error(looped, arguments, message):
    assert message in cli(*arguments, code=1)


def test_an_unknown_label_lists_the_known_ones(looped):
    assert "Stored labels: customer" in cli("stats", "--by", "task:client")


def test_export_says_what_it_wrote(looped):
    assert "Wrote 2 runs and 10 spans" in cli("export", "parquet", "lake")
    assert "up to date" in cli("export", "parquet", "lake", width=80)


def test_doctor_shows_sources_and_dropped_data(recorder, stored, monkeypatch):
    monkeypatch.setenv("AGENTGUARD_MAX_COST", "0.5")
    faults.counts["text_overload"] += 1200
    Script(recorder).end(), stored()

    shown = cli("doctor")

    assert re.search(r"max_cost +0.5 +AGENTGUARD_MAX_COST", shown)
    assert re.search(r"text_overload +1,200", shown)
    checks = [check["name"] for check in json.loads(cli("doctor", "--json"))["checks"]]
    assert {"name model", "vocabulary", "ledger"} <= set(checks)


def test_doctor_fails_on_a_dead_ledger_hides_its_password_and_creates_nothing(home, monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        port = unanswered.getsockname()[1]
        monkeypatch.setenv("AGENTGUARD_LEDGER", f"redis://:hunter2@127.0.0.1:{port}/0")
        shown = cli("doctor", code=1)
    assert re.search(r"ledger +failed", shown) and "hunter2" not in shown
    assert not home.exists()


def test_doctor_goes_on_past_a_damaged_store(home):
    home.mkdir()
    (home / "traces.db").write_bytes(b"not a database" * 100)
    assert re.search(r"traces +failed .*damaged(.|\n)*ledger +ok", cli("doctor", code=1))


def test_python_sees_a_run_that_has_just_ended():
    with agentguard.Guard().run("refund", labels={"customer": "acme"}, revenue=1) as run:
        with run.model_call("gpt-4o", "Refund order 42.") as call:
            proposal = {"id": "1", "name": "refund", "args": {}}
            call.record(tool_calls=[proposal], input_tokens=1000, output_tokens=20)
        with run.tool("refund", {}, call_id="1"):
            pass

    (tool,) = agentguard.stats(since="1h")

    assert (tool.name, tool.calls, tool.cost) == ("refund", 1, run.cost)
    assert agentguard.stats(by="task:customer")[0].margin == 1 - run.cost
    assert [found.id for found in agentguard.runs(labels={"customer": "acme"})] == [run.id]


def test_an_estimated_loss_begins_with_its_minus(recorder, stored):
    script = Script(recorder, revenue=10**6)
    script.model(estimated=True), script.end(), stored()
    assert "margin -~$0.002." in cli("stats")
