"""A run follows its work into threads, pools, tasks and generators, and no further."""

import asyncio
import contextvars
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.pool import ThreadPool

import anyio
import pytest

from agentguard import CircuitBreakerException, Guard, current_run


def whose(*_):
    run = current_run()
    return run and run.record.name


def trip(run):
    for _ in range(3):
        with run.tool("fetch", "a"):
            pass


def test_a_thread_belongs_to_the_run_that_started_it():
    seen = []
    with Guard().run("a"):
        for thread in (
            threading.Thread(target=lambda: seen.append(whose())),
            threading.Timer(0, lambda: seen.append(whose())),
        ):
            thread.start()
            thread.join()
    assert seen == ["a", "a"]


def test_each_task_of_a_shared_pool_belongs_to_the_run_that_submitted_it():
    guard, seen = Guard(), []
    with ThreadPoolExecutor(1) as pool, ThreadPool(1) as older_pool:
        for name in "ab":
            with guard.run(name):
                seen += [pool.submit(whose).result(), older_pool.apply(whose)]
                seen += older_pool.map(whose, [0])
        assert (pool.submit(whose).result(), older_pool.apply(whose)) == (None, None)
    assert seen == [*"aaabbb"]


def test_a_pools_worker_inherits_nothing_from_the_run_that_caused_it():
    with ThreadPoolExecutor(1) as pool, Guard().run("a"):
        pool.submit(whose).result()
        assert contextvars.Context().run(lambda: pool.submit(whose).result()) is None


def test_a_worker_of_anyio_inherits_nothing():
    async def main():
        with Guard().run("a"):
            assert await anyio.to_thread.run_sync(whose) == "a"
            other = asyncio.create_task(
                anyio.to_thread.run_sync(whose), context=contextvars.Context()
            )
            assert await other is None

    asyncio.run(main())


def test_a_task_that_outlives_its_run_is_still_booked_to_it():
    go = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with Guard().run("a"):
            task = pool.submit(lambda: go.wait(10) and whose())
        go.set()
    assert task.result() == "a"


def test_only_our_own_variable_is_carried():
    theirs = contextvars.ContextVar("theirs", default=None)
    theirs.set("set")
    with ThreadPoolExecutor(1) as pool, Guard().run():
        assert pool.submit(theirs.get).result() is None


@pytest.mark.parametrize("trips", [False, True])
def test_a_long_lived_thread_goes_on_to_serve_others(trips):
    guard, jobs, results = Guard(), queue.Queue(), queue.Queue()

    def serve():
        while job := jobs.get():
            results.put(job())

    def ask(job):
        jobs.put(job)
        return results.get(timeout=10)

    def run_for(customer):
        with guard.run("job", labels={"customer": customer}):
            return whose()

    with suppress(CircuitBreakerException), guard.run("a", labels={"customer": "acme"}) as run:
        threading.Thread(target=serve, daemon=True).start()
        during = [ask(whose), ask(lambda: run_for("acme")), ask(lambda: run_for("globex"))]
        if trips:
            trip(run)
    assert (during, ask(whose)) == (["a", "a", "job"], None)
    jobs.put(None)


async def test_tasks_that_a_tripped_run_left_queued_are_refused_and_later_runs_are_not():
    guard, go = Guard(), asyncio.Event()

    async def queued():
        await go.wait()
        with guard.run("own"):
            own = whose()
        with pytest.raises(CircuitBreakerException), current_run().model_call("gpt-4o", "Hi"):
            pass
        return own

    with suppress(CircuitBreakerException), guard.run() as run:
        task = asyncio.create_task(queued())
        trip(run)
    go.set()
    assert (await task, whose()) == ("own", None)


def answers(guard, name):
    with guard.run(name), ThreadPoolExecutor(1) as pool:
        while True:
            yield whose(), pool.submit(contextvars.copy_context().run, whose).result()


def test_a_generator_keeps_its_run_in_any_context_and_does_not_lend_it_to_its_consumer():
    guard = Guard()
    first, second = answers(guard, "a"), answers(guard, "b")
    for _ in range(2):
        assert [next(first), next(second), whose()] == [("a", "a"), ("b", "b"), None]
        assert contextvars.Context().run(next, first) == ("a", "a")
    first.close()
    assert next(second) == ("b", "b")
    second.close()


async def test_an_async_generator_keeps_its_run_for_the_tasks_that_it_starts():
    async def child():
        return whose()

    async def stream():
        with Guard().run("a"):
            for _ in range(2):
                yield whose(), await asyncio.create_task(child())

    assert [(each, whose()) async for each in stream()] == [(("a", "a"), None)] * 2


def test_a_context_manager_lends_its_run_to_its_block():
    @contextmanager
    def tracked():
        with Guard().run("a"):
            yield

    with tracked():
        assert whose() == "a"
    with ExitStack() as stack:
        stack.enter_context(tracked())
        assert whose() == "a"


@pytest.fixture
def fixture_run():
    with Guard().run("a"):
        yield


def test_a_fixture_lends_its_run_to_its_test(fixture_run):
    assert whose() == "a"


def test_a_pools_task_hands_its_run_on_with_its_context():
    with Guard().run("a"), ThreadPoolExecutor(1) as pool, ThreadPool(1) as older_pool:
        assert pool.submit(anyio.run, anyio.to_thread.run_sync, whose).result() == "a"
        assert older_pool.apply_async(func=whose).get() == "a"


def test_a_block_with_labels_in_a_pools_task_joins_the_run():
    def task():
        with guard.run("row", labels={"customer": "acme"}):
            return whose()

    guard = Guard()
    with guard.run("a"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(task).result() == "a"


GREENLETS = """
from gevent import monkey, pool
monkey.patch_all()
from concurrent.futures import ThreadPoolExecutor
from agentguard import Guard, current_run

def whose(*_):
    return current_run() and current_run().record.name

import gevent
workers = ThreadPoolExecutor(1)
outside = gevent.spawn_later(0.1, lambda: workers.submit(whose).result())
with Guard().run("a"):
    print(*pool.Pool(2).map(whose, range(2)), workers.submit(whose).result(), outside.get())
"""


def test_a_greenlet_belongs_to_the_run_that_spawned_it():
    pytest.importorskip("gevent")
    said = subprocess.check_output([sys.executable, "-c", GREENLETS], text=True, timeout=60)
    assert said.split() == ["a", "a", "a", "None"]
