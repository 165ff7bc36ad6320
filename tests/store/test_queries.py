import socket
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from agentguard.engine.records import Usage
from agentguard.engine.turns import Action, Turn
from agentguard.runtime.errors import UserError
from agentguard.store.filters import RunFilter
from agentguard.store.queries import RunNotFound, Store
from tests.support.records import DAY, Script

ON_EACH_DATABASE = True
NOON = int(datetime(2026, 3, 10, 12, tzinfo=UTC).timestamp()) * 10**9


def test_a_run_reads_back_as_it_was_recorded(recorder, stored):
    script = Script(recorder, labels={"customer": "acme"}, revenue=10**9)
    agent = script.open("agent", "planner")
    usage = Usage(900, 80, 7, 6, 5, 4, 3, 2, "flex")
    call = script.open("model", "gpt-4o", agent, step=1, provider="openai", context_window=128_000)
    script.close(
        call,
        20,
        usage=usage,
        nanos=9,
        input_nanos=8,
        estimated=True,
        carried={"a": 1},
        proposed=("b",),
    )
    script.tool("b", parent=agent, outcome="error", error_type="KeyError", chosen_by=call.id)
    script.close(agent)
    run = script.trip("max_cost", "b", (call.id,))

    trace = stored().trace(run.id)

    assert trace.run.trip == run.trip
    assert (trace.run.name, trace.run.labels, trace.run.revenue) == ("refund", run.labels, 1)
    assert (trace.run.nanos, trace.run.input_tokens, trace.run.estimated) == (9, 900, True)
    for read, written in zip(trace.spans, run.spans, strict=True):
        for field in set(written.__slots__) - {"ran"}:  # That only decides what is tallied.
            assert (getattr(read, field) or None) == (getattr(written, field) or None), field
    assert trace.spans[1].usage == usage
    assert [(b.span.name, b.depth, b.total_nanos, b.looped) for b in trace.tree()] == [
        ("planner", 0, 9, False),
        ("gpt-4o", 1, 9, True),
        ("b", 1, 0, True),
    ]


@pytest.fixture
def three(recorder, stored):
    for day, name in enumerate(["first", "second", "third"]):
        labels = {"customer": "acme" if day else "globex", "tier": f"t{day}"}
        script = Script(recorder, name, at=NOON + day * DAY, labels=labels)
        script.run.service = "billing" if day == 2 else None
        script.model(4000 * 10**day, output=0, ms=900 - day)  # $0.01, $0.10, $1
        script.trip("cycle") if day == 1 else script.end()
    return stored()


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ({}, "third second first"),
        ({"since": "", "outcome": "", "min_cost": ""}, "third second first"),
        ({"since": "2026-03-11"}, "third second"),
        ({"until": "2026-03-11"}, "second first"),
        ({"since": date(2026, 3, 11), "until": date(2026, 3, 11)}, "second"),
        ({"since": "2026-03-11 12:00", "until": "2026-03-12T12:00Z"}, "second"),
        ({"since": "2026-03-11T13:01+01:00"}, "third"),
        ({"since": "0001-01-01", "until": "9999-01-01"}, "third second first"),
        ({"outcome": "Tripped"}, "second"),
        ({"reason": "cycle"}, "second"),
        ({"name": "first"}, "first"),
        ({"labels": {"customer": "acme"}}, "third second"),
        ({"labels": {"customer": "acme", "tier": "t2"}}, "third"),
        ({"labels": {"customer": "' OR 1 --"}}, ""),
        ({"labels": {"customer": "acme\0?%s\\"}}, ""),
        ({"service": " billing ", "host": socket.gethostname()}, "third"),
        ({"host": "elsewhere"}, ""),
        ({"service": "billing\ud800"}, ""),
        ({"min_cost": "$0.10"}, "third second"),
        ({"min_cost": 0.05, "max_cost": Decimal("0.1")}, "second"),
        ({"max_cost": 0}, ""),
    ],
)
def test_filters_select_runs(three, filters, names):
    where = RunFilter.of(**filters)
    assert [run.name for run in three.runs(where)] == names.split()
    assert three.count(where) == len(three.run_ids(where)) == len(names.split())


@pytest.mark.parametrize("age", ["2h", "120m", "2 hours ago", "7200s", " 2H ", timedelta(hours=2)])
def test_an_age_counts_back_from_now(age):
    assert RunFilter.of(since=age).since_ns == pytest.approx(time.time_ns() - 7200e9, abs=5e9)


@pytest.mark.parametrize(
    "filters",
    [
        {"since": "01/02/2026"},
        {"since": "7"},
        {"since": "5ms"},
        {"since": "999999999w"},
        {"until": 12},
        {"since": "1h", "until": "2h"},
        {"outcome": "failed"},
        {"min_cost": "1,5"},
    ],
)
def test_a_bad_filter_is_named(filters):
    with pytest.raises(UserError, match=next(iter(filters))):
        RunFilter.of(**filters)


def test_pages_and_orders(three):
    assert [run.name for run in three.runs(limit=1, offset=1)] == ["second"]
    assert [run.name for run in three.runs(order="cost", limit=2)] == ["third", "second"]
    assert [run.name for run in three.runs(order="latency", limit=1)] == ["first"]
    assert three.runs(offset=10**30) == []


def test_a_run_is_found_by_a_unique_prefix(recorder, stored):
    for run_id in ("01AAAB", "01AAAC", "01B000"):
        Script(recorder, run_id=run_id).end()
    store = stored()

    assert store.run("01b").id == store.run("last").id == "01B000"
    assert store.run("01AAAC:").id == "01AAAC"
    with pytest.raises(RunNotFound, match="01AAAB, 01AAAC"):
        store.run("01A")
    for unknown in ("02", "%", ""):
        with pytest.raises(RunNotFound, match="No run"):
            store.run(unknown)


def test_a_recording_has_each_turn_once_and_the_cost_of_each_step(recorder, stored):
    script = Script(recorder)
    first, second = script.step("search"), script.model(2000, proposed=("fetch",))
    turn = Turn(0, second.id, 2, [Action("fetch", b"k" * 32)])
    script.run.turns.append(turn)
    stored()
    script.tool("fetch", nanos=7)
    turn.actions[0].result = b"r" * 32
    script.run.turns.append(turn)
    script.end()

    (recording,) = stored().recordings()

    assert [turn.actions[0].tool for turn in recording.turns] == ["search", "fetch"]
    assert recording.turns[0].actions[0].result == recording.turns[1].actions[0].result
    assert recording.step_nanos == {1: first.nanos, 2: second.nanos + 7}


def test_reading_creates_nothing(home):
    store = Store(home)
    assert store.runs(RunFilter.of(labels={"email": "a@example.com"})) == []
    assert (store.is_empty(), store.any_live(), store.losses()) == (True, False, [])
    with pytest.raises(RunNotFound, match="agentguard demo"):
        store.trace("last")
    assert not home.exists()


def test_a_reader_sees_a_store_that_appears_later(location, recorder):
    store = Store(location)
    assert store.is_empty()
    Script(recorder).end()
    recorder.flush(10)
    assert store.count() == 1


def test_a_damaged_store_is_named(home):
    home.mkdir()
    (home / "traces.db").write_bytes(b"not a database" * 100)
    with pytest.raises(UserError, match=r"traces\.db is damaged"):
        Store(home).runs()
