"""The pages as a reader meets them."""

import time
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

import agentguard
from agentguard.engine.messages import Message, PromptChange, ToolCall
from agentguard.payloads.texts import Texts
from tests.dashboard.pages import MARKUP, cells, healthy, plotted, runaway, spend
from tests.support.dashboard import TOKEN
from tests.support.records import DAY, Script
from tests.support.texts import entry


def top(locator):
    return locator.bounding_box()["y"]


def test_the_overview_leads_with_spend_trips_budgets_and_tools(page, recorder):
    runaway(recorder)
    healthy(recorder, at=time.time_ns() - 3 * DAY, revenue=10**9)
    spend("0.05", 16_000, budget="support", customer="acme")
    page.goto("/")
    values = page.locator("#totals .value")
    expect(values).to_have_text(["$0.0612", "3", "1", "$0.0306", "$0.9388"])
    bars, tripped = plotted(page, "spend-chart")
    assert (sum(bars), bars[0], len(tripped)) == (pytest.approx(0.06125), 0.003, 1)
    expect(page.locator("#budgets li")).to_contain_text("customer=acme $0.04 of $0.05 / month")
    row = page.locator("#tools tbody tr").first
    assert cells(row) == ["fetch_url", "3", "0.0%", "400ms", "", "$0.0055", "$0.0165", ""]

    page.get_by_role("link", name="24h").click()
    expect(values.nth(1)).to_have_text("2")
    page.locator("#trips").get_by_role("link", name="repeat").click()
    expect(page.locator("#runs tbody tr")).to_contain_text(["tripped: repeat"])
    expect(page.get_by_label("Since")).to_have_value("24h")


def test_runs_are_filtered_sorted_and_paged_without_shifting(page, recorder):
    for number in range(60):
        healthy(recorder, f"task-{number}", labels={"plan": "pro" if number % 2 else "free"})
    run = runaway(recorder, at=time.time_ns() - DAY)
    recorder.flush(60)
    rows = page.locator("#runs tbody tr")
    page.goto("/runs")
    expect(rows).to_have_count(50)
    healthy(recorder, "late", at=time.time_ns())
    recorder.flush(60)
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".paging")).to_contain_text("51–61 of 61 runs")
    expect(rows.first).to_contain_text("task-9")

    page.get_by_role("link", name="plan=pro").first.click()
    expect(rows).to_have_count(30)
    page.get_by_label("Costs at least").fill("a lot")
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_role("alert")).to_contain_text("expected dollars")
    expect(page.get_by_label("Label", exact=True)).to_have_value("plan=pro")

    page.get_by_role("link", name="Clear").click()
    page.get_by_label("Sort").select_option("cost")
    page.get_by_role("button", name="Apply").click()
    expect(rows.first).to_contain_text("refund")
    page.get_by_label("Name or id").fill(run.id)
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)


def test_a_run_shows_its_curve_its_repeats_and_its_text(page, recorder, home):
    run = runaway(recorder)
    first = PromptChange(None, 0, [Message("user", "I am <PERSON_1>.")], None)
    second = PromptChange(0, 1, [Message("tool", "1 result")], None)
    said = [(0, "input", first), (2, "input", second), (3, "input", {"url": "/old"})]
    Texts(home).write([entry(run.id, *each) for each in said])
    recorder.flush(60)
    page.goto(f"/runs/{run.id[:20].lower()}")
    expect(page.locator("#trip")).to_contain_text(run.trip.message)
    assert plotted(page, "cost-chart")[0] == [0, 0.00175, 0.00475, 0.01025, 0.01825]
    assert plotted(page, "projection-chart")[0][-1] > 10
    expect(page.locator("#projection")).to_contain_text("Projection: unstopped")
    looped = page.locator(".span.looped").evaluate_all("all => all.map(each => each.id)")
    assert looped == [f"span-{number}" for number in range(2, 8)]
    expect(page.locator("#span-3 summary")).to_contain_text('{"url": "/old"}')
    model, tool = (page.locator(f"#span-{number} rect").bounding_box() for number in (2, 3))
    assert tool["x"] == pytest.approx(model["x"] + model["width"], abs=1)
    assert tool["width"] / model["width"] == pytest.approx(400 / 500, abs=0.02)

    expect(page.get_by_text("I am <PERSON_1>.")).to_be_hidden()
    page.get_by_role("button", name="Expand all").click()
    expect(page.get_by_text("I am <PERSON_1>.")).to_be_visible()
    page.get_by_role("link", name="Open span 2 with its whole prompt").click()
    expect(page.locator("pre")).to_have_text(["I am <PERSON_1>.", "1 result"])


