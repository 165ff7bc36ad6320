"""Hosts that share one PostgreSQL, seen as their users see them."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import agentguard
from agentguard.cli.main import main
from agentguard.engine.messages import Message, PromptChange
from agentguard.payloads.texts import Texts
from agentguard.reports import GROUPINGS
from agentguard.settings import load
from agentguard.store import losses
from agentguard.store.recorder import recorder_for
from agentguard.store.rows import to_datetime
from tests.support.dashboard import client_of, serving
from tests.support.records import DAY, Script
from tests.support.server import ModelServer, Reply, Tokens
from tests.support.texts import entry

HOST = """
import json, sys, urllib.request
from agentguard import CircuitBreakerException, Guard

guard, reason = Guard(daily_budget=0.25), None
while reason != "budget":
    try:
        with guard.run("job") as run:
            print(run.id)
            for step in range(2):
                messages = [{"role": "user", "content": f"Step {step}. " + "word " * 500}]
                with run.model_call("gpt-4o", messages, max_tokens=100) as call:
                    body = json.dumps({"model": "gpt-4o", "messages": messages}).encode()
                    usage = json.load(urllib.request.urlopen(sys.argv[1], body))["usage"]
                    call.record(text=f"Done {step}.", input_tokens=usage["prompt_tokens"],
                                output_tokens=usage["completion_tokens"])
    except CircuitBreakerException as trip:
        reason = trip.reason
while not guard.flush():
    pass
"""
NOON = time.time_ns() // DAY * DAY - 7 * DAY // 2
CALL = Decimal("0.00175")  # 500 tokens in and 50 out.


def cli(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
def test_four_hosts_share_a_budget_and_a_view_through_a_crash(fleet, postgres, tmp_path, pooled):
    midway = threading.Event()

    def answer(_request):
        if len(model.requests) >= 40:
            midway.set()
        return Reply("Done.", usage=Tokens(500, 50), delay=0.03)

    def start(number):
        own = {"HOME": tmp_path / f"host{number}", "SERVICE": f"service-{number % 2}", "STORE": url}
        env = os.environ | {f"AGENTGUARD_{name}": str(value) for name, value in own.items()}
        command = [sys.executable, "-c", HOST, f"{model.url}/chat/completions"]
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)

    with (
        ModelServer(answer, limit=1000) as model,
        postgres.pgbouncer(fleet) if pooled else nullcontext(fleet) as url,
    ):
        hosts = [start(number) for number in range(4)]
        try:
            assert midway.wait(60)
            postgres.crash(), time.sleep(0.7), postgres.start()
            made = [host.communicate(timeout=90)[0].split() for host in hosts]
        finally:
            for host in hosts:
                host.kill()

    runs, bill = agentguard.runs(limit=None), len(model.requests) * CALL
    assert sorted(run.id for run in runs) == sorted(run_id for ids in made for run_id in ids)
    assert {run.id for run in agentguard.runs(limit=None, service="service-1")} == {
        *made[1],
        *made[3],
    }
    (by_model,), (budget,) = agentguard.stats("model"), json.loads(cli("budgets", "--json"))
    assert sum(run.cost for run in runs) == by_model.cost == bill
    assert sum(run.input_tokens for run in runs) == 500 * len(model.requests)
    assert (budget["spent"], budget["reserved"]) == (float(bill), 0)
    assert Decimal("0.23") < bill <= Decimal("0.25")
    assert not list(tmp_path.glob("host*/**/*.db"))


def record(location):
    """The same few runs, with text, in any store."""
    recorder, texts = recorder_for(location), Texts(location)
    for n, name in enumerate(["refund", "Zebra", "éclair", "refund", "apple"]):
        labels = {"customer": ["acme", "Globex", "jo@example.com"][n % 3], "plan": "100%"}
        script = Script(recorder, name, at=NOON + n * DAY // 2, labels=labels, run_id=f"01RUN{n}")
        script.run.service, script.run.revenue_nanos = f"service-{n % 2}", n * 10**9 or None
        agent = script.open("agent", "planner")
        calls = [
            script.step(tool, 900 * step, parent=agent, ms=7 * n + step, carried={"find": 99}).id
            for step, tool in enumerate(["find", "Fetch", "find"], 1)
        ]
        script.step("find", outcome="error", estimated=True)
        script.close(agent)
        script.trip("cycle", "find", tuple(calls), enforced=n == 1) if n % 2 else script.end()
        said = PromptChange(None, 0, [Message("user", f"Question {n}")], None)
        reply = Message("assistant", "An answer")
        texts.write(
            [entry(script.run.id, 1, "input", said), entry(script.run.id, 1, "output", reply)]
        )
    texts.erase(["01RUN2"])
    texts.write([entry("01RUN3", 3, "input", "gone", ttl=-1)])
    assert recorder.flush(10)


def answers(folder):
    """What each command and page says. A pseudonym depends on its store's key."""
    folder.mkdir()
    commands = [
        *(["runs", "--sort", order] for order in ("oldest", "cost", "latency", "name", "outcome")),
        ["runs", "--service", "service-1", "--outcome", "tripped"],
        ["runs", "--label", "customer=jo@example.com"],
        *(["show", f"01RUN{n}"] for n in range(4)),
        *(["stats", "--by", by] for by in (*GROUPINGS, "label:customer", "task:customer")),
        ["stats", "--label", "plan=100%", "--since", f"{to_datetime(NOON + DAY):%Y-%m-%d}"],
        ["replay", "--max-steps", "2"],
    ]
    found = {" ".join(command): cli(*command, "--json") for command in commands}
    cli("export", "parquet", folder), cli("export", "finetune", folder / "set.jsonl")
    for file in folder.rglob("*.parquet"):
        found[str(file.relative_to(folder))] = str(pq.read_table(file).to_pylist())
    found["set"] = (folder / "set.jsonl").read_text()
    paths = ["/", "/runs", "/runs/01RUN1", "/runs/01RUN1/spans/1", "/budgets", "/stats?by=label"]
    with serving() as address, client_of(address, follow_redirects=True) as client:
        for path in paths:
            page = client.get(path).raise_for_status().text
            found[path] = re.sub(r"<[^>]*>", " ", page[page.index("<main") : page.index("</main")])
    return {key: re.sub(r"anon-\w+", "anon", text) for key, text in found.items()}


