"""The answers that somebody on call looks for, in Chromium."""

import os
import subprocess
import time
from urllib.parse import parse_qsl, urlsplit

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from playwright.sync_api import expect

from agentguard import CircuitBreakerException, Guard
from agentguard.store.demo import demo_home
from agentguard.store.recorder import Recorder
from agentguard_langchain import AgentGuardHandler
from tests.dashboard.pages import cells, healthy, names, runaway, sort_by
from tests.support.dashboard import client_of, serving
from tests.support.records import Script


def test_the_slowest_tool_shows_however_cheap_it_is_and_tables_sort(page, recorder):
    script = Script(recorder)
    for rank in range(15):
        script.step(f"tool{rank:02}", 9000 - 500 * rank, ms=8000 if rank == 14 else 100 + rank)
    script.end()
    recorder.flush(60)
    page.goto("/")
    expect(names(page, "#tools")).to_have_text([f"tool{n:02}" for n in (*range(10), 14)])
    expect(page.locator("#tools tbody tr").last).to_contain_text("8.00s")
    sort_by(page, "#tools", "P95")
    expect(names(page, "#tools")).to_have_text([f"tool{n:02}" for n in range(14, 4, -1)])
    sort_by(page, "#tools", "P95")
    expect(page.locator("#tools [aria-sort=ascending]")).to_have_text("P95")
    expect(names(page, "#tools").first).to_have_text("tool00")


def test_every_heading_of_every_table_sorts_both_ways(get, page, recorder):
    for size, name in enumerate(["b", "a"], 1):
        script = Script(recorder, name, labels={"v": name}, revenue=10**9 * size)
        for _ in range(size):
            script.step(name, 1000 * size, ms=100 * size, outcome=("ok", "error")[size - 1])
        script.end() if size == 1 else script.trip()
    recorder.flush(60)
    for path, tables in [
        ("/", ["#tools", "#tasks"]),
        ("/runs", ["#runs"]),
        ("/stats", ["#stat", "#part"]),
        ("/stats?by=task:v", ["#stat"]),
        ("/stats?by=day", ["#stat"]),
        ("/compare?before=v=a&after=v=b", ["#changed-tools"]),
    ]:
        page.goto(path)
        for table in tables:
            headings = page.locator(f"{table} thead th")
            links = headings.evaluate_all("all => all.map(each => each.querySelector('a').href)")
            assert all('aria-sort="' in get(link).text for link in links)
    for title, first in [("Run", "a"), ("Run", "b"), ("Steps", "a"), ("Steps", "b")]:
        if not page.url.partition("?")[0].endswith("/runs"):
            page.goto("/runs")
        sort_by(page, "#runs", title)
        expect(names(page, "#runs").first.locator("a")).to_have_text(first)


def test_sorting_finds_a_row_that_the_usual_order_cuts_off(page, recorder, monkeypatch):
    monkeypatch.setattr("agentguard.dashboard.tables._MOST_ROWS", 2)
    for tokens, ms in [(9000, 10), (5000, 20), (4000, 30), (100, 5000)]:
        script = Script(recorder, labels={"customer": f"c{ms}"})
        script.model(tokens, ms=ms)
        script.end()
    recorder.flush(60)
    page.goto("/stats?by=label:customer")
    expect(names(page, "#stat")).to_have_text(["c10", "c20"])
    sort_by(page, "#stat", "P95")
    expect(names(page, "#stat")).to_have_text(["c5000", "c30"])


def test_runs_that_are_live_or_wait_for_a_person_have_not_failed(page, recorder):
    for ending in ("ok", "error", "interrupted", None):
        script = Script(recorder, "triage")
        script.step("search")
        if ending:
            script.end(ending)
    recorder.flush(60)
    page.goto("/stats?by=task")
    row = cells(page.locator("#stat-triage"))
    assert row[:7] == ["triage", "4", "50.0%", "0", "$0.012", "$0.003", "$0.006"]
    page.goto("/")
    expect(page.locator("#totals")).to_contain_text("50.0% succeeded, 2 unfinished")


