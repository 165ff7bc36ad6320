import html
import re
import signal
import socket
import subprocess
import sys
import time

import httpx
import psutil
import pytest
from click.testing import CliRunner

from agentguard.cli.main import main
from agentguard.payloads.texts import Texts
from tests.support.dashboard import TOKEN, client_of, serving
from tests.support.records import Script
from tests.support.texts import entry
from tests.support.worker import eventually, files_holding

PAGES = ["/", "/live", "/runs", "/stats", "/compare", "/budgets", "/controls"]


def finished(recorder, **options):
    script = Script(recorder, **options)
    script.step("search")
    return script.end()


def test_expired_text_is_erased_while_only_the_dashboard_runs(home, monkeypatch):
    monkeypatch.setenv("AGENTGUARD_PAYLOAD_TTL", "1s")
    words = [sys.executable, "-m", "agentguard", "dashboard", "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            Texts(home).write([entry("R", 0, "input", "fleeting", ttl=1)])
            assert files_holding(home, "fleeting")
            eventually(lambda: not files_holding(home, "fleeting"))
        finally:
            child.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_the_command_serves_on_loopback_until_ctrl_c():
    words = [sys.executable, "-m", "agentguard", "dashboard", "--port", "0"]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/\?token=\S{32}", child.stdout.readline())
            with httpx.Client(trust_env=False, timeout=60, follow_redirects=True) as client:
                assert "No runs yet" in client.get(address[0]).text
            assert "Ctrl+C" in child.stdout.readline()
            listening = psutil.Process(child.pid).net_connections()
            assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30) == ("", "")
            assert child.returncode == 0
        finally:
            child.kill()


def test_a_busy_port_is_named_with_the_way_out():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = CliRunner().invoke(main, ["dashboard", "--port", str(port)])
    assert result.exit_code == 1
    assert f"Port {port} is in use" in result.output
    assert "--port 0" in result.output


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    result = CliRunner().invoke(main, ["dashboard"])
    assert result.exit_code == 1
    assert 'pip install ".[dashboard]"' in result.output


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 303),
        ("127.0.0.1", 303),
        ("shop.example", 400),
        ("localhost.example", 400),
    ],
)
def test_it_answers_only_to_loopback_names(address, host, status):
    sent = {"headers": {"Host": host}, "params": {"token": TOKEN}}
    assert httpx.get(address, trust_env=False, **sent).status_code == status


def test_every_page_is_uncached_and_under_a_strict_policy(get, recorder):
    run = finished(recorder)
    for path in [*PAGES, f"/runs/{run.id}", "/runs/last/spans/0", "/nowhere", "/?since=x"]:
        headers = get(path).headers
        assert headers["Cache-Control"] == "no-store"
        assert headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["Content-Security-Policy"]


def test_a_bad_label_in_a_runs_address_is_not_blamed_on_the_store(get, recorder):
    run = finished(recorder, labels={"plan": "pro"})
    assert get(f"/runs/{run.id}?label=acme").status_code == 400


