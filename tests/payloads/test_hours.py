"""What is special about text on a server."""

import time

import pytest

from agentguard.payloads import hours
from agentguard.payloads.texts import Texts
from agentguard.settings import load
from tests.support.postgres import PASSWORD, STORE_KEY
from tests.support.texts import Speaker, entry
from tests.support.worker import files_holding, kill_worker, require_model, stop_worker, workers


@pytest.fixture
def texts(fleet):
    return Texts(load().location)


def test_text_is_in_one_file_and_in_no_log_or_statistic(texts, postgres, fleet):
    texts.write(entry(f"R{n}", 0, "input", "wordsofacustomer") for n in range(20))
    postgres.sql("ANALYZE", fleet.rpartition("/")[2])
    (file,) = postgres.files_with("wordsofacustomer")
    assert "/base/" in file


def test_a_large_table_is_not_written_afresh_but_dropped_within_the_hour(
    texts, postgres, monkeypatch
):
    monkeypatch.setattr(hours, "_SMALL_BYTES", 0)
    hour = (time.time_ns() // 3600 // 10**9 + 2) * 3600

    def at(seconds):
        monkeypatch.setattr(time, "time_ns", lambda: (hour + seconds) * 10**9)

    at(0)
    texts.write([entry("R", 0, "input", "firsttogo", 60), entry("S", 0, "input", "lasttogo", 3000)])
    at(120)
    assert texts.read("R").state == "expired"
    assert postgres.files_with("firsttogo")
    at(3600)
    texts.erase_expired()
    assert not postgres.files_with("firsttogo", "lasttogo")


def test_erasing_says_when_an_old_transaction_keeps_text_in_the_files(texts, postgres, monkeypatch):
    monkeypatch.setattr("agentguard.db.postgres._READER_SECONDS", 0.1)
    texts.write([entry("R", 0, "input", "lingerer"), entry("S", 0, "input", "other")])
    with texts._database.read() as db:
        db.execute("SELECT 1")
        texts.erase(["R"])
        assert not texts.finish_erasing()
    assert texts.finish_erasing()
    assert not postgres.files_with("lingerer")


def test_text_that_a_crash_took_is_reported_as_lost(texts, postgres):
    texts.write([entry("R", 0, "input", "before")])
    postgres.crash(), postgres.start()
    texts.write([entry("R", 1, "input", "after")])
    text = texts.read("R")
    assert (text.value(0, "input"), text.value(1, "input")) == (None, "after")
    assert "lost it in a crash" in text.notice


def test_the_worker_reaches_the_server_through_a_restart_and_shows_no_secret(
    fleet, postgres, home, monkeypatch
):
    require_model()
    monkeypatch.setenv("AGENTGUARD_STORE", fleet.replace(f":{PASSWORD}", ""))
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    speaker = Speaker(payloads=True)
    location = speaker.settings.location
    try:
        postgres.crash()
        speaker.say("Write to maria.keller@example.com today.")
        assert not speaker.sink.flush(1)
        postgres.start()
        assert speaker.stored() == ["Write to <EMAIL_1> today."]
        (worker,) = workers(location.folder)
        secrets = PASSWORD, STORE_KEY, location.key.hex(), "maria.keller"
        assert not any(secret in " ".join(worker.cmdline()) for secret in secrets)
        assert not files_holding(home, *secrets) and not postgres.files_with(*secrets[1:])
        assert not (home / "texts.db").exists()
    finally:
        stop_worker(location), kill_worker(location.folder)
