import re
from dataclasses import fields
from decimal import Decimal
from pathlib import Path

import pytest

from agentguard import Budget, Guard, SettingsError, ToolRule
from agentguard.settings import Options, Settings, load
from agentguard_langchain import AgentGuardHandler

TOML = """\
max_cost = "$0.50"   # For each run.
max_steps = "none"
home = "traces"

[tools.job_status]
polls = true

[[budgets]]
amount = 50
per = "day"
by = "customer"
"""


def test_an_argument_beats_the_environment_which_beats_the_file(monkeypatch):
    Path("agentguard.toml").write_text("max_steps = 1\nmax_repeats = 4\nmax_cycles = 4\n")
    monkeypatch.setenv("AGENTGUARD_MAX_STEPS", "2")
    monkeypatch.setenv("AGENTGUARD_MAX_REPEATS", "5")
    settings = load(max_steps=3)
    assert (settings.max_steps, settings.max_repeats, settings.max_cycles) == (3, 5, 4)
    shown = {name: Path(source).name for name, _, source in settings.shown()}
    assert [shown[name] for name in ("max_steps", "max_repeats", "max_cycles", "max_cost")] == [
        "an argument",
        "AGENTGUARD_MAX_REPEATS",
        "agentguard.toml",
        "default",
    ]


@pytest.mark.parametrize(
    "saved", [TOML.encode(), TOML.encode("utf-8-sig"), TOML.replace("\n", "\r\n").encode()]
)
def test_a_file_elsewhere_as_editors_save_it(monkeypatch, tmp_path, saved):
    (path := tmp_path / "conf" / "limits.toml").parent.mkdir()
    path.write_bytes(saved)
    monkeypatch.setenv("AGENTGUARD_CONFIG", str(path))
    monkeypatch.delenv("AGENTGUARD_HOME")
    settings = load()
    assert (settings.max_cost, settings.max_steps) == (Decimal("0.50"), None)
    assert settings.home == path.parent / "traces"
    assert settings.tools == {"job_status": ToolRule(polls=True)}
    assert settings.budgets == (Budget(50, per="day", by="customer"),)


@pytest.mark.parametrize(
    ("name", "given", "read"),
    [
        ("max_cost", 0.5, Decimal("0.5")),
        ("max_cost", " $0.50 ", Decimal("0.5")),
        ("max_cost", "$1,000", 1000),
        ("max_cost", "None", None),
        ("max_steps", "20", 20),
        ("max_steps", 20.0, 20),
        ("max_seconds", "1.5m", 90),
        ("max_seconds", 30, 30),
        ("mode", "Observe", "observe"),
        ("strict_cost", "YES", True),
        ("payload_ttl", "12 hours", 43_200),
        ("scrub_allow", "Siri, Alexa,", ("Alexa", "Siri")),
        ("scrub_allow", '["Siri", "Acme, Inc."]', ("Acme, Inc.", "Siri")),
        ("tools", '{"t": {"fee": 0.01}}', {"t": ToolRule(fee=0.01)}),
    ],
)
def test_spellings(name, given, read):
    assert getattr(load(**{name: given}), name) == read


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("max_cost", "0,50"),
        ("max_cost", -1),
        ("max_cost", float("nan")),
        ("max_cost", float("inf")),
        ("max_cost", True),
        ("max_steps", 0),
        ("max_steps", 1.5),
        ("max_steps", True),
        ("max_repeats", 1),
        ("max_seconds", "soon"),
        ("mode", "warn"),
        ("payloads", "maybe"),
        ("payload_ttl", "30d"),
        ("payload_ttl", 3),
        ("payload_ttl", "0.5"),
        ("scrub_allow", '["Alexa"'),
        ("payload_ttl", None),
        ("tools", {"t": {"pols": True}}),
        ("tools", ["t"]),
        ("budgets", 50),
        ("prices", {"m": {"input": 1}}),
        ("ledger", "mysql://db"),
        ("webhook", "hooks.example.com"),
        ("on_trip", "page"),
        ("home", None),
    ],
)
def test_a_bad_value_names_its_setting(name, given):
    with pytest.raises(SettingsError, match=f"{name} in an argument"):
        AgentGuardHandler(**{name: given})


def test_a_bad_value_is_reported_even_where_an_argument_overrides_it(monkeypatch):
    monkeypatch.setenv("AGENTGUARD_MAX_COST", "lots")
    with pytest.raises(SettingsError, match="max_cost in AGENTGUARD_MAX_COST"):
        Guard(max_cost=1)


@pytest.mark.parametrize(
    "variable",
    [
        "AGENTGUARD_MAXCOST",
        "AGENTGUARD_MAX_CSOT",
        "AGENTGUARD_COST_LIMIT",
        "AGENTGUARD_MAX_SPEND",
        "AGENTGUARD_DAILY_BUGDET",
        "AGENTGUARD_WEBHOOK_URL",
        "AGENT_GUARD_MAX_COST",
    ],
)
def test_a_misspelt_variable_fails(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    with pytest.raises(SettingsError, match=f"{variable}. Did you mean AGENTGUARD_"):
        Guard()


def test_unrelated_and_empty_variables_are_ignored(monkeypatch):
    for name in ("SERVICE_HOST", "PORT", "PORT_80_TCP_ADDR", "LEDGER_PORT", "VERSION", "API_KEY"):
        monkeypatch.setenv(f"AGENTGUARD_{name}", "tcp://10.0.0.1:80")
    monkeypatch.setenv("AGENTGUARD_MAX_COST", "")
    assert load().max_cost == 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"max_cots = 1", "'max_cots' in .*agentguard.toml. Did you mean max_cost"),
        (b"[agentguard]\nmax_cost = 1", "Unknown setting 'agentguard'"),
        (b"max_cost = $1", "not valid TOML.*line 1"),
        ("max_cost = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_names_the_cause(content, message):
    Path("agentguard.toml").write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        Guard()


def test_a_named_file_must_exist(monkeypatch):
    monkeypatch.setenv("AGENTGUARD_CONFIG", "missing.toml")
    with pytest.raises(SettingsError, match="from AGENTGUARD_CONFIG"):
        Guard()


def test_secrets_are_not_shown():
    settings = load(
        webhook="https://hooks.example.com/T0/s3cret",
        ledger="redis://:s3cret@127.0.0.1:1/0",
        pagerduty_key="s3cret",
    )
    local = load(ledger="unix:///run/redis.sock?password=s3cret")
    assert "s3cret" not in f"{settings} {[*settings.shown(), *local.shown()]}"


def test_handlers_with_equal_settings_share_a_guard():
    def build(cost):
        return AgentGuardHandler(max_cost=cost, tools={"t": ToolRule(polls=True)}).guard

    assert build(0.5) is build("$0.50")
    assert build(0.5) is not build(0.6)


@pytest.mark.parametrize("build", [lambda: [0.5], lambda: [Guard()]])
def test_a_handler_takes_a_guard_or_settings(build):
    with pytest.raises(SettingsError, match="Guard"):
        AgentGuardHandler(*build(), max_steps=5)


def test_the_arguments_the_table_and_the_docs_agree():
    names = {each.name for each in fields(Settings)} - {"sources"}
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert set(Options.__annotations__) == names
    assert set(re.findall(r"^\| `([a-z_]+)` \|", page, re.MULTILINE)) == names
