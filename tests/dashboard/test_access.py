"""A visitor without the token gets nothing."""

import httpx
import pytest
from click.testing import CliRunner

from agentguard.cli.main import main
from tests.support.dashboard import TOKEN, client_of, serving
from tests.support.records import Script


@pytest.fixture
def stranger(address):
    with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
        yield client


def test_without_the_token_every_address_gets_the_same_refusal(stranger, recorder, home):
    run = Script(recorder, "refund").end()
    assert recorder.flush(60)
    paths = ["/", "/runs", "/runs/last", f"/runs/{run.id}/spans/0", "/stats", "/budgets"]
    paths += ["/live", "/compare", "/controls/stop", "/static/page.js", "/plotly-1.js", "/nowhere"]
    answers = [stranger.request(method, path) for path in paths for method in ("GET", "POST")]
    assert {answer.status_code for answer in answers} == {401}
    (text,) = {answer.text for answer in answers}
    assert not any(secret in text for secret in ("refund", run.id, str(home)))


@pytest.mark.parametrize("token", ["", "wrong", TOKEN[:-1], TOKEN + "x", "\x00\xff"])
def test_a_wrong_token_signs_nobody_in(stranger, token):
    assert stranger.get("/", params={"token": token}).status_code == 401
    assert not stranger.cookies


def test_the_token_is_traded_for_a_cookie_and_leaves_the_address(stranger):
    answer = stranger.get("/runs", params={"since": "1h", "token": TOKEN})
    assert answer.headers["Location"] == "/runs?since=1h"
    assert all(word in answer.headers["Set-Cookie"] for word in ("HttpOnly", "SameSite=lax"))
    assert stranger.get("/runs").status_code == 200
    assert stranger.get("/?token=stale", follow_redirects=True).status_code == 200


def test_signing_in_leads_to_no_other_site(stranger, address):
    answer = stranger.get(f"{address}//shop.example/", params={"token": TOKEN})
    assert answer.headers["Location"] == "/shop.example/"


def test_a_cookie_does_not_open_a_dashboard_with_another_token(address):
    with client_of(address) as client, serving(dashboard_token=None) as other:
        (session,) = client.cookies.values()
        client.cookies.set(f"agentguard-{httpx.URL(other).port}", session)
        assert client.get(other).status_code == 401


def test_host_requires_a_fixed_token():
    result = CliRunner().invoke(main, ["dashboard", "--host", "127.0.0.1", "--port", "0"])
    assert result.exit_code == 1
    assert "AGENTGUARD_DASHBOARD_TOKEN" in result.output


def test_a_host_that_is_no_address_is_named(monkeypatch):
    monkeypatch.setenv("AGENTGUARD_DASHBOARD_TOKEN", TOKEN)
    result = CliRunner().invoke(main, ["dashboard", "--host", "127..1", "--port", "0"])
    assert "--host takes an address of this machine" in result.output


def test_a_team_reaches_it_by_any_name_and_still_needs_the_token():
    named = {"Host": "agents.example"}
    with serving(host="127.0.0.1") as address, client_of(address, headers=named) as client:
        assert client.get("/").status_code == 200
        client.cookies.clear()
        assert client.get("/").status_code == 401
