"""However a server ends its processes, and wherever the Guard was built, no metadata is lost."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from agentguard.store.queries import Store

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")

WORK = """
import os, signal, threading, time
def work():
    from agentguard import Guard
    with Guard().run("served") as run, run.tool("find", 7):
        pass
def in_a_thread(job):
    thread = threading.Thread(target=job)
    thread.start(), thread.join()
"""

UVICORN = """
import asyncio, socket, uvicorn
async def app(scope, receive, send):
    {serve}
    await send(dict(type="http.response.start", status=200))
    await send(dict(type="http.response.body"))
    os.kill(os.getpid(), signal.SIGTERM)
listener = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(listener.getsockname())
client.sendall(b"GET / HTTP/1.1\\r\\nhost: here\\r\\n\\r\\n")
uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="error")).run([listener])
"""


def exit_status(code):
    never_due = "from agentguard.store import recorder; recorder.DELAY_SECONDS = 600"
    program = WORK.replace("def work():", f"def work():\n    {never_due}") + textwrap.dedent(code)
    return subprocess.run([sys.executable, "-c", program], timeout=60).returncode


def outcomes(home):
    return [run.outcome for run in Store(home).runs()]


@pytest.mark.parametrize("serve", ["work()", "await asyncio.to_thread(work)"])
def test_uvicorn_stores_its_last_run_and_still_dies_by_the_signal(home, serve):
    assert exit_status(UVICORN.format(serve=serve)) == -signal.SIGTERM
    assert outcomes(home) == ["ok"]


def test_a_guard_built_in_a_thread_stores_its_last_run(home):
    code = """
        from agentguard import Guard
        in_a_thread(work)
        os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)
    """
    assert exit_status(code) == -signal.SIGTERM
    assert outcomes(home) == ["ok"]


def test_a_hosts_own_handler_is_left_in_charge(home):
    code = """
        signal.signal(signal.SIGTERM, lambda *_: work())
        work()
        signal.raise_signal(signal.SIGTERM)
    """
    assert exit_status(code) == 0
    assert outcomes(home) == ["ok", "ok"]


def test_a_process_that_outlives_the_signal_stores_what_it_does_next(home):
    # Blocking it has the effect of being a container's first process, which the default spares.
    code = """
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        work()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        work()
    """
    assert exit_status(code) == 0
    assert outcomes(home) == ["ok", "ok"]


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


FORKING = """
import multiprocessing, time
from agentguard.runtime import shutdown

shutdown.catch_sigterm()
for _ in range(30):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[1])
    child.start()
    child.terminate()
    child.join()
    print(child.exitcode)
"""


def test_a_child_that_is_terminated_as_it_is_forked_dies():
    printed = subprocess.check_output([sys.executable, "-c", FORKING], text=True)
    assert set(printed.split()) == {str(-signal.SIGTERM)}
