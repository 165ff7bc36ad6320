"""A last chance to store and send what is queued when the process exits.

Signals are the host's. One that ends the process skips this, so workers do not sit on their queues.
"""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable

GRACE_SECONDS = 1.5
_LAST_WORD_SECONDS = 0.1  # A second round, to store the count of what the first one lost.

Task = Callable[[], Iterable[threading.Event] | None]

_tasks: list[Task] = []
_hooked_pid: int | None = None
_finished_pid: int | None = None


def before_exit(task: Task, *, first: bool = False) -> None:
    """Run `task` at exit, and wait for the events it returns; all tasks share `GRACE_SECONDS`."""
    global _hooked_pid
    if task not in _tasks:
        _tasks.insert(0 if first else len(_tasks), task)
    if _hooked_pid != os.getpid():
        _hooked_pid = os.getpid()
        atexit.register(_finish)
        # A forked multiprocessing child skips atexit, but runs these.
        if _in_multiprocessing_child():
            sys.modules["multiprocessing.util"].Finalize(None, _finish, exitpriority=0)
        # A child of Celery's pool skips both.
        if leaving := getattr(sys.modules.get("celery.signals"), "worker_process_shutdown", None):
            leaving.connect(_finish)


def _in_multiprocessing_child() -> bool:
    loaded = "multiprocessing.util" in sys.modules
    return loaded and sys.modules["multiprocessing"].parent_process() is not None


def in_pool_worker() -> bool:
    """`multiprocessing` ends its daemons, a pool's workers among them, with SIGTERM."""
    if not _in_multiprocessing_child():
        return False
    return bool(sys.modules["multiprocessing"].current_process().daemon)


def _finish(**_details: object) -> None:
    global _finished_pid
    if _finished_pid == os.getpid():
        return
    _finished_pid = os.getpid()
    for seconds in (GRACE_SECONDS, _LAST_WORD_SECONDS):
        deadline = time.monotonic() + seconds
        for done in [event for task in _tasks for event in task() or ()]:
            done.wait(max(0.0, deadline - time.monotonic()))
