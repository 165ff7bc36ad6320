"""The span that the current code runs inside: how a run follows its work.

A context variable reaches the tasks that a block starts. It does not reach threads or a pool's
tasks, which are handed their span. Nor does it stay with a generator, which runs in the context
of whoever resumes it, so a block in a generator is found on the stack.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import NamedTuple, ParamSpec, TypeVar
from weakref import ref

from agentguard.runtime.state import after_fork
from agentguard.runtime.waiting import thread_or_task
from agentguard.tracking import _internals
from agentguard.tracking.model import ModelSpan
from agentguard.tracking.span import Span

P = ParamSpec("P")
T = TypeVar("T")

_QUEUED_NS = 60 * 10**9
"""How long after a trip the tasks that a run left behind are still refused."""


class _Block(NamedTuple):
    span: Span
    outer: "_Block | None"
    opener: "ref[object]"
    generator: int | None
    """The id of the generator's frame that it is in."""


_block: ContextVar[_Block | None] = ContextVar("agentguard_block", default=None)
_starters: ContextVar[tuple["ref[Span]", ...]] = ContextVar("agentguard_thread", default=())
"""The span that started this thread, and those around it. A thread keeps none of them alive."""
_pending: ContextVar[tuple[int, tuple["ref[ModelSpan]", ...]]] = ContextVar(
    "agentguard_pending", default=(0, ())
)
"""The calls that LangChain has announced from here, without making them the current span."""
_submitters: dict[int, Span] = {}
"""By thread, the span that submitted its pool's present task."""
_generators: dict[int, Span] = {}
"""By the id of a generator's frame, the span of the innermost block that is open in it."""

after_fork(_submitters.clear)

locators: list[Callable[[], Span | None]] = []
"""Each integration adds one that reads its framework's own context variable."""


def current() -> Span | None:
    """The innermost open span or, for work that a run has left behind, that run's root."""
    own, handed = _own(), _handed()
    if own is None or (handed and handed.is_open and handed.order > own.order):
        return handed
    return own


def set_pending_model(span: ModelSpan, batch_size: int | None) -> None:
    """Say that this thread or task is about to make the call of `span`, as one of a batch."""
    size, batch = _pending.get()
    if not len(batch) < size == batch_size:
        batch = ()
    _pending.set((batch_size or 1, (*batch, ref(span))))


def pending_model() -> ModelSpan | None:
    """The one model call that this code is making: started, and awaiting its reply."""
    size, batch = _pending.get()
    span = batch[0]() if size == 1 else None
    return span if span is not None and span.is_waiting else None


def _pending_batch() -> list[ModelSpan]:
    """The same, for a batch of any size."""
    return [span for each in _pending.get()[1] if (span := each()) and span.is_waiting]


def pending_models() -> list[ModelSpan]:
    """The calls that a request which is sent from here may belong to, by any adapter's account."""
    batch, inner = _pending_batch(), current()
    if inner is None or (batch and batch[0].order >= inner.order):
        return batch
    if type(inner) is ModelSpan and inner.is_waiting:
        return [inner]
    # A stream sends its request when it is first read, which may be in a span that began later.
    return [
        span
        for locate in locators
        if type(span := locate()) is ModelSpan and span.is_waiting and not _is_inside(inner, span)
    ]


def _is_inside(span: Span | None, outer: Span) -> bool:
    while span is not None and span is not outer:
        span = span.parent
    return span is outer


def parent_of_run(labels: Mapping[str, str]) -> Span | None:
    """What a `guard.run()` block joins. A thread may have gone on to serve somebody else."""
    span = current()
    if span is None or not span.is_open:
        return None
    if span is _starter() and span is not _own() and threading.get_ident() not in _submitters:
        known = {**(span.run.record.labels if span.run else {}), **span.labels}
        return span if labels.items() <= known.items() else None
    return span


def _own() -> Span | None:
    """The innermost span that this code opened itself, or whose context it has."""
    generator = _generators.get(_internals.running_frame(_generators)) if _generators else None
    found = [generator, _of_block(generator is not None), *[locate() for locate in locators]]
    innermost = tripped = None
    for span in filter(None, found):
        span = _nearest_open(span)
        if not span.is_open:
            tripped = span if _has_just_tripped(span) else tripped
        elif innermost is None or span.order > innermost.order:
            innermost = span
    return innermost or tripped


