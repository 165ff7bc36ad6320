from decimal import Decimal

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.store import stats
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store
from agentguard.views.projection import project
from tests.support.records import DAY, INPUT_RATE, OUTPUT_RATE, Script

ON_EACH_DATABASE = True
MIDNIGHT = 20_000 * DAY  # 2024-10-04


def by_name(rows):
    return {row.name: row for row in rows}


@given(st.lists(st.integers(0, 10**13), min_size=1), st.sampled_from([0.5, 0.95, 0.99]))
def test_percentiles_equal_numpys(latencies, share):
    expected = numpy.quantile(latencies, share) / 1e9
    assert stats.percentile(sorted(latencies), share) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("size", [0, 1, 2, 19, 41, 5000])
def test_sorting_only_the_tail_gives_the_same_high_percentiles(size):
    scattered = [number * 7919 % 1009 for number in range(size)]
    misleading = [number + 10**6 * (number % 20 == 0) for number in range(size)]
    for values in (scattered, misleading, [5] * size):
        for share in (0.95, 0.99):
            expected = stats.percentile(sorted(values), share)
            assert stats.percentile(stats.sorted_tail(values), share) == expected


def test_a_tool_has_three_costs_that_add_up(recorder, stored):
    script = Script(recorder)
    first = script.model(1000, proposed=("search", "search", "fetch"))
    script.tool("search", nanos=5_000)
    script.tool("search", nanos=5_000, outcome="error")
    fetch = script.open("tool", "fetch")
    inner = script.model(400, parent=script.open("custom", "summarise", fetch), assumed=True)
    script.close(fetch)
    second = script.model(3000, proposed=("reply",), carried={"search": 700, "fetch": 2_000})
    script.trip(tool="reply")

    tools = by_name(stats.tools(stored()))

    search, fetch, reply = tools["search"], tools["fetch"], tools["reply"]
    assert (search.calls, search.error_rate) == (2, 0.5)
    assert (search.choosing_nanos, fetch.choosing_nanos) == (first.nanos * 2 / 3, first.nanos / 3)
    assert (search.inside_nanos, fetch.inside_nanos) == (10_000, inner.nanos)
    assert (search.carrying_nanos, fetch.carrying_nanos) == (700, 2_000)
    assert (search.assumed, fetch.assumed) == (False, True)
    # It was proposed and stopped, so it has a cost and no calls.
    assert (reply.calls, reply.p95, reply.cost_per_call) == (0, None, None)
    assert (reply.turn_nanos, reply.choosing_nanos) == (second.nanos, second.nanos - 2_700)
    assert sum(tool.nanos for tool in tools.values()) == script.run.nanos


def test_a_turn_that_does_not_divide_evenly_loses_nothing(recorder, stored):
    script = Script(recorder)
    call = script.model(1001, proposed=tuple("abcdefg"))
    script.end()
    assert call.nanos % 7
    assert sum(tool.nanos for tool in stats.tools(stored())) == call.nanos


def test_a_tool_inside_itself_is_charged_once(recorder, stored):
    script = Script(recorder)
    call = script.model(parent=script.open("tool", "ask", script.open("tool", "ask")))
    assert stats.tools(stored())[0].inside_nanos == call.nanos


def test_sums_do_not_depend_on_when_they_were_written(recorder, stored):
    for name, every in (("at_once", 1000), ("bit_by_bit", 7)):
        script = Script(recorder, name)
        for step in range(1, 301):
            script.step("search", ms=step, carried={"search": step})
            if step % every == 0:
                script.end()
                stored()
                script.reopen()
        script.end()

    once, bits = (stats.tools(stored(), RunFilter(name=name)) for name in ("at_once", "bit_by_bit"))

    assert once == bits
    assert (once[0].calls, once[0].p50) == (300, pytest.approx(0.1505))


def test_agents_pay_for_their_own_calls_and_a_plain_run_is_its_own_agent(recorder, stored):
    script = Script(recorder)
    boss = script.open("agent", "supervisor")
    own = script.model(100, parent=boss, ms=1000)
    worker = script.open("agent", "worker", boss)
    delegated = script.model(900, parent=worker, ms=2000)
    script.close(worker), script.close(boss), script.end()
    plain = Script(recorder, "nightly")
    alone = plain.model(50, ms=4000)
    plain.end("error")

    rows = stats.statistics(stored(), "agent")

    assert [(row.name, row.calls, row.errors, row.p50, row.nanos) for row in rows] == [
        ("worker", 1, 0, 2, delegated.nanos),
        ("supervisor", 1, 0, 3, own.nanos),
        ("nightly", 1, 1, 4, alone.nanos),
    ]


