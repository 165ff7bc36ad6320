"""Real servers share one budget under load, and get SIGTERM with requests in flight.

    python -m benchmarks.servers [--requests N] [--only TEXT]

Afterwards the ledger and the traces must equal, to the nano-dollar, what the model server billed.
"""

import argparse
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import psutil
from celery import Celery

from agentguard.cost.budgets import hash_label
from agentguard.db.location import Location, Server, folder_of
from agentguard.ledger.urls import locate, open_ledger
from agentguard.payloads.status import worker_status
from agentguard.store.queries import Store
from benchmarks.checks import Checks, forget_settings
from tests.support.postgres import STORE_KEY, PostgresServer, program
from tests.support.redis_server import INSTALLED, RedisServer, free_port
from tests.support.server import Call, ModelServer, Reply, Request
from tests.support.worker import eventually, kill_worker

INPUT_NANOS, OUTPUT_NANOS = 2_500, 10_000
BUDGET_NANOS_PER_REQUEST = 115_000  # About two thirds of what the requests would spend.
CLIENTS, IN_FLIGHT = 16, 4
SETTINGS = """
prices.gpt-4o = {{ input_per_million = 2.5, output_per_million = 10 }}
budgets = [{{ amount = {dollars}, per = "month", by = "customer" }}]
"""

GUNICORN = "gunicorn --preload --workers 4 --bind 127.0.0.1:{port} {module}:app"
GUNICORN += " --no-control-socket --worker-class uvicorn_worker.UvicornWorker"
UVICORN = "uvicorn --host 127.0.0.1 --port {port} --no-access-log {module}:app"
CELERY = "celery --app {module}:queue worker --concurrency 4 --max-tasks-per-child 25"
CELERY += " --without-mingle --without-gossip"

Answer = dict[str, Any]
Ask = Callable[[str, str], Answer]


class Deployment(NamedTuple):
    title: str
    command: str
    handler: str
    workers: int = 1
    routes: tuple[str, ...] = ("sync", "async")
    redis: bool = False
    postgres: bool = False
    """It holds the traces, the text and the ledger."""


DEPLOYMENTS = [
    Deployment("gunicorn --preload, handler built at import", GUNICORN, "import", 4),
    Deployment("gunicorn --preload, AGENTGUARD=1, Redis", GUNICORN, "variable", 4, redis=True),
    Deployment("gunicorn --preload, PostgreSQL", GUNICORN, "import", 4, postgres=True),
    Deployment("uvicorn, handler built at import", UVICORN, "import"),
    Deployment("uvicorn, handler built in each request", UVICORN, "request"),
    Deployment("uvicorn, handler built in pool threads", UVICORN, "request", routes=("sync",)),
    Deployment("Celery prefork, Redis", CELERY, "import", 4, redis=True),
]


class Model:
    """Looks one page up and answers, unless it is asked to loop or to wait for the signal."""

    def __init__(self) -> None:
        self.waiting = threading.Semaphore(0)
        self.signalled = threading.Event()

    def __call__(self, request: Request) -> Reply:
        question = request.messages[0]["content"]
        if question.startswith("wait") and request.turn == 0:
            self.waiting.release()
            self.signalled.wait(120)
        if question.startswith("loop") or request.turn == 0:
            return Reply(calls=[Call("fetch", {"url": "https://shop.example/refunds"})])
        return Reply("Within 14 days.")


def ask_by_http(port: int, routes: tuple[str, ...], question: str, customer: str) -> Answer:
    url = f"http://127.0.0.1:{port}/{routes[int(question.split()[-1]) % len(routes)]}"
    query = {"question": question, "customer": customer}
    response = httpx2.get(url, params=query, timeout=120, verify=False, trust_env=False)
    return response.raise_for_status().json()


