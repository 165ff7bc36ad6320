"""The floors that the benchmark's figures must stay above."""

import pytest

from benchmarks import scrubbing as benchmark
from tests.support.needs import shared_data
from tests.support.scrubbing import scrub

FLOORS = {"PERSON": 0.97, "PHONE_NUMBER": 0.95, "STREET_ADDRESS": 0.95}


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


def test_code_and_logs_stay_readable():
    shared_data("trajectories/dev.jsonl.gz")
    runs = [run for run in benchmark.read("trajectories") if run["source"] == "swebench"]
    results = [step["result"] for run in runs for step in run["steps"]][::30]
    removed = sum(len(benchmark.removed_offsets(text, scrub(text))) for text in results)
    assert removed / sum(map(len, results)) < 0.005