def test_it_changes_nothing_and_creates_no_store(get, address, home):
    assert [get(path).status_code for path in PAGES] == [200] * len(PAGES)
    with client_of(address) as client:
        refused = client.post("/runs")
    assert refused.status_code == 405
    assert "can only be read" in refused.text
    assert not list(home.glob("*.db"))


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/?since=soon", 400, "since must be an age"),
        ("/?since=1h&until=2d", 400, "is later than until"),
        ("/runs?outcome=fine", 400, "outcome must be one of"),
        ("/runs?min_cost=lots", 400, "expected dollars"),
        ("/runs?label=acme", 400, "KEY=VALUE"),
        ("/runs?label=a=1&label=a=2", 400, "key once"),
        ("/runs?sort=best", 400, "sort must be one of"),
        ("/runs?page=0", 400, "page must be a whole number"),
        ("/runs?page=²", 400, "page must be a whole number"),
        (f"/runs?asof={'9' * 5000}", 400, "asof must be a whole number"),
        ("/runs?page=99", 200, "refund"),
        ("/runs?name=%00%ff", 200, "No runs match"),
        ("/runs?name=&outcome=+OK+&label=&min_cost=$0&utm_source=mail", 200, "$0.003"),
        ("/?since=0001-01-02&until=9998-01-01", 200, "$0.003"),
        ("/?since=1971-01-01", 200, "$0.003"),
        ("/stats?by=colour", 400, "by must be one of"),
        ("/stats?by=tool:x", 400, "does not go with"),
        ("/stats?by=label", 200, "no labels"),
        ("/stats?by=task:plan", 200, "None of these runs has the label"),
        ("/stats?outcome=error", 200, "No runs match"),
        ("/runs/ZZZ", 404, "has the id"),
        ("/runs/last/spans/7", 404, "has no span"),
        ("/runs/last/spans/one", 404, "has no span"),
        ("/runs/last?page=-1", 400, "page must be a whole number"),
        ("/stats?sort=colour", 400, "sort must be one of"),
        ("/budgets?show=some", 400, "show must be"),
        ("/compare?before=1.4&after=1.5", 200, "KEY=VALUE"),
        ("/controls/launch", 400, "A control is one of"),
        ("/controls/stop?run=last", 400, "whole id"),
        ("/controls/pause?for=ages", 400, "length of a pause"),
        ("/controls/pause?with=acme", 400, "KEY=VALUE"),
        ("/controls/set?budget=daily&amount=-1", 400, "amount"),
        ("/controls/resume?target=x", 409, "no longer in force"),
        ("/nowhere", 404, "no such page"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_any_address_gets_a_page_that_says_what_is_wrong(get, recorder, path, status, words):
    finished(recorder)
    response = get(path)
    assert response.status_code == status
    assert words in response.text


def test_a_prefix_or_last_leads_to_the_runs_own_address(get, recorder):
    run = finished(recorder)
    assert get("/runs/last?page=2").url.raw_path.decode() == f"/runs/{run.id}?page=2"
    assert get(f"/runs/{run.id[:9].lower()}/spans/1").url.path == f"/runs/{run.id}/spans/1"


def test_totals_cover_every_run_however_many_names_there_are(get, recorder):
    for number in range(120):
        finished(recorder, name=f"task-{number}")
    assert all(figure in get("/").text for figure in (">$0.36<", ">120<"))


def test_a_damaged_store_is_named(get, home):
    home.mkdir(exist_ok=True)
    (home / "traces.db").write_text("not a database " * 100)
    response = get("/")
    assert response.status_code == 503
    assert "traces.db" in response.text


def test_damaged_text_and_a_damaged_ledger_leave_the_rest_readable(get, recorder, home):
    finished(recorder)
    get("/")
    for name in ("texts.db", "ledger.db"):
        (home / name).write_text("not a database " * 100)
    run, overview = get("/runs/last").text, get("/").text
    assert all(words in run for words in ("The text cannot be read", "search"))
    assert all(words in overview for words in ("ledger.db", "search"))


def test_expired_and_erased_text_is_not_shown(get, recorder, home, monkeypatch):
    expired, erased = finished(recorder), finished(recorder)
    Texts(home).write([entry(run.id, 1, "output", "the teapot") for run in (expired, erased)])
    assert "the teapot" in get(f"/runs/{expired.id}").text
    Texts(home).erase([erased.id])
    later = time.time_ns() + 7200 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    for run, notice in [(expired, "has expired"), (erased, "erased on request")]:
        for path in (f"/runs/{run.id}", f"/runs/{run.id}/spans/1"):
            assert notice in get(path).text
            assert "teapot" not in get(path).text


def test_a_page_is_built_again_only_when_something_was_stored(get, recorder, monkeypatch):
    monkeypatch.setattr("agentguard.dashboard.sources._STALE_SECONDS", 10**12)
    finished(recorder)
    stamp = html.unescape(re.search('data-stamp="(.+?)"', get("/").text)[1])
    assert get("/", headers={"If-None-Match": stamp}).status_code == 304
    finished(recorder)
    assert get("/", headers={"If-None-Match": stamp}).status_code == 200


def test_a_ledger_in_memory_shows_no_balance():
    with serving(ledger="memory") as address, client_of(address) as client:
        assert "only the agent&#39;s own process can see" in client.get("/budgets").text


def test_a_page_that_shows_part_of_a_run_says_that_only_this_part_has_no_text(get, recorder):
    script = Script(recorder)
    for _ in range(101):
        script.step("search")
    long, short = script.end(), finished(recorder)
    assert "No text is stored for these spans." in get(f"/runs/{long.id}").text
    assert "No text is stored for this span." in get(f"/runs/{long.id}/spans/0").text
    assert "these spans" not in get(f"/runs/{short.id}").text
