"""Signals are the host's. What is queued is stored at exit, and otherwise within a second."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from agentguard.store.queries import Store
from tests.support.money import CENT, books

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")

WORK = """
import os, signal, sys, time
def work():
    from agentguard import Guard
    with Guard().run("served") as run, run.tool("find", 7):
        pass
"""

UVICORN = """
import asyncio, socket, uvicorn
async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive(), await send(dict(type="lifespan.startup.complete")), await receive()
        from agentguard import Guard
        Guard().flush()
        return await send(dict(type="lifespan.shutdown.complete"))
    work()
    await send(dict(type="http.response.start", status=200))
    await send(dict(type="http.response.body"))
    os.kill(os.getpid(), signal.SIGTERM)
listener = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(listener.getsockname())
client.sendall(b"GET / HTTP/1.1\\r\\nhost: here\\r\\n\\r\\n")
uvicorn.Server(uvicorn.Config(app, lifespan="on", log_level="error")).run([listener])
"""


def exit_status(code):
    never_due = "from agentguard.store import recorder; recorder.DELAY_SECONDS = 600"
    program = WORK.replace("def work():", f"def work():\n    {never_due}") + textwrap.dedent(code)
    return subprocess.run([sys.executable, "-c", program], timeout=60).returncode


def outcomes(home):
    return [run.outcome for run in Store(home).runs()]


def test_a_server_that_flushes_at_shutdown_stores_its_last_run(home):
    assert exit_status(UVICORN) == -signal.SIGTERM
    assert outcomes(home) == ["ok"]


def test_a_host_that_exits_on_sigterm_stores_its_last_run(home):
    code = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        work()
        signal.raise_signal(signal.SIGTERM)
    """
    assert exit_status(code) == 0
    assert outcomes(home) == ["ok"]


def test_sigterm_loses_no_money(home):
    code = """
        from agentguard import Guard
        with Guard(daily_budget=5).run() as run:
            with run.model_call("gpt-4o", "Go.") as call:
                call.record(text="Done.", input_tokens=4000, output_tokens=0)
            with run.model_call("gpt-4o", "Go on.", max_tokens=1000):
                signal.raise_signal(signal.SIGTERM)
    """
    assert exit_status(code) == -signal.SIGTERM
    spent, reserved = books()
    assert (spent >= 2 * CENT, reserved) == (True, 0)


def test_nothing_about_signals_changes_in_a_process_or_its_child():
    code = """
        import multiprocessing
        def signals():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
            return handlers, blocked, dict(vars(signal)), signal.set_wakeup_fd(-1)
        def check():
            work()
            assert signals() == before
        before = signals()
        check()
        child = multiprocessing.get_context("fork").Process(target=check)
        child.start(), child.join()
        sys.exit(child.exitcode)
    """
    assert exit_status(code) == 0


def test_a_pool_that_kills_its_workers_loses_no_run_and_no_alert(home, tmp_path):
    code = """
        import multiprocessing, pathlib
        from agentguard.runtime import batch_worker, shutdown
        batch_worker._PROMPT_SECONDS, shutdown.GRACE_SECONDS = 600, 30
        def task(name):
            from agentguard import CircuitBreakerException, Guard
            work()
            slowly = lambda _: (time.sleep(0.1), pathlib.Path(name).touch())
            guard = Guard(max_cost=0, on_trip=slowly)
            try:
                with guard.run() as run, run.model_call("gpt-4o", "Go."):
                    pass
            except CircuitBreakerException:
                pass
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(task, ["alerted"])
    """
    assert exit_status(code) == 0
    assert (sorted(outcomes(home)), (tmp_path / "alerted").exists()) == (["ok", "tripped"], True)


def test_a_celery_process_that_is_replaced_stores_its_last_run(home):
    code = """
        from billiard.pool import Pool
        from celery.concurrency.prefork import process_destructor
        pool = Pool(1, maxtasksperchild=1, on_process_exit=process_destructor)
        (child,) = pool._pool
        pool.apply(work)
        child.join()
        pool.terminate()
    """
    assert exit_status(code) == 0
    assert outcomes(home) == ["ok"]
