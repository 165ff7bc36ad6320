"""The scrubbing worker, which outlives the process that started it."""

import time
from contextlib import suppress

import psutil

from agentguard.db.location import folder_of
from agentguard.payloads import retention, waiter
from agentguard.payloads.outbox import _outboxes
from agentguard.privacy.options import ScrubOptions, find_model
from tests.support.needs import require


def require_model():
    require(find_model(ScrubOptions()), "a name model: run `agentguard setup`")


def workers(home, module="agentguard.payloads.worker"):
    """The workers of `home`, those that are still starting included."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            if str(home) in words and any(module in word for word in words):
                found.append(process)
    return found


def waiters(home):
    return workers(home, waiter.__name__)


def dismiss_waiters(folder):
    """Each ends by itself once its lock is gone."""
    for lock in folder.rglob(waiter.LOCK_NAME):
        with suppress(OSError):
            lock.unlink()


def kill_worker(home):
    """End it as the kernel does when memory runs out."""
    while running := workers(home):
        for process in running:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(running, timeout=0.05)


def stop_worker(home):
    """Call this at the end of any test that had `payloads` on. Queued text is given up."""
    if outbox := _outboxes.get(home):
        outbox._batch_worker.flush(30)
        outbox._batches.clear()  # Or it would start another worker, to store them.
        outbox._batch_worker.flush(30)
        outbox._start_afresh()
    retention._timers.pop(home, None)
    kill_worker(folder_of(home))


def files_holding(folder, *values):
    """A byte search: each (file name, value) that is found."""
    found = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # A journal comes and goes.
            data = path.read_bytes() if path.is_file() else b""
            found += [(path.name, value) for value in values if value.encode() in data]
    return found


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result
