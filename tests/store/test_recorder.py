import os
import random
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing
from pathlib import Path

import pytest

from agentguard.engine.trips import Trip
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError
from agentguard.store import filters, stats, writing
from agentguard.store import recorder as recording
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store
from tests.support.records import Script

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or resource limits")

PRELUDE = """
import os, sys, time
from pathlib import Path
from agentguard.runtime import faults
from agentguard.store.recorder import recorder_for
from tests.support.records import Script
recorder = recorder_for(Path(os.environ["AGENTGUARD_HOME"]))
def play(name, steps=5):
    script = Script(recorder, name)
    for _ in range(steps):
        script.step("search")
    script.end()
"""


@pytest.fixture
def start():
    children = []

    def run(code):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        root = Path(__file__).parents[2]
        children.append(subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True))
        return children[-1]

    yield run
    for child in children:
        child.kill()
        child.communicate()


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_consistent(store):
    with store.read() as db:
        assert db.execute("PRAGMA quick_check").fetchall() == [("ok",)]
        sums = ("runs", "spans", "tallies WHERE dimension = 'model'")
        assert len({db.execute(f"SELECT total(nanos) FROM {s}").fetchone() for s in sums}) == 1


def test_a_run_in_progress_can_be_read_without_a_flush(home, recorder):
    script, store = Script(recorder), Store(home)
    script.step("search")
    waiting = script.open("tool", "slow")

    eventually(lambda: store.any_live() and len(store.trace("last").spans) == 3)

    trace = store.trace("last")
    assert (trace.run.outcome, trace.run.nanos) == ("running", script.run.nanos)
    assert (trace.spans[-1].outcome, trace.spans[-1].latency) == ("running", None)
    script.close(waiting), script.end()
    eventually(lambda: not store.any_live())
    assert store.trace("last").spans[-1].outcome == "ok"


def test_a_run_that_reopens_is_still_one_run(recorder, stored):
    script = Script(recorder, labels={"stage": "one"})
    script.step("ask"), script.end("interrupted")
    assert stored().run("last").outcome == "interrupted"
    script.run.labels["stage"] = "two"
    script.reopen()
    assert stored().any_live()
    script.step("ask"), script.end()

    (run,) = stored().runs()

    assert (run.outcome, run.steps, run.nanos, run.input_tokens) == (
        "ok",
        2,
        script.run.nanos,
        2000,
    )
    assert [row.name for row in stats.statistics(stored(), "label")] == ["stage=two"]


def test_a_quiet_run_is_kept_alive(recorder, stored, monkeypatch):
    monkeypatch.setattr(recording, "HEARTBEAT_SECONDS", 0)
    Script(recorder)
    store = stored()
    seen = store.run("last").seen_ns
    eventually(lambda: store.run("last").seen_ns > seen)


@posix
def test_a_killed_process_leaves_its_trace_and_does_not_look_live(home, start, monkeypatch):
    child = start("Script(recorder).open('tool', 'slow'); time.sleep(60)")
    store = Store(home)
    eventually(lambda: store.any_live() and store.trace("last").spans)
    child.kill()
    monkeypatch.setattr(filters, "ABANDONED_SECONDS", 1)

    eventually(lambda: not store.any_live())

    (run,) = store.runs(RunFilter.of(outcome="abandoned"))
    assert store.trace(run.id).spans[0].outcome == "abandoned"


def test_eight_processes_write_while_one_reads(home, start):
    code = "for _ in range(40): play('writer'); assert recorder.flush(60)"
    children, store = [start(code) for _ in range(8)], Store(home)
    while any(child.poll() is None for child in children):
        assert_consistent(store)
        time.sleep(0.05)

    assert [child.returncode for child in children] == [0] * 8
    assert (store.count(), stats.tools(store)[0].calls, store.losses()) == (320, 1600, [])


@posix
def test_kill_9_at_random_moments_leaves_a_consistent_store(home, start):
    rng = random.Random(1)
    for _ in range(12):
        child = start("print(flush=True)\nwhile True: play('victim', 50); recorder.flush(None)")
        child.stdout.readline()
        time.sleep(rng.uniform(0, 0.08))
        child.kill(), child.wait()
        assert_consistent(Store(home))
    assert start("play('survivor')").wait() == 0
    assert Store(home).run("last").name == "survivor"


