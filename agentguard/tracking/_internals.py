"""What we use of Python beyond its public API, so that a run can follow its work.

Python has no hook for a new thread or a pool's task, and copies no context into them, so we wrap
the methods that start them. Outside a run, each passes straight through. And only the stack tells
which generator is running, or which tool.
"""

import gc
import inspect
import sys
import threading
from collections.abc import Callable, Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from functools import wraps
from types import AsyncGeneratorType, FrameType
from typing import Any

import _agentguard_boot

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_ENTERING = ("__enter__", "__aenter__")
_STEPS = ("async_generator_asend", "anext_awaitable")
_POOLS = ("concurrent.futures.", "multiprocessing.", "anyio.")
_POOL_METHODS = ("apply_async", "_map_async", "imap", "imap_unordered")


def _module(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")) if frame else ""


def generator_of_block() -> int | None:
    """The id of the frame that is entering a `with` block of ours, if it is a generator's.

    A context manager or a test's fixture is a generator too, but means its consumer to be inside.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (
        "contextlib"
        in (_module(frame), frame.f_code.co_flags & _GENERATOR and _module(frame.f_back))
        or frame.f_code.co_name in _ENTERING
    ):
        frame = frame.f_back
    if frame is None or not frame.f_code.co_flags & _GENERATOR or "pytest" in _module(frame.f_back):
        return None
    return id(frame)


def running_frame(among: Container[int]) -> int:
    """The id of the innermost frame on the stack that is `among` these, or 0."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and id(frame) not in among:
        frame = frame.f_back
    return id(frame) if frame else 0


def running_functions(names: Container[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the variables of each of these on the stack, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name in names:
            yield frame.f_code.co_name, dict(frame.f_locals)
        frame = frame.f_back


def awaited_frame(task: Any, among: Container[int]) -> int:
    """The same, for the async generators that another task is waiting in."""
    found, link = 0, task.get_coro() if hasattr(task, "get_coro") else None
    while link is not None:
        if isinstance(link, AsyncGeneratorType):
            found = id(link.ag_frame) if id(link.ag_frame) in among else found
            link = link.ag_await
        elif type(link).__name__ in _STEPS:  # These have no attribute for what they drive.
            link = next(iter(gc.get_referents(link)), None)
        else:
            link = getattr(link, "cr_await", None)
    return found


def hook_threads(
    for_thread: Callable[[], Callable[[], object] | None], for_task: Callable[[Any], Any]
) -> None:
    thread: Any = threading.Thread
    their_start = thread.start

    @wraps(their_start)
    def start(self: Any) -> None:
        if not _serves_everyone(self) and (first := for_thread()):
            _run_after(first, self)
        their_start(self)

    thread.start = start
    _hook_pool(ThreadPoolExecutor, ["submit"], for_task)
    _agentguard_boot.when_imported(
        "multiprocessing.pool",
        lambda: _hook_pool(sys.modules["multiprocessing.pool"].ThreadPool, _POOL_METHODS, for_task),
    )
    _agentguard_boot.when_imported("gevent", lambda: _hook_greenlets(for_thread))


def _hook_greenlets(for_thread: Callable[[], Callable[[], object] | None]) -> None:
    """A greenlet begins with an empty context, as a thread does. A patched thread is one too."""

    def spawned(greenlet: Any) -> None:
        is_a_thread = isinstance(getattr(greenlet._run, "__self__", None), threading.Thread)
        if not is_a_thread and (first := for_thread()):
            greenlet.gr_context = (greenlet.gr_context or Context()).copy()
            greenlet.gr_context.run(first)

    sys.modules["gevent"].Greenlet.add_spawn_callback(spawned)


def _serves_everyone(thread: Any) -> bool:
    """A pool's worker, or one of our own."""
    origin = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None) or ""
    return bool(origin.startswith(_POOLS) or thread.name.startswith("agentguard"))


def _run_after(first: Callable[[], object], thread: Any) -> None:
    own, their_run = vars(thread).get("run"), thread.run

    def run() -> None:
        if own is None:
            vars(thread).pop("run", None)  # It would tie the thread into a cycle.
        first()
        their_run()

    thread.run = run


def _hook_pool(pool: Any, methods: Any, for_task: Callable[[Any], Any]) -> None:
    def carrying(theirs: Any) -> Any:
        @wraps(theirs)
        def submit(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if args:
                args = for_task(args[0]), *args[1:]
            elif "func" in kwargs:
                kwargs["func"] = for_task(kwargs["func"])
            return theirs(self, *args, **kwargs)

        return submit

    for name in methods:
        setattr(pool, name, carrying(getattr(pool, name)))
