import random
import shutil
import time

import duckdb
import pytest

from agentguard.export.parquet import export_parquet
from agentguard.runtime.errors import UserError
from agentguard.store import filters, stats
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store
from agentguard.store.recorder import Recorder
from tests.support.records import DAY, Script

MIDNIGHT = 20_000 * DAY  # 2024-10-04


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "the lake é"


def ask(lake, query):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        for table in ("runs", "spans"):
            db.execute(f"CREATE VIEW {table} AS FROM '{lake}/{table}/*/*.parquet'")
        return db.execute(query).fetchall()


@pytest.fixture
def busy(recorder, stored):
    rng = random.Random(1)
    for _ in range(120):
        labels = {"customer": rng.choice(["acme", "globex"])}
        script = Script(recorder, at=MIDNIGHT + rng.randrange(4 * DAY), labels=labels)
        for _ in range(rng.randrange(12)):
            script.step(
                rng.choice(["search", "fetch", "sql"]),
                rng.randrange(9000),
                name=rng.choice(["gpt-4o", "o3"]),
                ms=rng.lognormvariate(5, 1),
                outcome=rng.choice(["ok", "ok", "error"]),
                carried={"search": rng.randrange(1000)},
            )
        script.end(rng.choice(["ok", "error"]))
    return stored()


@pytest.mark.parametrize(
    ("where", "condition"),
    [
        (RunFilter(), "true"),
        (RunFilter.of(since="2024-10-05T07:13"), "runs.started_at >= '2024-10-05 07:13:00+00'"),
        (RunFilter.of(labels={"customer": "acme"}), "labels['customer'] = 'acme'"),
    ],
)
def test_percentiles_and_sums_equal_duckdbs(busy, lake, where, condition):
    export_parquet(busy, str(lake))
    spans = "spans AS t JOIN runs USING (run_id) WHERE kind = '{}' AND " + condition
    runs = f"(FROM runs WHERE {condition}) AS t"
    for by, name, source in [
        ("tool", "t.name", spans.format("tool")),
        ("model", "t.name", spans.format("model")),
        ("day", "date::text", runs),
        ("label", "'customer=' || labels['customer']", runs),
    ]:
        theirs = ask(
            lake,
            f"""SELECT {name}, count(*), count_if(t.outcome = 'error'), sum(t.cost_usd),
            sum(t.input_tokens), quantile_cont(t.latency_seconds, [0.5, 0.95, 0.99])
            FROM {source} GROUP BY 1""",
        )
        ours = {row.name: row for row in stats.statistics(busy, by, where)}
        assert len(ours) == len(theirs) > 0
        for key, calls, errors, cost, tokens, percentiles in theirs:
            row = ours[key]
            assert (row.calls, row.errors) == (calls, errors)
            assert [row.p50, row.p95, row.p99] == pytest.approx(percentiles, rel=1e-12)
            if by != "tool":
                assert (float(row.cost), row.input_tokens) == (pytest.approx(cost), tokens)


def test_span_costs_add_up_to_run_costs_and_to_tool_costs(busy, lake):
    export_parquet(busy, str(lake))
    differing = """FROM runs WHERE cost_nanos !=
        (SELECT coalesce(sum(cost_nanos), 0) FROM spans WHERE spans.run_id = runs.run_id)"""
    assert ask(lake, differing) == []
    tools = {tool.name: tool for tool in stats.tools(busy)}
    turns = ask(
        lake, "SELECT proposed[1], sum(cost_nanos) FROM spans WHERE kind = 'model' GROUP BY 1"
    )
    assert dict(turns) == {name: tool.turn_nanos for name, tool in tools.items()}
    carried = ask(lake, "SELECT sum(carried_nanos['search']) FROM spans")
    assert carried == [(tools["search"].carrying_nanos,)]


def test_exporting_again_rewrites_only_the_day_of_a_reopened_run(recorder, stored, lake):
    Script(recorder, at=MIDNIGHT).end()
    script = Script(recorder, at=MIDNIGHT + 2 * DAY - 1)
    script.step("ask"), script.end("interrupted")
    assert export_parquet(stored(), str(lake)).days == 2
    assert export_parquet(stored(), str(lake)).days == 0
    script.reopen(), script.step("ask"), script.end()
    Script(recorder, at=MIDNIGHT + DAY).end()

    again = export_parquet(stored(), str(lake))

    assert (again.days, again.unchanged_days, again.runs, again.spans) == (1, 1, 2, 4)
    totals = "SELECT count(*), sum(cost_nanos), bool_and(outcome = 'ok') FROM {}"
    assert ask(lake, totals.format("runs")) == [(3, script.run.nanos, True)]
    assert ask(lake, totals.format("spans")) == [(4, script.run.nanos, True)]


def test_a_run_whose_process_died_does_not_stay_running(recorder, stored, lake, monkeypatch):
    Script(recorder).open("tool", "slow")
    export_parquet(stored(), str(lake))
    monkeypatch.setattr(filters, "ABANDONED_SECONDS", 0)
    time.sleep(0.02)
    export_parquet(stored(), str(lake))
    assert ask(lake, "SELECT outcome FROM runs UNION SELECT outcome FROM spans") == [("abandoned",)]


def test_hosts_share_a_destination_and_a_backup_overwrites_nothing(tmp_path, lake):
    def record(host):
        recorder = Recorder(tmp_path / host)
        script = Script(recorder, at=MIDNIGHT)
        script.step("search"), script.end(), recorder.flush(10)

    record("a"), record("b")
    shutil.copytree(tmp_path / "a", tmp_path / "backup")
    record("a")
    for host in ("a", "b", "backup"):
        export_parquet(Store(tmp_path / host), lake.as_uri())
    assert ask(lake, "SELECT count(*) FROM runs") == [(3,)]


def test_an_interrupted_export_leaves_whole_files_and_the_next_mends_it(busy, lake):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        export_parquet(busy, str(lake), interrupt)
    assert 0 < ask(lake, "SELECT count(*) FROM runs")[0][0] < 120
    assert not list(lake.rglob(".*"))
    next(lake.glob("runs/*/*")).write_bytes(b"PAR1 cut short")
    next(lake.glob("spans/*/*")).unlink()

    export_parquet(busy, str(lake))

    assert ask(lake, "SELECT count(*) FROM runs") == [(120,)]
    assert ask(lake, "SELECT sum(cost_nanos) FROM spans") == [(stats.totals(busy).nanos,)]


@pytest.mark.parametrize("destination", ["taken", "nosuch://key:hunter2@bucket/x", " "])
def test_a_bad_destination_is_explained_without_its_password(busy, tmp_path, destination):
    (tmp_path / "taken").touch()
    with pytest.raises(UserError, match=r"Cannot export|empty") as error:
        export_parquet(busy, destination)
    assert "hunter2" not in str(error.value)
