"""The store neither fills the disk nor, with `metadata_ttl`, grows for ever."""

import json
import shutil
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentguard.cli.main import main
from agentguard.export.parquet import export_parquet
from agentguard.payloads.pruning import prune
from agentguard.payloads.texts import Texts
from agentguard.store import recorder as recording
from agentguard.store import stats
from agentguard.store.disk import DiskNearlyFull
from agentguard.store.queries import Store
from tests.support.records import DAY, Script
from tests.support.texts import entry

ON_EACH_DATABASE = True


def play(recorder, name, age, steps=2):
    script = Script(recorder, name, at=time.time_ns() - age, labels={"customer": name})
    agent = script.open("agent", f"{name}-agent")
    for _ in range(steps):
        script.step(f"{name}-tool", parent=agent)
    script.close(agent)
    return script


def rows(store):
    with store.read() as db:
        tables = "runs", "labels", "spans", "turns", "tallies"
        return [db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]


def test_old_runs_go_whole_and_a_live_one_stays(location, recorder, stored):
    play(recorder, "new", DAY).end(), play(recorder, "live", 9 * DAY)
    before, tools = rows(stored()), stats.tools(stored())
    old = play(recorder, "old", 9 * DAY).end()
    Texts(location).write([entry(old.id, 1, "output", "old words")])
    store = stored()

    assert prune(location, 5 * 86_400) == 1

    assert (rows(store), stats.tools(store)) == (before, tools)
    assert Texts(location).read(old.id).state == "none"


def test_an_export_after_pruning_holds_no_run_twice(location, recorder, stored, tmp_path):
    noon = time.time_ns() // DAY * DAY - DAY // 2
    for at in (noon, noon + 3600 * 10**9):
        Script(recorder, at=at).end()
    export_parquet(stored(), str(tmp_path / "lake"))
    files = {file: file.read_bytes() for file in tmp_path.glob("lake/**/*.parquet")}

    assert prune(location, (time.time_ns() - noon) / 1e9 - 60) == 1
    export_parquet(stored(), str(tmp_path / "lake"))

    assert files == {file: file.read_bytes() for file in tmp_path.glob("lake/**/*.parquet")}


def test_purge_gives_the_space_back(location, recorder, stored, monkeypatch):
    def size():
        if isinstance(location, Path):
            return sum(file.stat().st_size for file in location.glob("traces.db*"))
        with Store(location).read() as db:
            return db.execute("SELECT pg_total_relation_size('spans')").fetchone()[0]

    for _ in range(20):
        play(recorder, "old", 9 * DAY, steps=100).end()
    play(recorder, "new", 0).end()
    stored()
    full = size()
    assert json.loads(CliRunner().invoke(main, ["purge", "--json"]).output)["removed_runs"] == 0
    monkeypatch.setenv("AGENTGUARD_METADATA_TTL", "7d")

    assert "Removed 20 runs" in CliRunner().invoke(main, ["purge"]).output

    assert [run.name for run in stored().runs()] == ["new"]
    assert size() < full / 4


@pytest.mark.parametrize(("total", "low", "lower"), [(10**12, 9e8, 2e8), (10**8, 9e6, 4e6)])
def test_a_filling_disk_refuses_text_then_metadata_and_says_so(
    home, monkeypatch, caplog, total, low, lower
):
    def leave(free):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(total=total, free=free))

    def doctor():
        checks = json.loads(CliRunner().invoke(main, ["doctor", "--json"]).output)["checks"]
        return next(
            (check["status"], check["detail"]) for check in checks if check["name"] == "home"
        )

    usage, recorder = shutil.disk_usage("."), recording.Recorder(home)
    monkeypatch.setattr(recording, "RETRY_SECONDS", -1)
    # Losses are counted for the process, so an earlier test's recorder could store them first.
    monkeypatch.setattr(recorder, "_write_all", recorder._write_all)
    monkeypatch.setattr(recording.Recorder, "_write_all", lambda *_: None)
    leave(low)
    with pytest.raises(DiskNearlyFull, match="no text is stored"):
        Texts(home).write([entry("R", 0, "input", "words")])
    Script(recorder, "kept").end()
    assert recorder.flush(10) and doctor()[0] == "warning"

    leave(lower)
    Script(recorder, "dropped").end()
    assert not recorder.flush(10) and doctor()[0] == "failed"
    assert "nearly full" in caplog.text and "nearly full" in doctor()[1]

    leave(total / 2)
    Script(recorder, "later").end()
    assert recorder.flush(10)
    assert [run.name for run in Store(home).runs()] == ["later", "kept"]
    assert "metadata_dropped" in [loss.kind for loss in Store(home).losses()]
