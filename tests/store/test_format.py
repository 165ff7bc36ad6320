import os
from decimal import Decimal
from pathlib import Path

import pytest

from agentguard.store import stats
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store
from agentguard.store.schema import open_store
from agentguard.views.projection import project
from tests.support.formats import restore, schema
from tests.support.records import Script


@pytest.fixture
def old(home):
    restore(Path(__file__).with_name("format_1.sql"), home / "traces.db")
    (home / "store.key").write_bytes(b"k" * 32)
    return Store(home)


def test_a_store_in_format_1_opens_whole(old):
    killed, tripped, done = old.runs()
    assert [run.outcome for run in (killed, tripped, done)] == ["abandoned", "tripped", "ok"]
    assert (done.cost, done.revenue, done.estimated) == (Decimal("0.00725"), 1, True)
    assert (tripped.trip.limit, tripped.trip.span_ids) == (Decimal("0.50"), (0, 2))
    assert old.run_ids(RunFilter.of(labels={"email": "jo@example.com"})) == [done.id]
    assert [span.kind for span in old.trace(done.id).spans] == ["agent", *["model", "tool"] * 2]
    assert project(old.trace(tripped.id)).turns == 126
    turns = next(old.recordings()).turns
    assert [(t.step, t.actions[0].tool, t.actions[0].failed) for t in turns] == [
        (1, "search", False),
        (2, "search", True),
    ]
    search = stats.tools(old, RunFilter(name="refund"))[0]
    assert (search.calls, search.errors, search.p50, search.carrying_nanos) == (2, 1, 0.2, 10**6)
    assert [(loss.kind, loss.count) for loss in old.losses()] == [("metadata_dropped", 2)]


def test_a_backup_that_cannot_be_written_opens_whole_and_stays_as_it_is(old, home, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # No permission stops root.
    before = {file: file.read_bytes() for file in home.iterdir()}
    assert [(run.outcome, run.service) for run in old.runs()][-1] == ("ok", None)
    assert before == {file: file.read_bytes() for file in home.iterdir()}


def test_new_runs_join_the_old_ones(old, recorder, stored):
    script = Script(recorder, labels={"email": "jo@example.com"})
    script.step("search"), script.end()
    assert stats.statistics(stored(), "label", key="email")[0].calls == 2


def test_migrating_it_gives_the_schema_of_a_new_store(old, home, tmp_path):
    with old.read(), open_store(tmp_path / "new").write():
        assert schema(home / "traces.db") == schema(tmp_path / "new" / "traces.db")
