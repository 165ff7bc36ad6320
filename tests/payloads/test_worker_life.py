"""Starting and ending. With no name model the worker is light, and lives the same life."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest

from agentguard.payloads.status import worker_status
from agentguard.runtime import faults
from tests.support.texts import SCRIPT, Speaker
from tests.support.worker import eventually, files_holding, workers


@pytest.fixture(autouse=True)
def no_model(monkeypatch):
    monkeypatch.setenv("AGENTGUARD_SCRUB_LANGUAGE", "zz")


def test_with_no_model_text_is_withheld_and_one_message_names_the_command(cold, caplog):
    speaker, before = Speaker(), faults.counts["text_no_model"]
    for _ in range(2):
        speaker.say("maria@example.com")
        assert not speaker.sink.flush(60)
    assert caplog.text.count("agentguard setup") == 1
    assert faults.counts["text_no_model"] == before + 2
    assert speaker.read().state == "withheld"
    assert worker_status(cold).withheld == {"no_model": 2}
    assert not files_holding(cold, "maria@")
    assert workers(cold)[0] not in psutil.Process().children()


def test_a_short_script_hears_that_the_model_is_missing(cold):
    job = subprocess.run([sys.executable, "-c", SCRIPT, "R", "3"], capture_output=True, text=True)
    assert job.stderr.count("agentguard setup") == 1
    assert "maria" not in job.stderr


def test_the_worker_leaves_when_its_home_is_deleted(cold):
    speaker = Speaker()
    speaker.say("x")
    speaker.sink.flush(60)
    shutil.rmtree(cold)
    eventually(lambda: not workers(cold))
    assert not cold.exists()
    speaker.say("y")
    speaker.sink.flush(60)
    assert list(speaker.read().spans) == [1]


def test_the_worker_leaves_when_idle(cold):
    cold.mkdir()
    code = f"from agentguard.payloads import worker as w; w.IDLE_SECONDS = 0; w.main({str(cold)!r})"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
    assert not {"worker.json", "worker.sock"} & set(os.listdir(cold))  # noqa: PTH208


def test_a_home_that_cannot_be_written_costs_only_the_text(cold, caplog):
    cold.write_text("a file, where the folder should be")
    speaker, before = Speaker(), faults.counts["text_worker_died"]
    for _ in range(2):
        speaker.say("maria@example.com")
        assert not speaker.sink.flush(5)
    assert faults.counts["text_worker_died"] == before + 2
    assert caplog.text.count("no worker could run") == 1
    assert "maria" not in caplog.text
    assert not workers(cold)
