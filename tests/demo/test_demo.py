import sys

from click.testing import CliRunner

import agentguard
from agentguard.cli.main import main
from tests.support.server import ModelServer


def test_the_demo_shows_both_frameworks_and_spares_the_users_budgets_and_pager(monkeypatch, home):
    with ModelServer() as webhook:
        monkeypatch.setenv("AGENTGUARD_WEBHOOK", webhook.url)
        monkeypatch.setenv("AGENTGUARD_DAILY_BUDGET", "0.001")
        result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
    assert "The model is scripted" in result.output
    assert result.output.count("fetch_url was called 3 times in a row") == 2
    assert result.output.count("Landed run") == 2
    assert result.output.count("Its answer: I could not find out") == 2
    assert result.output.count("Its answer: Refunds are paid within 14 days.") == 2
    assert "agent create_agent" in result.output
    assert "agent FunctionAgent" in result.output
    stored = agentguard.runs(labels={"demo": "true"}, home=home / "demo")
    assert (len(stored), webhook.requests, agentguard.runs()) == (48, [], [])
    assert home.stat().st_mode & 0o077 == 0 or sys.platform == "win32"
    assert all(run.cost > 0 for run in stored)
    assert {run.trip.reason for run in stored if run.trip} == {"repeat", "cycle"}


def test_the_demo_runs_with_no_framework(monkeypatch):
    for name in ("langchain", "llamaindex"):
        monkeypatch.delitem(sys.modules, f"agentguard.demo.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "langchain.agents", None)
    monkeypatch.setitem(sys.modules, "llama_index.core.agent.workflow", None)
    result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
    assert 'pip install ".[langchain]"' in result.output
    assert result.output.count("fetch_url was called 3 times in a row") == 1