def test_a_tools_calls_are_those_that_ran_once_each(page, recorder):
    guard = Guard(payloads=False)
    with pytest.raises(CircuitBreakerException), guard.run() as run:
        for _ in range(3):
            with run.tool("fetch", {"url": "/old"}) as call:
                call.record("Moved.")

    @tool
    def refund() -> str:
        """Asks a person first."""
        return interrupt("Sure?")

    builder = StateGraph(MessagesState).add_node("ask", lambda _: refund.invoke({}) and None)
    graph = builder.add_edge(START, "ask").compile(checkpointer=InMemorySaver())
    config = {"callbacks": [AgentGuardHandler(guard)], "configurable": {"thread_id": "t"}}
    graph.invoke({"messages": []}, config)
    graph.invoke(Command(resume="yes"), config)

    landed = Script(recorder)
    landed.tool("search"), landed.tool("search", ms=0, outcome="refused")
    landed.trip()
    landed.end("landed")
    recorder.flush(60)
    page.goto("/stats")
    calls = [cells(page.locator(f"#stat-{name}"))[1] for name in ("fetch", "refund", "search")]
    assert calls == ["2", "1", "1"]
    page.goto(f"/runs/{landed.run.id}")
    expect(page.locator("main .badge")).to_have_text(["landed: repeat", "refused"])


@pytest.mark.parametrize("width", [360, 900])
def test_badges_fit_the_reason_and_leave_names_whole(page, recorder, width):
    script = Script(recorder)
    agent = script.open("agent", "support")
    failed = [script.step("charge_saved_card", parent=agent, outcome="error") for _ in range(3)]
    run = script.trip("error_streak", span_ids=tuple(call.id for call in failed))
    recorder.flush(60)
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(f"/runs/{run.id}")
    assert "repeated" not in page.locator("main").inner_text().lower()
    expect(page.locator("#span-2 .badge")).to_have_text(["error streak", "TimeoutError"])
    cut = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
    assert page.locator(".title bdi:not(.gist)").evaluate_all(cut) == 0


def test_every_link_and_form_keeps_the_filters(page, recorder):
    run = runaway(recorder, labels={"plan": "pro"}, at=time.time_ns())
    recorder.flush(60)
    kept = {("label", "plan=pro"), ("max_cost", "5")}
    query = "label=plan=pro&max_cost=5"
    paths = ["/", "/runs", "/stats", "/live", "/compare", "/budgets", "/controls", "/nowhere"]
    for path in [*paths, f"/runs/{run.id}", f"/runs/{run.id}/spans/1"]:
        page.goto(f"{path}?{query}")
        links = page.locator("a:not([title^=Remove], #filters a)")
        for link in links.evaluate_all("all => all.map(each => each.href)"):
            assert kept <= set(parse_qsl(urlsplit(link).query)), (path, link)
    page.goto(f"/stats?by=model&{query}")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Since").fill("1h")
    page.keyboard.press("Enter")
    page.wait_for_url("**since=1h**")
    assert set(parse_qsl(urlsplit(page.url).query)) == {*kept, ("by", "model"), ("since", "1h")}


def test_an_empty_store_gives_a_command_that_works_as_shown(page, home, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    page.goto("/")
    command = page.locator("#empty pre").first.inner_text()
    assert command.endswith("agentguard demo")
    typed = command.replace("agentguard demo", "agentguard runs")
    done = subprocess.run(
        typed, shell=True, env={"PATH": os.defpath}, capture_output=True, text=True
    )
    assert f"No runs are stored in {home}" in done.stdout


def test_two_versions_are_compared(page, recorder):
    for number in range(12):
        healthy(recorder, labels={"version": "1.4"})
        script = Script(recorder, labels={"version": "1.5"})
        script.step("search", 2200, ms=50)
        script.end("ok" if number else "error")
    recorder.flush(60)
    page.goto("/compare")
    page.get_by_label("Before").fill("version=1.4")
    page.get_by_label("After").fill("version=15")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Stored values of version: 1.4, 1.5")
    page.get_by_label("After").fill("version=1.5")
    page.keyboard.press("Enter")
    rows = page.locator("#comparison tbody tr")
    expect(rows).to_have_count(7)
    assert [cells(rows.nth(number)) for number in range(3)] == [
        ["Runs", "12", "12", "", ""],
        ["Success rate", "100.0%", "91.7%", "-8.3 points", "within the noise"],
        ["Cost per run", "$0.003", "$0.006", "+100.0%", "worse"],
    ]
    page.get_by_role("link", name="version=1.5").click()
    expect(page.locator("#runs tbody tr")).to_have_count(12)


def test_the_demos_runs_are_marked_and_give_way_to_the_first_real_one(page, recorder, home):
    scripted = Recorder(demo_home(home))
    healthy(scripted, "scripted")
    scripted.flush(60)
    page.goto("/runs")
    expect(page.locator("#demo")).to_contain_text("the demo's scripted runs")
    expect(names(page, "#runs")).to_contain_text(["scripted"])
    healthy(recorder, "genuine")
    expect(names(page, "#runs")).to_contain_text(["genuine"])
    expect(page.locator("#demo")).to_have_count(0)
    with serving(demo=True) as address, client_of(address) as client:
        assert "genuine" not in (text := client.get("/runs").text)
        assert 'id="demo"' in text
