"""The call tree of a root invocation, which is tied to a run when its first call starts."""

import asyncio
import threading
import traceback
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from types import MappingProxyType
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import Struct, field

from agentguard.engine.sinks import Part
from agentguard.engine.spans import Kind, Outcome, Span
from agentguard.engine.trips import CircuitBreakerException, RunawayExit
from agentguard.tracking.continuation import Clue, worker
from agentguard.tracking.handlers import contained
from agentguard.tracking.lanes import Seat
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run
from agentguard.tracking.steps import Path
from agentguard.tracking.tree import Tree

NO_LABELS: Mapping[str, str] = MappingProxyType({})
TRIPS = (CircuitBreakerException, RunawayExit)

LATER: Any = None
"""The default of a field that is set before anything reads it."""

_dropped: deque["Frame"] = deque()


class Abandoned(BaseException):
    """Stands for the end that a framework never reported."""


class Frame(Struct, eq=False, weakref=True):
    """A piece of work that can hold others. It is a span only if it has a `kind`.

    Pass at most the fields up to `labels`. `kind` and `name` may change until `bind`.
    """

    parent: "Frame | None"
    policy: Policy | None
    name: str = ""
    kind: Kind | None = None
    entry: bool = False
    """The user's code called it directly: closing it raises a trip that was swallowed inside."""
    branch: bool = False
    """It runs beside its siblings, or does work again (a retry, a resume), so its calls do not
    count as repeats of theirs. What happens inside an agent or a tool is always counted apart."""
    labels: Mapping[str, str] = NO_LABELS

    is_open: bool = False
    open_children: int = 0
    order: int = field(default_factory=count().__next__)
    thread: int = field(default_factory=threading.get_ident)
    started_ns: int = 0
    tree: Tree = LATER
    path: Path = LATER
    run: Run | None = None
    """Set, with the four that follow, by `bind`."""
    span: Span | None = None
    holder: Span | None = None
    """The parent of the spans inside it: its own span, or the nearest above."""
    seat: Seat = LATER
    """Where it takes its own turn."""
    inner: Seat = LATER
    """Where the calls directly inside it take theirs."""
    _by_worker: WeakKeyDictionary[object, Seat] | None = None
    _fan_out: tuple[str, int] | None = None

    def __post_init__(self) -> None:
        parent, policy = self.parent, self.policy
        if parent is None or parent.tree.process.is_parent:
            tree = self._take_root()
        else:
            tree, self.path = parent.tree, parent.path
            if self.branch:
                self.seat = Seat()
            if self.entry:
                self._enter_from(parent)
            parent.open_children += 1
        if parent is not None and parent.labels:
            self.labels = {**parent.labels, **self.labels} if self.labels else parent.labels
        if policy is not None and policy not in tree.policies:
            tree.join(policy)
        self.tree = tree
        self.started_ns = tree.clock()
        self.is_open = True

    def __del__(self, dropped: deque["Frame"] = _dropped) -> None:
        # A finalizer can interrupt any lock's holder, so the closing is left to `reap`.
        if self.is_open:
            dropped.append(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.order}>"  # Its fields lead to prompts.

    def _take_root(self) -> Tree:
        reap()
        # A forked child keeps the limits, but the run stays the parent process's.
        policies = self.parent.tree.policies if self.parent else ()
        tree = Tree(policies or tuple(filter(None, [self.policy])))
        self.parent, self.entry, self.path = None, True, tree.path
        return tree

    def _enter_from(self, parent: "Frame") -> None:
        """Each thread or task that calls in from a frame's body is an agent of its own."""
        if not self.branch:
            if parent._by_worker is None:
                parent._by_worker = WeakKeyDictionary()
            self.seat = parent._by_worker.setdefault(worker(), Seat())
        if parent.open_children:
            self.fan_out(self.path.finished)

    def see(self, policy: Policy | None) -> None:
        """A further handler has seen this frame start: its Guard's limits apply too."""
        if self.tree.join(policy) and self.is_open:
            self._readmit()

    def _readmit(self) -> None:
        """Check again a call that was admitted under fewer Guards."""

    def fan_out(self, start: int) -> None:
        """Count this frame's steps on from `start`, whatever its siblings finish meanwhile."""
        self.path = Path(start, self.path)

    def start_of(self, fan_out: str) -> int:
        """The steps that had finished here when the first branch of `fan_out` began."""
        latest = self._fan_out
        if latest is None or latest[0] != fan_out:
            latest = self._fan_out = fan_out, self.path.finished
        return latest[1]

    def hand_off(self) -> None:
        """This agent passes control to a sibling, whose turns will count as following its own."""
        if self.run is not None:
            self.seat.relay = self.inner.lane

    def bind(self, clue: Clue | None = None) -> Run:
        """Find or start the run, and open the spans of this frame and of those above it."""
        parent = self.parent
        if self.kind == "agent":
            clue = None  # An agent's invocation is a run of its own.
        if parent is None:
            run = self.tree.find_run(clue, self.name, self.labels, self.started_ns)
        else:
            run = parent.run or parent.bind(clue)
        with run.lock:
            if self.run is None:
                self.run = run
                if parent is None:
                    self.tree.enter(run)
                    self.inner = self.seat = run.lanes.main
                else:
                    self.holder = parent.holder
                    self.inner = self.seat = self.seat or parent.inner
                if self.labels:
                    run.label(self.labels)
                if self.kind is not None:
                    self._begin(run, self.kind)
        return run

    def _begin(self, run: Run, kind: Kind) -> None:
        """It has joined `run`, whose lock is held."""
        if kind == "agent" and self.parent is not None:
            self.inner = Seat(self.seat.relay)
        self.holder = self.span = run.open_span(self.holder, kind, self.name, self.started_ns)

    def note(self, part: Part, value: object) -> None:
        """Record text for this frame's span, to be scrubbed and stored."""
        if self.run is not None and self.span is not None and self.is_open:
            self.run.note(self.span, part, value)

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        """End the frame, as `outcome` if `error` does not tell it. Raises only for an entry."""
        if self.tree.process.is_parent:
            self.is_open = False
            return
        if self.is_open:
            parent = self.parent
            try:
                if self.kind is not None or parent is None:
                    self._end(error, outcome or self._outcome(error))
            finally:
                self.is_open = False
                if parent is not None:
                    parent.open_children -= 1
        if self.entry:
            latch = self.tree.run and self.tree.run.latch
            if latch and isinstance(error, Exception | None) and not isinstance(error, TRIPS):
                raise CircuitBreakerException(latch) from error

    def _outcome(self, error: BaseException | None) -> Outcome:
        latched = self.run is not None and self.run.latch is not None
        if latched and (self.kind == "agent" or isinstance(error, TRIPS)):
            return "tripped"
        if error is None or (isinstance(error, SystemExit) and not error.code):
            return "ok"
        if isinstance(error, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit):
            return "cancelled"
        return "abandoned" if isinstance(error, Abandoned) else "error"

    def _end(self, error: BaseException | None, outcome: Outcome) -> None:
        run, span, error_type = self.run, self.span, None
        if error is not None and outcome == "error":
            error_type = type(error).__name__
            self.note("error", error_text(error))
        self.is_open = False
        if run is None:
            return
        with run.lock:
            if span is not None:
                if span.step:
                    self.path.reach(span.step)
                run.close_span(span, outcome, error_type)
            if self.parent is not None:
                if self.kind == "agent" and self.inner.lane:
                    run.lanes.deliver(self.inner.lane, self.seat, run.policies)
                return
            run.leave(outcome, error_type)
        self._by_worker = None
        failed = outcome not in ("ok", "interrupted")
        self.tree.part_from(run, for_good=failed and self.kind == "agent")


def error_text(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def reap() -> None:
    """Close the frames that were dropped while open."""
    while _dropped:
        with suppress(IndexError):  # Another thread took the last one.
            contained(_dropped.popleft().close)(Abandoned())
