"""From the sink, through a real worker with the real model, to the store."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from unittest.mock import Mock

import psutil
import pytest

from agentguard.engine.messages import Message, PromptChange, ToolCall
from agentguard.guard import Guard
from agentguard.payloads import outbox
from agentguard.payloads.endpoint import Endpoint
from agentguard.payloads.status import worker_status
from agentguard.payloads.texts import Texts
from agentguard.runtime import faults
from agentguard.store.schema import open_store
from tests.support.errands import long_run
from tests.support.texts import SCRIPT, Speaker
from tests.support.worker import eventually, files_holding, kill_worker, require_model, workers

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or POSIX signals")


def pause_worker(home):
    process = psutil.Process(worker_status(home).pid)
    process.suspend()
    return process


def test_a_value_is_taken_as_it_was_and_keeps_its_placeholder(warm):
    speaker, result = Speaker(), {"to": "maria@example.com"}
    speaker.say(result)
    result["to"] = "changed later"
    speaker.say("Write to omar@example.com and maria@example.com")
    assert speaker.stored() == [{"to": "<EMAIL_1>"}, "Write to <EMAIL_2> and <EMAIL_1>"]


def test_guards_that_share_a_home_keep_their_own_options_and_ttl(warm):
    plain, brief = Speaker(), Speaker(scrub_recognizers={"CODE": ["bluebird"]}, payload_ttl="1h")
    plain.say("project bluebird")
    brief.say("project bluebird")
    assert (plain.stored(), brief.stored()) == (["project bluebird"], ["project <CODE_1>"])
    hours = [(each.read().expires_ns - time.time_ns()) / 3600e9 for each in (plain, brief)]
    assert hours == pytest.approx([168, 1], abs=0.1)


def test_call_ids_invented_names_and_schemas_are_text(warm):
    speaker = Speaker()
    schema = {"name": "Maria", "description": "Mails ops@example.com"}
    call = ToolCall("id-ada@example.com", "write to bob@example.com", {}, known=False)
    added = [Message("assistant", "", [call]), Message("tool", "no", call_id=call.id)]
    speaker.say(PromptChange(None, 0, added, [schema]), "input")
    [change] = speaker.stored()
    assert change.added[0].calls[0].id == change.added[1].call_id
    assert change.tools[0]["name"] == "Maria"
    assert not files_holding(warm, "ops@example", "ada@example", "bob@example")


def test_a_schema_stays_valid_and_its_sample_values_are_scrubbed(warm):
    def schema(default):
        password = {"type": "string", "minLength": 8, "default": default}
        credentials = {"properties": {"api_key": {"type": "string"}}, "required": ["api_key"]}
        properties = {"password": password, "credentials": credentials}
        return {"name": "log_in", "parameters": {"type": "object", "properties": properties}}

    speaker = Speaker()
    speaker.say(PromptChange(None, 0, [], [schema("hunter22")]), "input")
    assert speaker.stored()[0].tools == [schema("<SECRET_1>")]


def test_a_result_that_returns_in_the_next_prompt_is_stored_once(warm):
    speaker, result = Speaker(), "the quick zebrafinch flew over the depot"
    speaker.say(result)
    speaker.say(PromptChange(None, 0, [Message("tool", result, call_id="c")], None), "input")
    assert speaker.stored()[1].added[0].text == result
    assert (warm / "texts.db").read_bytes().count(b"zebrafinch") == 1


def test_so_is_a_structure_that_returns_as_json(warm):
    speaker, result = Speaker(), {"note": "the quick goldfinch flew", "to": "maria@example.com"}
    speaker.say(result)
    speaker.say(PromptChange(None, 0, [Message("tool", json.dumps(result))], None), "input")
    value, change = speaker.stored()
    assert json.loads(change.added[0].text) == value == result | {"to": "<EMAIL_1>"}
    assert (warm / "texts.db").read_bytes().count(b"goldfinch") == 1


def test_the_worker_erases_text_when_it_expires(warm):
    Speaker().say("warm up")
    assert outbox.outbox_for(warm).flush(120)
    speaker = Speaker(payload_ttl="2s")
    speaker.say("a fleeting remark")
    assert speaker.stored() == ["a fleeting remark"]
    eventually(lambda: not files_holding(warm, "fleeting remark"))
    assert speaker.read().state == "expired"


@posix
def test_an_erasure_holds_for_queued_text_and_flush_waits_for_the_disk(warm):
    speaker = Speaker()
    speaker.say("first")
    speaker.stored()
    worker = pause_worker(warm)
    try:
        speaker.say("still in the queue")
        assert not speaker.sink.flush(0.1)
        Texts(warm).erase([speaker.id])
    finally:
        worker.resume()
    assert speaker.stored() == []
    assert not files_holding(warm, "still in the queue")


def test_a_burst_after_another_is_still_cut_into_batches(home, monkeypatch):
    monkeypatch.setattr(outbox, "_BATCH_BYTES", 5_000)
    monkeypatch.setattr(outbox, "BatchWorker", lambda *_, **__: Mock())
    speaker, box = Speaker(), outbox.outbox_for(home)
    for _ in range(2):
        for _ in range(100):
            speaker.say("the parcel left. " * 60)
        backlog = box.backlog()
        assert max(len(box._batches[number].data) for number in backlog) < 7_000
        for number in backlog:
            box._settle(number, {})


@posix
def test_a_flood_is_dropped_counted_and_marked(warm, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "MAX_QUEUED_BYTES", 20_000)
    monkeypatch.setattr(outbox, "_NOTE_BYTES", 5_000)
    speaker = Speaker()
    speaker.say("first")
    speaker.stored()
    before, worker = faults.counts["text_overload"], pause_worker(warm)
    try:
        for _ in range(500):
            speaker.say("the parcel left. " * 100)
        assert outbox.outbox_for(warm)._size < 26_000
    finally:
        worker.resume()
    assert not speaker.sink.flush(60)
    text = speaker.read()
    stored = sum(span["output"].state == "stored" for span in text.spans.values()) - 1
    assert stored + faults.counts["text_overload"] - before == 500
    assert text.withheld["overload"]
    assert caplog.text.count("faster than it could be scrubbed") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
def test_a_full_disk_is_counted_and_the_worker_recovers(warm, caplog):
    speaker = Speaker()
    speaker.say("first")
    speaker.stored()
    before, worker = faults.counts["text_not_written"], psutil.Process(worker_status(warm).pid)
    limits = worker.rlimit(psutil.RLIMIT_FSIZE)
    worker.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    try:
        speaker.say("for nadia@example.com")
        assert not speaker.sink.flush(60)
    finally:
        worker.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert faults.counts["text_not_written"] == before + 1
    assert "could not be written" in caplog.text
    speaker.say("last")
    assert speaker.stored() == ["first", "last"]
    assert not files_holding(warm, "nadia@")


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_sends_its_own_text_and_not_its_parents(warm):
    parent, child = Speaker(), Speaker()
    parent.say("before")
    parent.stored()
    parent.say("queued")
    if (pid := os.fork()) == 0:
        child.say("from the child")
        os._exit(0 if len(outbox.outbox_for(warm).backlog()) == 1 and child.sink.flush(60) else 1)
    assert os.waitpid(pid, 0)[1] == 0
    assert (parent.stored(), child.stored()) == (["before", "queued"], ["from the child"])


@pytest.mark.parametrize("patched", ["before the import", "after it"])
def test_text_is_stored_under_gevent(warm, patched):
    pytest.importorskip("gevent")
    patch = "from gevent import monkey; monkey.patch_all()\n"
    code = patch + SCRIPT
    if patched == "after it":
        code = SCRIPT.replace("for n in", patch + "for n in")
    code += "assert sink.flush(100)"
    subprocess.run([sys.executable, "-c", code, patched, "150"], check=True, timeout=120)
    assert len(Texts(warm).read(patched).spans) == 150


def test_text_goes_on_after_a_thread_could_not_start(cold, monkeypatch):
    speaker = Speaker()
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError))
        speaker.say("first")
    speaker.say("second")
    eventually(lambda: len(speaker.read().spans) == 2)


def test_a_fault_in_sending_text_does_not_stop_the_charge(home, monkeypatch, swallowed):
    monkeypatch.setattr(outbox.Outbox, "put", Mock(side_effect=MemoryError))
    with Guard(payloads=True).run() as run, run.model_call("gpt-4o", "Hello") as call:
        call.record(text="Hello", input_tokens=100_000, output_tokens=5)
    assert (str(run.cost), len(swallowed)) == ("0.25005", 2)
    swallowed.clear()


def test_only_a_holder_of_the_key_is_heard(warm):
    speaker = Speaker()
    speaker.say("first")
    speaker.stored()
    with pytest.raises(Exception, match="digest"):
        Endpoint.find(warm)._replace(key="wrong").connect()
    if sys.platform != "win32":
        modes = {
            path.name: path.stat().st_mode & 0o777 for path in warm.iterdir() if path.is_file()
        }
        assert set(modes.values()) == {0o600}, modes


def test_scripts_that_exit_at_once_share_one_worker_and_lose_nothing(cold, tmp_path, monkeypatch):
    require_model()
    home = cold / ("deep" * 30)
    monkeypatch.setenv("AGENTGUARD_HOME", str(home))
    monkeypatch.setenv("AGENTGUARD", "1")
    (tmp_path / "spacy.py").write_text("raise SystemExit")
    (tmp_path / "job.py").write_text(SCRIPT)
    command = [sys.executable, "-X", "dev", "job.py"]
    try:
        for job in [
            subprocess.Popen(
                [*command, run, "40"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
            for run in "AB"
        ]:
            assert job.communicate(timeout=60)[0] == b""
        texts = Texts(home)
        eventually(lambda: texts.read("A").state == "pending")
        eventually(lambda: all(texts.read(run).complete for run in "AB"), 120)
        assert [len(texts.read(run).spans) for run in "AB"] == [40, 40]
        [worker] = workers(home)
        assert not [name for name in worker.environ() if name.startswith("AGENTGUARD")]
        assert not files_holding(home, "maria@")
        address = Endpoint.find(home).address
        worker.send_signal(signal.SIGTERM)
        eventually(lambda: not workers(home))
        assert sys.platform == "win32" or not os.path.lexists(address)
    finally:
        kill_worker(home)


def test_a_killed_worker_is_replaced_and_no_placeholder_changes_its_meaning(cold):
    require_model()
    speaker, chance = Speaker(), random.Random(0)
    speaker.say("maria@example.com")
    speaker.stored()
    for _ in range(150):
        speaker.say(f"parcel {chance.random()} left the depot for omar@example.com. " * 5)
    eventually(lambda: speaker.read().state == "pending")
    worker = psutil.Process(worker_status(cold).pid)
    worker.kill()
    speaker.say("nadia@example.com")
    first, *parcels, last = speaker.stored()
    assert len(parcels) == 150
    assert first == "<EMAIL_1>"
    assert not [text for text in [*parcels, last] if first in text]
    assert worker_status(cold).pid != worker.pid


def test_200_steps_with_2_kb_results_store_under_1_mb(cold):
    require_model()
    guard = Guard(max_steps=None, max_cost=None)
    run = long_run(guard, 200)
    assert guard.flush(120)
    assert len(Texts(cold).read(run.id).conversation(run.spans[-2].id).messages) == 399
    kill_worker(cold)
    with open_store(cold).write() as db:  # As when the last process closes it.
        db.executescript("PRAGMA wal_checkpoint(TRUNCATE)")
    assert sum(path.stat().st_size for path in cold.iterdir()) < 1_000_000
