"""A last chance to store and send what is queued, however the process ends."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from types import FrameType

GRACE_SECONDS = 1.5
_LAST_WORD_SECONDS = 0.1  # A second round, to store the count of what the first one lost.

Task = Callable[[], Iterable[threading.Event] | None]

_tasks: list[Task] = []
_hooked_pid: int | None = None
_finished = False


def before_exit(task: Task, *, first: bool = False) -> None:
    """Run `task` at exit, and wait for the events it returns; all tasks share `GRACE_SECONDS`."""
    global _hooked_pid, _finished
    if task not in _tasks:
        _tasks.insert(0 if first else len(_tasks), task)
    if _hooked_pid != os.getpid():
        _hooked_pid, _finished = os.getpid(), False
        atexit.register(_finish)
        # A forked multiprocessing child skips atexit, but runs these.
        util = sys.modules.get("multiprocessing.util")
        if util is not None and sys.modules["multiprocessing"].parent_process() is not None:
            util.Finalize(None, _finish, exitpriority=0)
    _catch_sigterm()


def _catch_sigterm() -> None:
    # A host with a handler of its own exits by its own route. The default skips atexit.
    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_sigterm)


def _on_sigterm(number: int, _frame: FrameType | None) -> None:
    # The interrupted frame may hold a lock that the tasks need, so they get their own thread.
    finisher = threading.Thread(target=_finish, name="agentguard-exit", daemon=True)
    finisher.start()
    finisher.join(GRACE_SECONDS + _LAST_WORD_SECONDS)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _finish() -> None:
    global _finished
    if _finished:
        return
    _finished = True
    for seconds in (GRACE_SECONDS, _LAST_WORD_SECONDS):
        deadline = time.monotonic() + seconds
        for done in [event for task in _tasks for event in task() or ()]:
            done.wait(max(0.0, deadline - time.monotonic()))