def ask_by_task(queue: Celery, question: str, customer: str) -> Answer:
    task = queue.send_task("ask", (question, customer)).id
    eventually(lambda: queue.backend.get_state(task) in ("SUCCESS", "FAILURE", "RETRY"), 120)
    meta = queue.backend.get_task_meta(task)
    if meta["status"] == "SUCCESS":
        return meta["result"]
    stopped = meta["status"] == "FAILURE" and "Stopped run" in str(meta["result"])
    reason = "repeat" if "in a row" in str(meta["result"]) else "budget"
    return {"outcome": reason if stopped else f"{meta['status']}: {meta['result']!r}"}


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command: str, log: Path, variables: dict[str, str]) -> Iterator[psutil.Popen]:
    with log.open("w") as output:
        host = psutil.Popen(
            [sys.executable, "-m", *command.split()],
            cwd=Path(__file__).parents[1],
            env=os.environ | variables,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        yield host
    except BaseException:
        print(log.read_text()[-3000:])
        raise
    finally:
        if host.poll() is None:
            for process in [*host.children(recursive=True), host]:
                process.kill()
            host.wait()


def load_then_stop(host: psutil.Popen, ask: Ask, model: Model, requests: int) -> list[Answer]:
    questions = [f"{'loop' if n % 5 == 0 else 'ask'} {n}" for n in range(requests)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        answers = list(pool.map(ask, questions, ["acme"] * requests))
        last = [pool.submit(ask, f"wait {n}", "globex") for n in range(IN_FLIGHT)]
        if not all(model.waiting.acquire(timeout=60) for _ in last):
            raise TimeoutError("The last requests never reached the model.")
        host.terminate()
        time.sleep(0.3)
        model.signalled.set()
        answers += [each.result() for each in last]
    host.wait(60)
    return answers


def audit(
    checks: Checks, location: Location, ledger: str, server: ModelServer, budget: int, runs: int
) -> None:
    usages = [request.usage for request in server.requests]
    billed = sum(usage.input * INPUT_NANOS + usage.output * OUTPUT_NANOS for usage in usages)
    balances = open_ledger(locate(ledger, folder_of(location))).balances()
    spent, reserved = sum(b.spent for b in balances), sum(b.reserved for b in balances)
    busiest = next(b.spent for b in balances if b.account.label == hash_label("acme"))
    store = Store(location)
    stored = store.runs(limit=None)
    traced, unfinished = sum(run.nanos for run in stored), sum(not run.ended_ns for run in stored)
    checks.expect(
        billed == spent == traced and not reserved,
        f"{len(usages)} model calls: billed ${billed / 1e9:.7f}, ledger ${spent / 1e9:.7f}, "
        f"traces ${traced / 1e9:.7f}, still reserved ${reserved / 1e9:g}",
    )
    checks.expect(busiest <= budget, f"spent {busiest / budget:.1%} of the shared budget")
    checks.expect(
        len(stored) == runs and not unfinished and not store.losses(),
        f"after SIGTERM: {len(stored)} of {runs} runs stored, {unfinished} unfinished, "
        f"{sum(loss.count for loss in store.losses())} losses counted",
    )
    eventually(lambda: not worker_status(location).pending, 180)
    withheld = worker_status(location).withheld
    checks.expect(not withheld, f"texts withheld: {withheld or 0}")


def deploy(checks: Checks, deployment: Deployment, requests: int, scratch: Path) -> None:
    home, log, port, model = scratch / "home", scratch / "log", free_port(), Model()
    budget = requests * BUDGET_NANOS_PER_REQUEST
    (scratch / "agentguard.toml").write_text(SETTINGS.format(dollars=budget / 1e9))
    with ExitStack() as stack:
        server = stack.enter_context(ModelServer(model, limit=requests * 10))
        ledger = stack.enter_context(RedisServer(scratch)).url if deployment.redis else "sqlite"
        location, fleet = home, {}
        if deployment.postgres:
            ledger = stack.enter_context(PostgresServer("fsync=off")).new_database()
            location = Server.of(ledger, STORE_KEY, home)
            fleet = {"AGENTGUARD_STORE": ledger, "AGENTGUARD_STORE_KEY": STORE_KEY}
        stack.callback(kill_worker, folder_of(location))
        variables = fleet | {
            "AGENTGUARD": str(int(deployment.handler == "variable")),
            "AGENTGUARD_CONFIG": str(scratch / "agentguard.toml"),
            "AGENTGUARD_HOME": str(home),
            "AGENTGUARD_LEDGER": ledger,
            "BROKER_URL": f"{ledger}/1" if deployment.command is CELERY else "memory://",
            "HANDLER": deployment.handler,
            "MODEL_URL": server.url,
        }
        command = deployment.command.format(port=port, module="benchmarks.servers_app")
        host = stack.enter_context(running(command, log, variables))
        if deployment.command is CELERY:
            url = variables["BROKER_URL"]
            ask = partial(ask_by_task, stack.enter_context(Celery(broker=url, backend=url)))
        else:
            eventually(lambda: is_listening(port) or host.poll() is not None, 120)
            ask = partial(ask_by_http, port, deployment.routes)
        answers = load_then_stop(host, ask, model, requests)
        outcomes = Counter(answer["outcome"] for answer in answers)
        processes = len({answer["pid"] for answer in answers if "pid" in answer})
        checks.expect(
            outcomes.keys() == {"ok", "repeat", "budget"} and processes >= deployment.workers,
            f"{len(answers)} requests, {processes} processes: {dict(outcomes.most_common())}",
        )
        audit(
            checks,
            location,
            ledger,
            server,
            budget,
            len(answers) + (deployment.handler == "import"),
        )
        warnings = re.findall(r"agentguard: (?!guarding every run).*", log.read_text())
        checks.expect(not warnings, f"warnings logged: {warnings or 0}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=200, help="for each deployment")
    parser.add_argument("--only", default="", help="the deployments whose title has this text")
    options, checks = parser.parse_args(), Checks()
    chosen = [each for each in DEPLOYMENTS if options.only in each.title]
    if not chosen:
        parser.error(f"no title has {options.only!r}")
    forget_settings()
    for deployment in chosen:
        checks.topic(deployment.title)
        if deployment.redis and not INSTALLED:
            print("  skipped: redis-server is not installed")
            continue
        if deployment.postgres and not program("initdb"):
            print("  skipped: PostgreSQL is not installed")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            deploy(checks, deployment, options.requests, Path(scratch))
    checks.exit()


if __name__ == "__main__":
    main()