@pytest.mark.parametrize("how", ["recorded", "imported"])
def test_every_reader_gives_the_same_answers_on_both_databases(request, home, tmp_path, how):
    losses.take()  # Those of earlier tests would show on the first overview.
    record(home)
    local = answers(tmp_path / "local")
    request.getfixturevalue("fleet")
    assert agentguard.runs() == []
    record(load().location) if how == "recorded" else cli("import", home)
    assert answers(tmp_path / "shared") == local


def test_importing_again_adds_only_what_is_new(fleet, home, tmp_path):
    record(home)
    going = Script(recorder := recorder_for(home))
    assert recorder.flush(10)
    assert "Still running, so import again later: 1 run" in cli("import", home)
    going.end()
    assert recorder.flush(10)

    done = json.loads(cli("import", home, "--json"))

    assert done == {"runs": 1, "already_there": 5, "still_running": 0}
    assert agentguard.stats("model")[0].calls == 20
    assert "holds traces.db" in cli("import", tmp_path, code=1)


def test_an_erasure_request_finds_imported_runs_and_no_key_is_stored(
    fleet, home, postgres, monkeypatch
):
    monkeypatch.setattr("agentguard.cli.purge._RECORDING_SECONDS", 0)
    (
        (home / "store.key").parent.mkdir(),
        (home / "store.key").write_text(key := "local-key-" * 3 + "32"),
    )
    for location in (home, load().location):
        Script(recorder := recorder_for(location), labels={"email": "jo@example.com"}).end()
        assert recorder.flush(10)
    cli("import", home)

    assert "2 runs, and removed the label" in cli("purge", "--label", "email=jo@example.com")

    assert [run.labels for run in agentguard.runs()] == [{}, {}]
    assert not postgres.files_with(key, key.encode().hex())


def test_a_store_is_not_imported_into_itself(home):
    record(home)
    assert "is the store already" in cli("import", home, code=1)


def test_a_running_program_removes_old_runs_and_names_its_service(fleet, monkeypatch):
    record(load().location)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "support-bot")
    program = """import agentguard, time
with agentguard.Guard(metadata_ttl="5s").run("new"):
    while [run.name for run in agentguard.runs()] != ["new"]:
        time.sleep(0.1)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert [(run.name, run.service) for run in agentguard.runs()] == [("new", "support-bot")]