@pytest.fixture
def week(recorder, stored):
    """Four runs of $0.10, each with a revenue of $1."""
    for day, customer, ending in [
        (0, "acme", "ok"),
        (0, "acme", "trip"),
        (3, "globex", "ok"),
        (3, "globex", "failed"),
    ]:
        script = Script(
            recorder, at=MIDNIGHT + day * DAY, labels={"customer": customer}, revenue=10**9
        )
        script.model(40_000, output=0)
        script.run.success = False if ending == "failed" else None
        script.trip() if ending == "trip" else script.end()
    return stored()


def test_all_runs_cost_and_only_successes_earn(week):
    total = stats.totals(week)
    assert (total.runs, total.successes, total.trips) == (4, 2, 1)
    assert (total.cost_per_run, total.cost_per_success) == (Decimal("0.1"), Decimal("0.2"))
    assert (total.revenue, total.margin, total.margin_rate) == (2, Decimal("1.6"), 0.8)
    assert by_name(stats.tasks(week, key="customer"))["acme"].margin == Decimal("0.8")
    assert [task.name for task in stats.tasks(week)] == ["refund"]


def test_every_grouping_adds_up_to_the_runs_that_are_selected(week):
    for where in (RunFilter(), RunFilter.of(since="2024-10-05"), RunFilter.of(outcome="tripped")):
        spent = sum(run.nanos for run in week.runs(where))
        assert spent == sum(period.nanos for period in stats.spend(week, where))
        for by in ("model", "agent", "label", "day"):
            assert sum(row.nanos for row in stats.statistics(week, by, where)) == spent


def test_days_and_labels_are_named(week):
    assert list(by_name(stats.statistics(week, "day"))) == ["2024-10-04", "2024-10-07"]
    assert list(by_name(stats.statistics(week, "label"))) == ["customer=acme", "customer=globex"]
    assert list(by_name(stats.statistics(week, "label", key="customer"))) == ["acme", "globex"]


def test_a_limit_keeps_the_costliest_rows_or_the_latest_days(recorder, stored):
    for day, tokens in enumerate([100, 900, 500]):
        script = Script(recorder, f"n{tokens}", at=MIDNIGHT + day * DAY, labels={"n": str(tokens)})
        script.model(tokens), script.end()
    store = stored()
    assert list(by_name(stats.statistics(store, "label", limit=2))) == ["n=900", "n=500"]
    assert list(by_name(stats.tasks(store, limit=1))) == ["n900"]
    assert list(by_name(stats.statistics(store, "day", limit=1))) == ["2024-10-06"]


def test_spend_has_the_quiet_periods_too(week):
    periods = stats.spend(week, periods=4)
    assert [(p.start.day, p.runs, p.trips) for p in periods] == [
        (4, 2, 1),
        (5, 0, 0),
        (6, 0, 0),
        (7, 2, 0),
    ]
    assert len(stats.spend(week, RunFilter.of(since="1971-01-01"))) <= 62


def test_trips_by_reason_tell_observed_from_enforced(recorder, stored):
    Script(recorder).trip("budget")
    Script(recorder).trip("repeat")
    Script(recorder).trip("repeat", enforced=False)
    rows = stats.trips(stored())
    assert [(row.reason, row.runs, row.observed) for row in rows] == [
        ("repeat", 2, 1),
        ("budget", 1, 0),
    ]


def test_an_empty_home_has_empty_statistics(home):
    store = Store(home)
    assert not any(stats.statistics(store, by) for by in stats.GROUPINGS)
    assert stats.spend(store) == stats.trips(store) == stats.tasks(store) == []
    assert (stats.totals(store).cost, stats.totals(store).cost_per_run) == (0, None)


def test_the_projection_equals_playing_the_loop_on_to_the_limit(recorder, stored):
    script = Script(recorder)
    calls = [script.step("fetch", tokens) for tokens in (9000, 1000, 1500, 2000)]
    script.model(70, name="gpt-4o-mini", parent=script.open("tool", "fetch"))
    run = script.trip(span_ids=tuple(call.id for call in calls))

    projection = project(stored().trace(run.id))

    further = [tokens * INPUT_RATE + 50 * OUTPUT_RATE for tokens in range(2500, 128_001, 500)]
    assert (projection.turns, projection.nanos) == (len(further), run.nanos + sum(further))


@pytest.mark.parametrize(
    ("sizes", "window", "enforced"),
    [
        ([500], 8000, True),
        ([500, 500], 8000, True),
        ([500, 900], None, True),
        ([500, 900], 8000, False),
    ],
)
def test_no_projection_is_made_without_grounds(recorder, stored, sizes, window, enforced):
    script = Script(recorder)
    for tokens in sizes:
        script.step("fetch", tokens, context_window=window)
    run = script.trip(enforced=enforced)
    assert project(stored().trace(run.id)) is None