def test_a_huge_run_and_a_huge_text_come_in_pages(page, recorder, home):
    script = Script(recorder)
    calls = [script.step("search", 1000 + number).id for number in range(2500)]
    run = script.trip(tool="search", span_ids=tuple(calls[-3:]))
    text = "".join(f"\nLine {number:06}" for number in range(160_000))
    Texts(home).write([entry(run.id, 4999, "output", text)])
    recorder.flush(60)
    page.goto(f"/runs/{run.id}")
    expect(page.locator(".span")).to_have_count(200)
    page.get_by_role("link", name="Go to the repeated calls").click()
    expect(page.locator("#span-4994 .inside")).to_be_in_viewport()
    assert len(page.content()) < 400_000
    page.locator("#span-4999 summary").click()
    expect(page.locator("#span-4999")).to_contain_text("1,919,200 more characters")
    page.get_by_role("link", name="Open span 4999").click()
    assert page.locator("pre").text_content() == text[:100_000]
    page.get_by_role("link", name="Last").click()
    expect(page.locator(".paging")).to_contain_text("Page 20 of 20")
    assert page.locator("pre").text_content() == text[1_900_000:]


def test_markup_in_every_name_label_and_text_stays_text(page, recorder, home, monkeypatch):
    # The store would turn so odd a name into a pseudonym, and leave nothing to escape.
    monkeypatch.setattr("agentguard.privacy.labels.is_sensitive", lambda *_: False)
    script = Script(recorder, MARKUP, labels={"note": MARKUP, "<i>key</i>": "x"})
    agent = script.open("agent", MARKUP)
    call = script.model(name=MARKUP, parent=agent, proposed=(MARKUP,), provider=MARKUP)
    script.tool(MARKUP, parent=agent, chosen_by=call.id, outcome="error", error_type=MARKUP)
    script.close(script.open("custom", MARKUP, agent))
    script.model(2000, name=MARKUP, parent=agent)
    script.close(agent)
    run = script.trip(tool=MARKUP, span_ids=(call.id,))
    said = [
        (1, "input", PromptChange(None, 0, [Message("user", MARKUP)], None)),
        (1, "output", Message("assistant", MARKUP, [ToolCall("c", MARKUP, {MARKUP: MARKUP})])),
        *((2, part, MARKUP) for part in ("input", "output", "error")),
    ]
    Texts(home).write([entry(run.id, *each) for each in said])
    spend("1", 100, budget=MARKUP, customer=MARKUP)
    groupings = ("tool", "model", "agent", "span", "label:note", "task", f"label:{quote(MARKUP)}")
    for path in [
        "/",
        f"/?name={quote(MARKUP)}",
        f"/runs?label=note={quote(MARKUP)}",
        "/budgets",
        f"/compare?before=note={quote(MARKUP)}&after={quote('<i>key</i>=x')}",
        *(f"/stats?by={by}" for by in groupings),
        *(f"/runs/{run.id}{rest}" for rest in ("", "/spans/1", "/spans/2")),
    ]:
        page.goto(path)
        assert MARKUP in page.locator("main").text_content(), path
        assert page.locator("main :is(img, script, i, [onerror])").count() == 0, path
    page.goto(f"/runs?since={quote(MARKUP)}")
    expect(page.get_by_label("Since")).to_have_value(MARKUP)
    assert page.locator("main img").count() == 0

    page.goto("/stats?by=task")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("#runs tbody tr")).to_have_count(1)