def _of_block(in_generator: bool) -> Span | None:
    block, left_behind = _block.get(), None
    while block is not None:
        if block.span.is_open and block.generator is None:
            return block.span
        # A generator leaves its block in its consumer's context. The stack has shown whether it
        # is running, so here a block counts only for the tasks that it started.
        started = block.opener() is not thread_or_task()
        if started and not (in_generator or threading.get_ident() in _submitters):
            if block.span.is_open:
                return _awaited(block).span
            left_behind = left_behind or block.span
        block = block.outer
    return left_behind


def _awaited(block: _Block) -> _Block:
    """Of the generators that one task reads in turn, the one that it is waiting for."""
    opener = block.opener()
    rivals: dict[int, _Block] = {}
    each: _Block | None = block
    while each is not None and each.generator is not None and each.opener() is opener:
        if each.span.is_open:
            rivals.setdefault(each.generator, each)
        each = each.outer
    return rivals.get(_internals.awaited_frame(opener, rivals), block) if len(rivals) > 1 else block


def _handed() -> Span | None:
    submitter = _submitters.get(threading.get_ident())
    return _nearest_open(submitter) if submitter else _starter()


def _starter() -> Span | None:
    for reference in _starters.get():
        if (span := reference()) and span.is_open:
            return span
    return None


def _nearest_open(span: Span) -> Span:
    while not span.is_open and span.parent is not None:
        span = span.parent
    return span


def _has_just_tripped(root: Span) -> bool:
    run = root.invocation.run
    if run is None or run.trip is None:
        return False
    return run.record.ended_ns is None or run.clock() - run.record.ended_ns < _QUEUED_NS


@contextmanager
def within(span: Span) -> Iterator[None]:
    """Make `span` the parent of all that the caller's `with` block starts."""
    frame, outer = _internals.generator_of_block(), _block.get()
    while outer is not None and not outer.span.is_open:
        outer = outer.outer
    block = _Block(span, outer, ref(thread_or_task()), frame)
    token = _block.set(block)
    around = _generators.get(frame or 0)
    if frame is not None:
        _generators[frame] = span
    try:
        yield
    finally:
        if frame is not None and around is not None:
            _generators[frame] = around
        elif frame is not None:
            del _generators[frame]
        if frame is None:
            with suppress(ValueError):  # The collector may close a coroutine in another context.
                _block.reset(token)
        else:
            _unlink(block)


def _unlink(ended: _Block) -> None:
    """Generators end in any order, and in whichever context resumes them."""
    later, block = [], _block.get()
    while block is not None and block.span is not ended.span:
        later.append(block)
        block = block.outer
    if block is not None:
        rest = block.outer
        for each in reversed(later):
            rest = each._replace(outer=rest)
        _block.set(rest)


@cache
def follow_threads() -> None:
    """From now on, the threads and pool tasks that a run starts belong to it."""
    _internals.hook_threads(_for_thread, _for_task)


def _followed() -> Span | None:
    span = current()
    if (call := pending_model()) and (span is None or call.order > span.order):
        span = call  # Its model may send the request from another thread.
    return span if span is not None and span.invocation.watches_http else None


def _for_thread() -> Callable[[], object] | None:
    """What a thread that is started here must call first."""
    span = _followed()
    return partial(_starters.set, _with_those_around(span)) if span else None


def _with_those_around(span: Span | None) -> tuple["ref[Span]", ...]:
    spans = []
    while span is not None:
        spans.append(ref(span))
        span = span.parent
    return tuple(spans)


def _for_task(work: Callable[P, T]) -> Callable[P, T]:
    """`work`, as a pool must run it. It may bring a context of its own, without our variables."""
    if (span := _followed()) is None:
        return work

    def task(*args: P.args, **kwargs: P.kwargs) -> T:
        _submitters[threading.get_ident()] = span
        token = _starters.set(_with_those_around(span))  # For what it hands on with its context.
        try:
            return work(*args, **kwargs)
        finally:
            _starters.reset(token)
            _submitters.pop(threading.get_ident(), None)

    return task
