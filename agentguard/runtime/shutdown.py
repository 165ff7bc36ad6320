"""A last chance to store and send what is queued, however the process ends."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType
from typing import Literal

GRACE_SECONDS = 1.5
_LAST_WORD_SECONDS = 0.1  # A second round, to store the count of what the first one lost.

Task = Callable[[], Iterable[threading.Event] | None]

_tasks: list[Task] = []
_hooked_pid: int | None = None
_state: Literal["running", "finishing", "finished"] = "running"
_terminated = False
_forking = threading.local()
_raise_signal: Callable[[int], None] | None = None
"""What `signal.raise_signal` was, if we have wrapped it."""


def before_exit(task: Task, *, first: bool = False) -> None:
    """Run `task` at exit, and wait for the events it returns; all tasks share `GRACE_SECONDS`."""
    global _hooked_pid, _state
    if task not in _tasks:
        _tasks.insert(0 if first else len(_tasks), task)
    if _hooked_pid != os.getpid():
        _hooked_pid, _state = os.getpid(), "running"
        atexit.register(_finish)
        # A forked multiprocessing child skips atexit, but runs these.
        if _in_multiprocessing_child():
            sys.modules["multiprocessing.util"].Finalize(None, _finish, exitpriority=0)
        # A child of Celery's pool skips both.
        if leaving := getattr(sys.modules.get("celery.signals"), "worker_process_shutdown", None):
            leaving.connect(_finish)
    catch_sigterm()
    if _in_multiprocessing_child():
        _insist_on_sigterm()


def _in_multiprocessing_child() -> bool:
    loaded = "multiprocessing.util" in sys.modules
    return loaded and sys.modules["multiprocessing"].parent_process() is not None


def _insist_on_sigterm() -> None:
    """Python misses a signal that lands just as it blocks, and a pool's worker then hangs.

    The wake-up file still hears of it, so a thread sends it again until the handler has run.
    """
    main = threading.main_thread()
    ours = signal.getsignal(signal.SIGTERM) is _on_sigterm
    if sys.platform == "win32" or threading.current_thread() is not main or not ours:
        return
    heard, told = os.pipe()
    os.set_blocking(told, False)
    if (taken := signal.set_wakeup_fd(told, warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(taken)
        os.close(heard)
        os.close(told)
        return

    def insist() -> None:
        while signal.SIGTERM not in os.read(heard, 64):
            pass
        time.sleep(0.05)
        while not _terminated and signal.getsignal(signal.SIGTERM) is _on_sigterm:
            signal.pthread_kill(main.ident or 0, signal.SIGTERM)
            time.sleep(0.05)

    threading.Thread(target=insist, name="agentguard-sigterm", daemon=True).start()


def _hold_sigterm() -> None:
    """Python forgets a signal that a child catches while it is being forked, so let it wait."""
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _release_sigterm(*, in_child: bool) -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        if in_child:  # It has nothing queued, so it dies at once until it records something.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_sigterm,
        after_in_parent=lambda: _release_sigterm(in_child=False),
        after_in_child=lambda: _release_sigterm(in_child=True),
    )


def catch_sigterm() -> None:
    """The default action of SIGTERM skips atexit. A host's own handler is left in charge."""
    global _raise_signal
    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_sigterm)
    elif _raise_signal is None and signal.getsignal(signal.SIGTERM) is not _on_sigterm:
        # Once its last request is served, uvicorn restores the default action and raises the
        # signal again. That call is the only moment between the two.
        _raise_signal, signal.raise_signal = signal.raise_signal, _finish_and_raise


def _on_sigterm(_number: int, _frame: FrameType | None) -> None:
    global _terminated
    _terminated = True
    if _state == "finishing":  # It interrupted `_finish`, which ends within the grace.
        return
    if _state == "running":
        _finish_aside()
    _terminate()


def _terminate() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    (_raise_signal or signal.raise_signal)(signal.SIGTERM)


def _finish_and_raise(number: int, /) -> None:
    assert _raise_signal is not None
    if number == signal.SIGTERM and signal.getsignal(number) is signal.SIG_DFL:
        _finish_aside()
    _raise_signal(number)


def _finish_aside() -> None:
    # The interrupted frame may hold a lock that the tasks need, so they get their own thread.
    finisher = threading.Thread(target=_run_tasks, name="agentguard-exit", daemon=True)
    with suppress(RuntimeError):  # With no thread to be had, the signal must still take effect.
        finisher.start()
        finisher.join(GRACE_SECONDS + _LAST_WORD_SECONDS)


def _finish(**_details: object) -> None:
    global _state
    if _state != "running":
        return
    _state = "finishing"
    try:
        _run_tasks()
    finally:
        _state = "finished"
        if _terminated:
            _terminate()


def _run_tasks() -> None:
    for seconds in (GRACE_SECONDS, _LAST_WORD_SECONDS):
        deadline = time.monotonic() + seconds
        for done in [event for task in _tasks for event in task() or ()]:
            done.wait(max(0.0, deadline - time.monotonic()))