@posix
def test_sigterm_finds_a_run_that_ended_a_moment_ago_stored(home, start):
    child = start("play('ended'); time.sleep(60)")
    eventually(lambda: Store(home).count())
    child.terminate()
    assert child.wait() == -signal.SIGTERM
    assert Store(home).run("last").outcome == "ok"


@posix
def test_forked_children_store_their_own_runs_and_not_their_parents(home, start):
    code = """
        import multiprocessing
        play("stored"); recorder.flush(None); play("queued")
        faults.counts["test_loss"] += 1
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=play, args=("child",)) for _ in range(3)]
        [child.start() for child in children], [child.join() for child in children]
    """
    assert start(code).wait() == 0
    store = Store(home)
    assert sorted(run.name for run in store.runs()) == ["child"] * 3 + ["queued", "stored"]
    assert [loss.count for loss in store.losses()] == [1]
    assert_consistent(store)


@posix
def test_a_forked_child_that_marks_its_parents_run_does_not_store_its_spans_again(home, start):
    code = """
        import multiprocessing
        from agentguard import Guard
        guard, fork = Guard(), multiprocessing.get_context("fork")
        for stored in (True, False):
            with guard.run() as run, run.model_call("gpt-4o", "Go.") as call:
                call.record(text="Done.", input_tokens=1000, output_tokens=10)
            assert not stored or guard.flush()
            child = fork.Process(target=run.mark, kwargs={"success": True})
            child.start(), child.join()
    """
    assert start(code).wait() == 0
    store = Store(home)
    assert [run.input_tokens for run in store.runs()] == [1000, 1000]
    assert store.runs()[-1].success
    assert_consistent(store)


@posix
def test_what_a_full_disk_refused_is_written_once_there_is_room(home, start):
    code = """
        import resource
        play("before"); assert recorder.flush(10)
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, usual[1]))
        play("during", 500); assert not recorder.flush(10) and not recorder.flush(10)
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert recorder.flush(10) and not faults.bugs
    """
    assert start(code).wait() == 0
    store = Store(home)
    assert stats.tools(store)[0].calls == 505
    assert [(loss.kind, loss.count) for loss in store.losses()] == [("store_outages", 1)]
    assert_consistent(store)


def test_a_home_that_cannot_be_written_holds_no_memory_and_warns_once(
    home, recorder, stored, monkeypatch, caplog
):
    monkeypatch.setattr(recording, "RETRY_SECONDS", -1)
    home.touch()
    for _ in range(3):
        Script(recorder).end()
        assert not recorder.flush(10)
        assert not recorder._queue
    assert caplog.text.count("traces cannot be stored") == 1

    home.unlink()
    Script(recorder).end()

    counted = {loss.kind: loss.count for loss in stored().losses()}
    assert counted == {"store_outages": 1, "metadata_dropped": 3}


@posix
def test_a_read_only_home_can_be_read_and_does_not_stop_a_writer(start):
    code = """
        import tempfile
        from agentguard.store.queries import Store
        if os.getuid() == 0:  # No permission stops root.
            os.setuid(65534)
        with tempfile.TemporaryDirectory() as folder:
            recorder = recorder_for(home := Path(folder, "home"))
            play("before"); recorder.flush(10); recorder._database.close()
            for path in (*home.iterdir(), home):
                path.chmod(0o500)
            files = {path: path.read_bytes() for path in home.iterdir()}
            play("after")
            assert not recorder.flush(10) and faults.counts == {"store_outages": 1}
            assert [run.name for run in Store(home).runs()] == ["before"]
            assert files == {path: path.read_bytes() for path in home.iterdir()}
            recorder._reset(), faults.counts.clear()
    """
    assert start(code).wait() == 0


