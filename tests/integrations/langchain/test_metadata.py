"""A program may put anything in `metadata`, and labels go everywhere and stay for good."""

import logging

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import agentguard
from agentguard import Budget, CircuitBreakerException, Guard
from agentguard.cli.main import main
from agentguard_langchain import AgentGuardHandler
from tests.support.receiver import Receiver
from tests.support.server import Call, Reply
from tests.support.worker import files_holding

PRIVATE = {"gate": "heron52", "codice": "RSSMRA85T", "pet": "Biscotti"}


def ask(rig, guard, **metadata):
    config = {"callbacks": [AgentGuardHandler(guard)], "metadata": metadata}
    rig.model().invoke("Hello.", config)


def cli(*args):
    return CliRunner().invoke(main, args, catch_exceptions=False).output


def test_an_unchosen_value_leaves_by_no_way(rig, home, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "agentguard")
    rig.server.script = [Reply(calls=[Call("find", {"order": 7})])]
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        pager = {"pagerduty_key": "k", "pagerduty_url": f"{receiver.url}/pager"}
        guard = Guard(max_steps=1, otlp=True, webhook=f"{receiver.url}/hook", **pager)
        with pytest.raises(CircuitBreakerException) as stop, guard.run():
            for _ in range(2):
                ask(rig, guard, plan="platinum", **PRIVATE)
        assert guard.flush()
    cli("export", "parquet", "lake")

    sent = {request.path: request.body.decode("latin-1") for request in receiver.requests}
    shown = [sent["/hook"], sent["/pager"], sent["/v1/traces"], cli("show"), cli("runs", "--json")]
    shown.append(str(pq.read_table(tmp_path / "lake" / "runs").to_pylist()))
    assert all("platinum" in text for text in shown)
    everything = str([shown, sent, caplog.text, stop.value])
    assert not [value for value in PRIVATE.values() if value in everything]
    assert not files_holding(home, *PRIVATE.values())


def test_a_pseudonym_still_groups_filters_and_is_erased(rig):
    rig.server.script = [Reply("Hello.")]
    for gate in ("heron52", "heron52", "crane17"):
        ask(rig, Guard(), gate=gate)
    assert sorted(row.calls for row in agentguard.stats("label:gate")) == [1, 2]
    assert len(agentguard.runs(labels={"gate": "heron52"})) == 2
    cli("purge", "--label", "gate=heron52")
    assert [bool(run.labels) for run in agentguard.runs()] == [True, False, False]


def test_a_key_that_any_guard_of_the_run_chose_stays_readable(rig):
    rig.server.script = [Reply("Hello.")]
    metadata = {"desk": "billing", "shop": "leeds", "wing": "east", "pin": "4821", **PRIVATE}
    with Guard(label_keys=["desk", "pin"]).run(labels={"shift": "night"}):
        ask(rig, Guard(budgets=[Budget(5, per="day", by="shop")]), **metadata)
        ask(rig, Guard(label_keys=["wing"]))
    (run,) = agentguard.runs()
    readable = {key for key, value in run.labels.items() if not value.startswith("anon-")}
    assert readable == {"desk", "shop", "wing", "shift"}
    assert "shop=leeds" in cli("budgets")
