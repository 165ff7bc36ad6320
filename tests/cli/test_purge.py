import json
import time

import pytest
from click.testing import CliRunner

from agentguard.cli import purge as purge_module
from agentguard.cli.main import main
from agentguard.payloads.texts import Texts
from agentguard.store.queries import Store
from agentguard.store.recorder import recorder_for
from tests.support.records import Script
from tests.support.texts import entry
from tests.support.worker import files_holding


def purge(*arguments):
    return CliRunner().invoke(main, ["purge", *arguments])


@pytest.fixture
def record(home, monkeypatch):
    monkeypatch.setattr(purge_module, "_RECORDING_SECONDS", 0)

    def record(text, ttl=3600, *, end=True, **labels):
        script = Script(recorder_for(home), labels=labels)
        script.step("find")
        if end:
            script.end()
        assert script.sink.flush(10)
        Texts(home).write([entry(script.run.id, 1, "output", text, ttl)])
        return script

    return record


def test_expired_text_goes_and_the_metadata_stays_whole(record, home, monkeypatch):
    old, _ = record("stale words", ttl=10).run.id, record("fresh words")
    trace = Store(home).trace(old)
    monkeypatch.setattr(time, "time_ns", lambda now=time.time_ns: now() + 11 * 10**9)
    assert "expired text of 1 run" in purge().output
    assert files_holding(home, "stale words", "fresh words") == [("texts.db", "fresh words")]
    assert Store(home).trace(old) == trace


def test_a_run_is_erased_by_its_id_as_pasted(record, home):
    run, _ = record("asked words").run.id, record("other words")
    assert json.loads(purge("--run", f"{run.lower()}:", "--json").output)["erased_runs"] == 1
    assert files_holding(home, "asked words", "other words") == [("texts.db", "other words")]


def test_text_whose_metadata_was_lost_can_still_be_erased(home):
    Texts(home).write([entry("01ORPHAN", 0, "input", "orphan words")])
    assert purge("--run", "01orphan").exit_code == 0
    assert not files_holding(home, "orphan words")


@pytest.mark.parametrize("customer", ["acme-7731", "Maria@example.com"])
def test_a_label_is_erased_from_every_file_with_the_text_of_its_runs(record, home, customer):
    theirs = [record("their words", customer=customer, plan="pro").run for _ in range(3)]
    other = record("other words", customer="globex").run
    assert "3 runs, and removed the label" in purge("--label", f"customer={customer}").output
    assert not files_holding(home, "their words", *Store(home).forms(customer))
    store = Store(home)
    assert [(store.run(run.id).labels, store.run(run.id).nanos) for run in theirs] == [
        ({"plan": "pro"}, run.nanos) for run in theirs
    ]
    assert store.run(other.id).labels == {"customer": "globex"}
    assert Texts(home).read(other.id).complete


def test_without_the_key_a_pseudonym_is_not_reported_as_absent(record, home):
    record("their words", customer="maria@example.com")
    (home / "store.key").unlink()
    done = purge("--label", "customer=maria@example.com")
    assert done.exit_code == 1
    assert "no store.key" in done.output


def test_a_home_with_no_text_is_told_from_one_with_none_expired(record):
    assert "holds no text" in purge().output
    record("fresh words")
    assert "has expired" in purge().output


def test_keeping_a_label_needs_one():
    assert "goes with --label" in purge("--keep-label").output


def test_the_label_can_be_kept(record, home):
    run = record("their words", customer="acme").run.id
    purge("--label", "customer=acme", "--keep-label")
    assert Store(home).run(run).labels == {"customer": "acme"}
    assert Texts(home).read(run).state == "erased"


def test_a_run_in_progress_does_not_record_its_purged_labels_again(record, home):
    script = record("their words", end=False, customer="acme-7731", shop="east-19", plan="pro")
    purge("--label", "customer=acme-7731"), purge("--label", "shop=east-19")
    script.step("find"), script.end()
    assert script.sink.flush(10)
    run = Store(home).run(script.run.id)
    assert (run.outcome, run.labels) == ("ok", {"plan": "pro"})
    assert not files_holding(home, "acme-7731", "east-19")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--run", "last", "--run", "ZZZ"], "No run"),
        (["--run", ""], "No run"),
        (["--label", "acme"], "KEY=VALUE"),
        (["--label", "customer=acme", "--label", "plan=pro"], "one --label"),
        (["--label", "customer=acne"], "has that label"),
    ],
)
def test_a_mistake_erases_nothing(record, home, arguments, complaint):
    run = record("their words", customer="acme").run.id
    assert complaint in purge(*arguments).output
    assert Texts(home).read(run).complete


def test_a_scheduled_purge_of_a_host_that_never_stored_creates_nothing(home):
    assert purge().exit_code == 0
    assert purge("--label", "customer=acme").exit_code == 1
    assert not home.exists()
