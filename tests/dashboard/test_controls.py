"""Each control, from its button to the run that obeys it, in Chromium and on both databases."""

import re
from contextlib import suppress
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

import agentguard
from agentguard import Budget, CircuitBreakerException, Guard
from agentguard.control import Controller
from agentguard.settings import load
from tests.dashboard.pages import MARKUP, cells, names, sort_by
from tests.support.dashboard import client_of

ON_EACH_DATABASE = True
ADA = "ada.lovelace@example.com"


def call(run):
    """One cent."""
    with run.model_call("gpt-4o", "Go.", max_tokens=1000) as reply:
        reply.record(input_tokens=4, output_tokens=999)


def attempt(guard, calls=1, **labels):
    """How a new run ends."""
    with suppress(CircuitBreakerException), guard.run("support", labels=labels) as run:
        for _ in range(calls):
            call(run)
    assert guard.flush()
    return run.trip.reason if run.trip else "ok"


def funded(amount, name="monthly"):
    return Guard(budgets=[Budget(amount, per="month", by="customer", name=name)])


def confirm(page, question, button, who="Grace"):
    expect(page.get_by_role("heading")).to_have_text(question)
    page.get_by_label("Your name").fill(who)
    with page.expect_navigation():
        page.get_by_role("button", name=button).click()


def log():
    return [(each.action, each.who) for each in Controller(load()).log()]


def test_a_live_run_is_found_by_its_service_and_stopped(page):
    shop, other = Guard(service="shop"), Guard(service="billing")
    with pytest.raises(CircuitBreakerException) as caught, shop.run("burning") as run:
        call(run)
        with run.tool("search", {}):
            assert shop.flush()
            page.goto("/live?service=billing")
            expect(page.locator("#empty")).to_be_visible()
            page.goto("/live")
            page.get_by_role("link", name="shop").click()
            page.get_by_role("link", name=agentguard.runs()[0].host).click()
            row = cells(page.locator("#live tbody tr"))
            assert (row[0], row[1], row[3], row[6]) == ("burning", "shop", "search", "$0.01")
            assert 0 < float(row[7].removeprefix("$")) <= 0.12
        page.get_by_role("link", name="Stop…").click()
        page.get_by_role("link", name="Cancel").click()
        assert log() == []
        page.get_by_role("link", name="Stop…").click()
        confirm(page, "Stop burning?", "Stop the run")
        expect(page.locator("#live .badge")).to_have_text("stopping")
        call(run)
    assert (caught.value.reason, attempt(other)) == ("stopped", "ok")
    page.get_by_role("link", name="Controls").click()
    what, who, when = cells(page.locator("#log tbody tr"))
    assert (what, who) == (f"stop run {run.id}", "Grace (dashboard, 127.0.0.1)")
    assert re.fullmatch(r"[\d-]{10} [\d:]{8}", when)


def test_a_pause_holds_until_that_one_is_resumed(page):
    guard = Guard()
    page.goto("/controls?label=customer=acme")
    page.get_by_label("For").fill("1h")
    page.get_by_role("button", name="Pause…").click()
    confirm(page, "Pause runs with customer=acme?", "Pause")
    assert [attempt(guard, customer=name) for name in ("acme", "globex")] == ["paused", "ok"]

    page.goto("/controls")
    page.get_by_role("button", name="Pause…").click()
    expect(page.get_by_label("Your name")).to_have_value("Grace")
    confirm(page, "Pause all runs?", "Pause")
    assert attempt(guard, customer="globex") == "paused"
    page.goto("/live")
    page.locator(".paused", has_text="all runs").get_by_role("link", name="Resume…").click()
    confirm(page, "Resume all runs?", "Resume")
    assert [attempt(guard, customer=name) for name in ("acme", "globex")] == ["paused", "ok"]
    expect(names(page, "#in-force")).to_contain_text(["pause runs with customer=acme until"])


