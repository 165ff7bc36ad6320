"""The floors that the benchmark's figures must stay above."""

import pytest

from benchmarks import agent_text
from benchmarks import scrubbing as benchmark
from tests.support.needs import shared_data
from tests.support.scrubbing import scrub

FLOORS = {"PERSON": 0.97, "PHONE_NUMBER": 0.95, "STREET_ADDRESS": 0.95}
VALUE_FLOORS = {"removed": 0.95, "token": 0.95, "password": 0.93, "kept": 0.97}


def test_labelled_values_go_and_unlabelled_text_stays():
    shared_data("pii/dev.jsonl.gz")
    shares = benchmark.score(scrub, benchmark.read("pii"))
    assert [kind for kind in benchmark.KINDS if shares[kind][0] < FLOORS.get(kind, 0.99)] == []
    assert shares["unlabelled"][0] < 0.02


@pytest.mark.parametrize("file", ["made_up_emails.txt", "held_out_posts.txt"])
def test_names_go_from_emails(file):
    shares = benchmark.score(scrub, benchmark.emails(file))
    assert shares["PERSON"][0] > 0.9
    assert shares["unlabelled"][0] < 0.03


def test_tables_commands_and_config_lose_private_values_and_keep_useful_ones():
    shared_data("pii/agent-text.jsonl.gz")
    for items in (benchmark.read("pii", "agent-text.jsonl.gz"), agent_text.items()):
        shares = benchmark.score_values(scrub, items)
        assert [kind for kind, floor in VALUE_FLOORS.items() if shares[kind][0] < floor] == []


def test_code_and_logs_stay_readable():
    shared_data("trajectories/dev.jsonl.gz")
    runs = [run for run in benchmark.read("trajectories") if run["source"] == "swebench"]
    results = [step["result"] for run in runs for step in run["steps"]][::30]
    removed = sum(len(benchmark.removed_offsets(text, scrub(text))) for text in results)
    assert removed / sum(map(len, results)) < 0.005
