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

from agentguard.engine.records import Kind, Outcome, SpanRecord
from agentguard.engine.sinks import Part
from agentguard.engine.trips import TRIPS, CircuitBreakerException
from agentguard.runtime.faults import contained
from agentguard.tracking.agents import Seat
from agentguard.tracking.continuation import Clue, worker
from agentguard.tracking.invocation import Nest, Tree
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run
from agentguard.tracking.steps import Path

NO_LABELS: Mapping[str, str] = MappingProxyType({})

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
    span: SpanRecord | None = None
    seat: Seat = LATER
    """Where it takes its turn, once it has a run."""
    nest: Nest | None = None
    """Set when something inside it first needs the run."""
    _by_worker: WeakKeyDictionary[object, Seat] | None = None
    _fan_out: tuple[str, int] | None = None

    def __post_init__(self) -> None:
        parent = self.parent
        if parent is None or (tree := parent.tree).process.is_parent:
            tree = self._take_root()
        else:
            self.path = parent.path
            if self.entry or self.branch:
                self._sit_apart(parent)
            if parent.labels:
                self.labels = {**parent.labels, **self.labels}
            parent.open_children += 1
        if self.policy not in tree.policies:
            tree.join(self.policy)
        self.tree, self.started_ns, self.is_open = tree, tree.clock(), True

    def __del__(self, dropped: deque["Frame"] = _dropped) -> None:
        # A finalizer can interrupt any lock's holder, so the closing is left to `reap`.
        if self.is_open:
            dropped.append(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.order}>"  # Its fields lead to prompts.

    def _take_root(self) -> Tree:
        reap()
        policies = tuple(filter(None, [self.policy]))
        if self.parent is not None:  # A forked child keeps the limits, but not the run.
            policies, self.labels = self.parent.tree.policies, {**self.parent.labels, **self.labels}
        tree = Tree(policies)
        self.parent, self.entry, self.path = None, True, tree.path
        return tree

    def _sit_apart(self, parent: "Frame") -> None:
        if self.branch:
            self.seat = Seat()
        else:  # Each thread or task that calls in from a frame's body is an agent of its own.
            if parent._by_worker is None:
                parent._by_worker = WeakKeyDictionary()
            self.seat = parent._by_worker.setdefault(worker(), Seat())
        if self.entry and parent.open_children:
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
        if self.nest is not None:
            self.seat.relay = self.nest.seat.lane

    def bind(self, clue: Clue | None = None) -> Run:
        """Find or start the run, and open the spans of this frame and of those above it."""
        return (self.nest or self._open_nest(clue)).run

    def _attach(self, clue: Clue | None) -> Nest:
        """Join the run, and return the nest that this frame is in."""
        parent = self.parent
        if parent is None:
            outer = self.tree.enter(clue, self.name, self.labels, self.started_ns)
        else:
            outer = parent.nest or parent._open_nest(clue)
        if self.seat is None:
            self.seat = outer.seat
        if self.labels:
            outer.run.label(self.labels)
        self.run = outer.run
        return outer

    def _open_nest(self, clue: Clue | None) -> Nest:
        if self.kind is None:
            outer = self._attach(clue)
            self.nest = outer if self.seat is outer.seat else Nest(outer.run, outer.span, self.seat)
            return self.nest
        # An agent's invocation is a run of its own.
        outer = self._attach(None if self.kind == "agent" else clue)
        with outer.run.lock:
            self.nest = self.nest or self._build_nest(outer, self.kind)
        return self.nest

    def _build_nest(self, outer: Nest, kind: Kind) -> Nest:
        self.span = outer.run.open_span(outer.span, kind, self.name, self.started_ns)
        nested = kind == "agent" and self.parent is not None
        return Nest(outer.run, self.span, Seat(self.seat.relay) if nested else self.seat)

    def note(self, part: Part, value: object) -> None:
        """Record text for this frame's span, to be scrubbed and stored."""
        if self.run is not None and self.span is not None and self.is_open:
            self.run.tell("text", self.span, part, value)

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        """End the frame, as `outcome` if `error` does not tell it. Raises only for an entry."""
        parent = self.parent
        if self.is_open:
            if parent is not None:
                parent.open_children -= 1
            if (self.kind is None and parent is not None) or self.tree.process.is_parent:
                self.is_open = False
            else:
                self._end(error, outcome or self._outcome(error))
        if self.entry and not self.tree.process.is_parent:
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
        error_type = None
        if error is not None and outcome == "error":
            error_type = type(error).__name__
            self.note("error", error_text(error))
        self.is_open = False
        run = self.run
        if run is not None:
            if self.span is not None:
                run.close_span(self.span, self.path, outcome, error_type)
            if self.parent is None:
                self._leave(run, outcome, error_type)
            elif self.kind == "agent" and self.nest and self.nest.seat.lane:
                with run.lock:
                    run.lanes.deliver(self.nest.seat.lane, self.seat, run.policies)

    def _leave(self, run: Run, outcome: Outcome, error_type: str | None) -> None:
        self._by_worker = None
        with run.lock:
            run.leave(outcome, error_type)
        failed = outcome not in ("ok", "interrupted")
        self.tree.part_from(run, for_good=failed and self.kind == "agent")


def error_text(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def reap() -> None:
    """Close the frames that were dropped while open."""
    while _dropped:
        with suppress(IndexError):  # Another thread took the last one.
            contained(_dropped.popleft().close)(Abandoned())