def test_a_full_queue_drops_spans_and_keeps_the_runs_outcome_and_cost(
    home, recorder, stored, monkeypatch
):
    monkeypatch.setattr(recording, "MAX_SPANS", -1)
    script = Script(recorder)
    script.step("search"), script.trip()

    trace = stored().trace("last")

    assert (trace.run.outcome, trace.run.nanos, trace.spans) == ("tripped", script.run.nanos, ())
    assert [(loss.kind, loss.count) for loss in stored().losses()] == [("metadata_dropped", 2)]


def test_spans_that_are_stored_take_no_room_in_the_queue(recorder, stored, monkeypatch):
    long = Script(recorder, "long")
    for _ in range(10):
        long.step("search")
    long.end()
    assert recorder.flush(10)
    monkeypatch.setattr(recording, "MAX_SPANS", 10)
    with recorder._lock:  # No drain comes between.
        long.reopen(), long.step("search"), long.end()
        short = Script(recorder, "short")
        short.step("search"), short.end()

    assert len(stored().trace(short.run.id).spans) == 2
    assert stored().losses() == []


def test_a_trip_whose_spans_were_dropped_quotes_no_personal_name(recorder, stored, monkeypatch):
    monkeypatch.setattr(recording, "MAX_SPANS", -1)
    with recorder._lock:  # No drain comes between.
        script = Script(recorder)
        run, ids = script.run, (script.step("search").id, script.step("jo@example.com").id)
        message = "the same 2 turns (search, jo@example.com) came round 3 times"
        run.trip = Trip(run.id, "cycle", message, "search", 3, 2, 0, True, ids)
        script.end("tripped")

    trip = stored().run("last").trip

    assert trip.reason == "cycle"
    assert "jo@example.com" not in trip.message


def test_a_name_that_a_span_takes_during_a_write_is_not_stored_unjudged(
    recorder, stored, monkeypatch
):
    judge = writing._as_stored

    def judge_then_propose(*args):
        judged = judge(*args)
        for span in script.run.ended_spans:  # As a ReAct agent does, once it has parsed the reply.
            span.proposed = ("jo@example.com",)
        return judged

    monkeypatch.setattr(writing, "_as_stored", judge_then_propose)
    with recorder._lock:
        script = Script(recorder)
        script.model(), script.end()

    (span,) = stored().trace("last").spans
    assert "jo@example.com" not in span.proposed


def test_a_value_that_cannot_be_stored_costs_no_other_run(recorder, stored, swallowed):
    Script(recorder, "good").end()
    Script(recorder, "bad", revenue=10**30).end()
    assert [run.name for run in stored().runs()] == ["good"]
    assert "OverflowError" in swallowed.pop()


def test_each_loss_is_counted_once(home, recorder):
    for _ in range(2):
        faults.counts["text_dropped"] += 3
        for _ in range(2):
            Script(recorder).end()
            assert recorder.flush(10)
    assert [(loss.kind, loss.count) for loss in Store(home).losses()] == [("text_dropped", 6)]


def test_a_newer_format_is_neither_read_nor_written(home, recorder, caplog):
    home.mkdir()
    with closing(sqlite3.connect(home / "traces.db")) as db:
        db.execute("PRAGMA user_version = 99")
    before = (home / "traces.db").read_bytes()
    Script(recorder).end()

    assert not recorder.flush(10)

    assert "newer agentguard" in caplog.text
    with pytest.raises(UserError, match="Upgrade agentguard"):
        Store(home).runs()
    assert (home / "traces.db").read_bytes() == before


@posix
def test_only_the_owner_can_read_the_files(home, recorder, stored):
    Script(recorder).end()
    stored().runs()
    assert {file.stat().st_mode & 0o077 for file in (home, *home.iterdir())} == {0}


def test_a_script_that_wrote_many_times_leaves_no_log_behind(home):
    code = """
from agentguard import Guard
guard = Guard(payloads=False, max_steps=None, daily_budget=9, tools={"find": {"fee": 0.01}})
with guard.run() as run:
    for number in range(200):
        with run.tool("find", {"order": number}) as tool:
            tool.record(f"Order {number} has left.")
        guard.flush()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert sum(file.stat().st_size for file in home.iterdir()) < 200_000
    assert Store(home).run("last").outcome == "ok"
