import subprocess
import sys
import threading

import pytest

from agentguard.runtime import batch_worker
from agentguard.runtime.batch_worker import BatchWorker


def test_a_flush_waits_for_a_drain_that_is_under_way():
    begun, may_end = threading.Event(), threading.Event()
    slow = BatchWorker("slow", lambda: (begun.set(), may_end.wait(60)), delay=0, reset=list)
    slow.wake()
    assert begun.wait(60)
    assert not slow.flush(0.05)
    may_end.set()
    assert slow.flush(60)


def test_work_is_drained_with_no_flush_and_after_the_thread_has_left(monkeypatch):
    monkeypatch.setattr(batch_worker, "_IDLE_SECONDS", 0.02)
    threads, drained = [], threading.Semaphore(0)

    def drain():
        threads.append(threading.current_thread())
        drained.release()

    lazy = BatchWorker("lazy", drain, delay=0.01, reset=list)
    for _ in range(2):
        lazy.wake()
        assert drained.acquire(timeout=60)
        threads[-1].join(60)
    assert len(set(threads)) == 2


def test_it_does_not_freeze_a_process_that_gevent_patches_after_the_import():
    pytest.importorskip("gevent")
    code = """
from agentguard import Guard
guard = Guard(payloads=False)
from gevent import monkey
monkey.patch_all()  # As a worker of `gunicorn --preload -k gevent` does.
import time
with guard.run():
    time.sleep(0.05)
assert guard.flush(10)
from agentguard.runtime import faults
assert not faults.counts
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=20)