def test_a_refused_customer_comes_first_leads_to_their_runs_and_is_given_more(page):
    guard = funded("0.025")
    assert attempt(guard, 2, customer="acme") == "ok"
    with suppress(CircuitBreakerException), guard.run(labels={"customer": ADA}) as run:
        with run.model_call("gpt-4o", "Go.", max_tokens=4000):
            pass
    assert guard.flush()
    ada = f"customer={agentguard.runs(reason='budget')[0].labels['customer']}"
    page.goto("/budgets")
    assert ADA not in page.content()
    expect(names(page, "#budgets").locator("a")).to_have_text([ada, "customer=acme"])
    expect(page.locator("#budgets .badge")).to_have_text(["refused"])
    sort_by(page, "#budgets", "Spent")
    expect(names(page, "#budgets").locator("a")).to_have_text(["customer=acme", ada])
    page.get_by_role("link", name="Exhausted or refused").click()
    expect(names(page, "#budgets")).to_have_count(1)
    page.get_by_role("link", name=ada).click()
    expect(page.locator("#runs tbody tr")).to_contain_text(["tripped: budget"])

    page.get_by_role("link", name="Budgets").click()
    page.get_by_role("link", name="Set…").click()
    page.get_by_label("Amount").fill("lots")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("expected dollars")
    page.get_by_label("Amount").fill("$5")
    page.keyboard.press("Enter")
    confirm(page, f"Set monthly for {ada} to $5.00?", "Set the amount")
    expect(page.locator("#budgets tbody tr")).to_contain_text(["set $5.00"])
    assert [attempt(guard, 3, customer=name) for name in (ADA, "acme")] == ["ok", "budget"]

    page.get_by_role("link", name="Controls").click()
    page.get_by_role("link", name="Unset…").click()
    confirm(page, f"Unset monthly for {ada}?", "Unset")
    assert attempt(guard, customer=ADA) == "budget"
    page.goto("/")
    expect(page.locator("#budgets .badge")).to_have_text(["refused", "refused"])


def test_the_amount_is_the_agents_own_and_a_ledger_in_memory_has_no_balance(
    monkeypatch, location, request
):
    monkeypatch.setenv("AGENTGUARD_DAILY_BUDGET", "50")  # The dashboard's, and out of date.
    page = request.getfixturevalue("page")
    attempt(Guard(daily_budget=50, ledger="memory"))
    page.goto("/budgets")
    expect(page.locator("#no-budgets")).to_be_visible()
    for amount in (50, 7):
        attempt(Guard(daily_budget=amount))
    page.goto("/budgets")
    assert cells(page.locator("#budgets tbody tr"))[3:5] == ["$0.02", "$7.00 / day"]


def test_a_control_without_the_forms_key_changes_nothing(address):
    with client_of(address) as client:
        assert client.get("/controls/pause").status_code == 200
        (session,) = client.cookies.values()
        for form in ({}, {"key": ""}, {"key": session}, {"key": "é"}):
            assert client.post("/controls/pause", data={"who": "x", **form}).status_code == 403
        assert log() == []
        key = re.search('name="key" value="(.+?)"', client.get("/controls/pause").text)[1]
        refused = client.post("/controls/set?budget=%07&amount=1", data={"key": key})
        assert (refused.status_code, log()) == (400, [])
        assert client.post("/controls/pause", data={"key": key}).status_code == 303
    assert log() == [("pause", "somebody (dashboard, 127.0.0.1)")]


def test_markup_in_a_control_stays_text(page, monkeypatch):
    monkeypatch.setattr("agentguard.privacy.labels.is_sensitive", lambda *_: False)
    guard = Guard(service=MARKUP)
    with suppress(CircuitBreakerException), guard.run(MARKUP) as run, run.tool(MARKUP, {}):
        assert guard.flush()
        for path in [
            "/live",
            f"/controls/stop?run={run.id}",
            f"/controls/set?budget={quote(MARKUP)}&by={quote(MARKUP)}",
            f"/controls/pause?of={quote(MARKUP)}",
        ]:
            page.goto(path)
            assert MARKUP in page.locator("main").text_content(), path
            assert page.locator("main :is(img, script, [onerror])").count() == 0, path
        confirm(page, f"Pause runs of {MARKUP}?", "Pause", who=MARKUP[:40])
    expect(page.locator("#log tbody tr")).to_contain_text([f"runs of {MARKUP}"])
    expect(page.locator("#log td").first).to_contain_text(MARKUP[:40])
    assert page.locator("main :is(img, script, [onerror])").count() == 0