def test_estimated_and_assumed_costs_are_marked_on_every_page(page, recorder):
    script = Script(recorder)
    script.step("search", estimated=True, assumed=True)
    script.end()
    recorder.flush(60)
    for path in ("/", "/runs", "/stats", "/runs/last", "/runs/last/spans/0"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("~?$0.003")
        expect(page.locator(".legend")).to_contain_text(["~ estimated", "? assumed"])


def test_a_live_run_grows_while_the_reader_keeps_their_place(page, recorder, home):
    script = Script(recorder)
    early = script.open("agent", "early")
    for _ in range(30):
        script.step("search")
    Texts(home).write([entry(script.run.id, 40, "output", "being read")])
    recorder.flush(60)
    page.goto("/runs/last")
    expect(page.get_by_role("status")).to_have_text("Live")
    reading = page.locator("#span-40")
    reading.locator("summary").click()
    reading.locator("pre").select_text()
    before = top(reading)
    script.step("inserted above", parent=early)
    script.close(early)
    healthy(recorder, "now the last run", at=time.time_ns())
    script.trip()
    expect(page.locator("#trip")).to_be_attached()
    expect(page.locator(".span")).to_have_count(63)
    assert top(reading) == pytest.approx(before, abs=1)
    assert page.evaluate("getSelection().toString()") == "being read"
    expect(page.get_by_role("status")).to_be_hidden()
    assert len(plotted(page, "cost-chart")[0]) == 32


def test_an_empty_list_fills_in_and_a_half_typed_filter_survives(page, recorder):
    page.goto("/runs")
    expect(page.locator("#empty")).to_contain_text("agentguard demo")
    healthy(recorder)
    page.get_by_label("Label", exact=True).fill("custo")
    runaway(recorder)
    expect(page.locator("#runs tbody tr")).to_have_count(2)
    expect(page.get_by_label("Label", exact=True)).to_be_focused()
    expect(page.get_by_label("Label", exact=True)).to_have_value("custo")

    page.context.set_offline(True)
    expect(page.get_by_role("status")).to_have_text("Disconnected")
    page.context.set_offline(False)
    expect(page.get_by_role("status")).to_be_hidden()


def test_the_theme_follows_the_system_until_it_is_switched(page):
    header = page.locator(".top")
    page.emulate_media(color_scheme="dark")
    page.goto("/")
    expect(header).to_have_css("background-color", "rgb(23, 26, 33)")
    page.get_by_role("button", name="Switch between light and dark").click()
    page.goto("/runs")
    expect(header).to_have_css("background-color", "rgb(255, 255, 255)")


def test_no_page_is_wider_than_a_phone(page, recorder):
    long = "a_name_with_no_spaces_" * 5
    runaway(recorder, long, long, labels={"thread": long}, revenue=10**9)
    Script(recorder, long, labels={"thread": long})
    spend("1", 100, budget=long[:60], customer=long)
    page.set_viewport_size({"width": 360, "height": 700})
    run = f"/runs/{agentguard.runs(outcome='tripped')[0].id}"
    paths = ["/", "/runs", "/stats?by=task", "/budgets", run, f"{run}/spans/3", "/runs/ZZ"]
    agentguard.pause({"thread": long})
    paths += ["/live", "/controls", f"/controls/pause?of={long}", f"/controls/set?budget={long}"]
    for path in [*paths, f"/compare?before=thread={long}&after=thread={long}"]:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_a_visitor_signs_in_and_arrives_where_they_were_going(page, recorder):
    runaway(recorder)
    recorder.flush(60)
    page.context.clear_cookies()
    page.goto("/runs?outcome=tripped")
    assert "refund" not in page.content()
    page.get_by_label("Token").fill("a guess")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("That token is wrong")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#runs")).to_contain_text("refund")
    assert page.url.endswith("/runs?outcome=tripped")
