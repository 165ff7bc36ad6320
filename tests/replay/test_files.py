import gzip
import json

import pytest
from click.testing import CliRunner

from agentguard.cli.main import main
from tests.support.needs import shared_data


def run(name, success, *urls, **fields):
    steps = [
        {"turn": turn, "tool": "fetch", "args": {"url": url, **fields}, "result": f"page {url}"}
        for turn, url in enumerate(urls)
    ]
    return json.dumps({"id": name, "success": success, "steps": steps}, ensure_ascii=False)


LINES = [run("stuck é", False, *"abbbbb"), run("fine", True, *"abcdefg"), run("odd", None, *"aaa")]
CLEAN = "\n".join(LINES).encode()


@pytest.fixture
def replay(tmp_path):
    def invoke(content, *options, name="runs.jsonl"):
        (tmp_path / name).write_bytes(content)
        return CliRunner().invoke(main, ["replay", name, *options])

    return invoke


def stops(result):
    return [(s["run"], s["reason"], s["after_step"]) for s in json.loads(result.stdout)["stops"]]


def test_it_says_which_runs_stop_where_and_what_that_saves(replay):
    result = replay(CLEAN, "--json")
    assert stops(result) == [("stuck é", "repeat", 4), ("odd", "repeat", 3)]
    saved = json.loads(result.stdout)["failed"]["stopped"]
    assert saved == {"runs": 1, "steps": 3, "tool_calls": 3, "cost": None}
    text = replay(CLEAN).stdout
    assert "Lost: 0 of 1 successful run" in text
    assert "3 of 6 tool calls (50.0%)" in text


def test_options_beat_the_settings_in_force(replay, monkeypatch):
    monkeypatch.setenv("AGENTGUARD_MAX_REPEATS", "4")
    assert stops(replay(CLEAN, "--json")) == [("stuck é", "repeat", 5)]
    options = ["--json", "--max-repeats", "none", "--max-steps", "7"]
    assert stops(replay(CLEAN, *options)) == [("fine", "max_steps", 7)]


def test_tool_rules_can_be_tried(replay):
    assert stops(replay(CLEAN, "--json", "--polls", "fetch")) == []
    strict = ["--json", "--ignore", "fetch:url", "--max-polls", "3"]
    assert ("fine", "repeat", 3) in stops(replay(CLEAN, *strict))


def test_a_suggestion_comes_from_successful_runs_alone(replay):
    content = CLEAN + b"\n" + run("long", False, *map(str, range(99))).encode()
    result = replay(content, "--suggest", "--json")
    suggestion = json.loads(result.stdout)["suggestion"]
    assert suggestion == {"max_steps": 12, "max_cost": None, "successful_runs": 1}
    assert ("long", "max_steps", 12) in stops(result)
    assert "No run succeeded" in replay(LINES[0].encode(), "--suggest").stderr


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.jsonl", b"\xef\xbb\xbf" + CLEAN),
        ("crlf.jsonl", CLEAN.replace(b"\n", b"\r\n") + b"\r\n"),
        ("blank.jsonl", b"\n" + CLEAN.replace(b"\n", b"\n \t\n\n")),
        ("runs.jsonl.gz", gzip.compress(CLEAN)),
    ],
    ids=["bom", "crlf", "blank lines", "gzip"],
)
def test_a_file_as_people_save_it_gives_the_same_result(replay, name, content):
    assert replay(content, "--json", name=name).stdout == replay(CLEAN, "--json").stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"steps": [', "not valid JSON"),
        (b"[]", "one run a line"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"id": "\xe9"}', "UTF-8"),
        (b"{}", '"steps" is missing'),
        (b'{"steps": [], "success": "false"}', '"success" must be true or false'),
        (b'{"steps": [3]}', "in step 1, expected an object"),
        (b'{"steps": [{"args": {}}]}', 'in step 1, "tool" is missing'),
        (b'{"steps": [{"tool": "f", "arguments": {}}]}', '"args" is missing'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_reported_by_its_number(replay, line, cause):
    result = replay(CLEAN + b"\n\n" + line)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "runs.jsonl, line 5: " in result.stderr
    assert cause in result.stderr


def test_a_missing_or_cut_off_file_is_named(replay):
    assert "Cannot read a.gz" in replay(gzip.compress(CLEAN)[:-20], name="a.gz").stderr
    assert "Cannot read nowhere" in CliRunner().invoke(main, ["replay", "nowhere"]).stderr


@pytest.mark.parametrize("option", [("--max-cost", "1"), ("--max-seconds", "9"), ("--since", "7d")])
def test_what_a_file_cannot_answer_is_refused(replay, option):
    result = replay(CLEAN, *option)
    assert result.exit_code == 1
    assert "stored runs" in result.stderr


def test_text_from_the_file_cannot_drive_the_terminal(replay):
    shown = replay(run("\x1b[2J[red]", False, *"aaa").encode()).stdout
    assert "\\x1b[2J[red]" in shown


def test_landing_lets_a_run_go_on_unless_it_insists(replay):
    content = "\n".join([run("recovers", True, *"aaab"), run("insists", False, *"aaaaaaa")])
    result = replay(content.encode(), "--land", "--json")
    assert stops(result) == [("insists", "repeat", 5)]
    report = json.loads(result.stdout)
    assert report["successful"]["went_on"]["tool_calls"] == 1
    assert report["failed"]["stopped"] == {"runs": 1, "steps": 3, "tool_calls": 5, "cost": None}
    assert "1 run would have had a call refused" in replay(content.encode(), "--land").stdout


def test_a_users_turn_starts_the_counts_afresh(replay):
    record = json.loads(run("chat", True, *"aaaaa"))
    record["steps"][2]["asked"] = True
    assert stops(replay(json.dumps(record).encode(), "--json")) == [("chat", "repeat", 6)]


def test_turns_may_be_numbered_afresh_for_each_question(replay):
    step = {"turn": 0, "tool": "fetch", "args": {}, "asked": True}
    assert stops(replay(json.dumps({"steps": [step] * 5}).encode(), "--json")) == []


@pytest.mark.parametrize(
    ("name", "options", "lost", "saved"),
    [("dev", [], 0.01, 0.29), ("modern", [], 0.023, 0.042), ("modern", ["--land"], 0.011, 0.03)],
)
def test_the_defaults_keep_their_figures_on_real_runs(name, options, lost, saved):
    path = shared_data(f"trajectories/{name}.jsonl.gz")
    report = json.loads(CliRunner().invoke(main, ["replay", str(path), "--json", *options]).stdout)
    assert report["successful"]["share_stopped"] <= lost
    assert report["failed"]["share_of_calls_saved"] >= saved
    assert not [s for s in report["stops"] if s["success"] and s["run"].startswith("swebench")]
