"""The call tree of a root invocation, which is tied to a run when its first call starts."""

import asyncio
import threading
import traceback
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from weakref import WeakKeyDictionary

from agentguard.engine.sinks import Part
from agentguard.engine.spans import Kind, Outcome, Span
from agentguard.engine.trips import CircuitBreakerException, RunawayExit
from agentguard.runtime.forks import after_fork
from agentguard.tracking.continuation import Clue, callers, continuations, worker
from agentguard.tracking.handlers import contained
from agentguard.tracking.lanes import Seat
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run
from agentguard.tracking.steps import Path

NO_LABELS: Mapping[str, str] = {}
TRIPS = (CircuitBreakerException, RunawayExit)

_order = count()
_dropped: deque["Frame"] = deque()


class Abandoned(BaseException):
    """Stands for the end that a framework never reported."""


class Tree:
    """What the frames of one root invocation share. Set `run` early to resume that run."""

    __slots__ = (
        "clue",
        "path",
        "policies",
        "process",
        "replies",
        "run",
        "spans_found",
        "steps_found",
        "workers",
    )
    this_process = object()

    def __init__(self, policies: tuple[Policy, ...]) -> None:
        self.policies = policies
        self.process = Tree.this_process
        self.workers = callers()
        self.path = Path()
        self.replies = 0
        self.spans_found: int | None = None
        self.steps_found = 0
        self.run: Run | None = None
        self.clue: Clue | None = None
        """Set if a later call with no parent may continue the run."""


class Frame:
    """A piece of work that can hold others. It is a span only if it has a `kind`.

    `entry` marks a frame that the user's code called directly: closing it raises a trip that was
    swallowed inside. `branch` marks one that runs beside its siblings, or does work again (a
    retry, a resume), so that its calls do not count as repeats of theirs. What happens inside an
    agent or a tool is always counted apart. `kind` and `name` may change until `bind`.
    """

    __slots__ = (
        "__weakref__",
        "_by_worker",
        "_fan_out",
        "_inner",
        "_outer",
        "entry",
        "is_open",
        "kind",
        "labels",
        "name",
        "open_children",
        "order",
        "parent",
        "path",
        "run",
        "span",
        "started_ns",
        "thread",
        "tree",
    )

    parent: "Frame | None"
    kind: Kind | None
    labels: Mapping[str, str]
    path: Path
    tree: Tree

    def __init__(
        self,
        parent: "Frame | None",
        policy: Policy | None,
        name: str,
        *,
        kind: Kind | None = None,
        entry: bool = False,
        branch: bool = False,
        labels: Mapping[str, str] = NO_LABELS,
    ) -> None:
        self.is_open = False
        inherited: tuple[Policy, ...] = ()
        if parent is not None:
            labels = {**parent.labels, **labels} if labels else parent.labels
            if parent.tree.process is not Tree.this_process:
                # A forked child keeps the limits, but the run stays the parent process's.
                inherited, parent = parent.tree.policies, None
        self.parent, self.name, self.kind, self.labels = parent, name, kind, labels
        self.entry = entry or parent is None
        self.run: Run | None = None
        self.span: Span | None = None
        """Its own span or, if it has no kind, the nearest above it."""
        self.open_children = 0
        self.order = next(_order)
        self._inner: Seat | None = None
        self._outer: Seat | None = None
        self._by_worker: WeakKeyDictionary[object, Seat] | None = None
        self.tree = Tree(inherited) if parent is None else parent.tree
        self.path = self.tree.path if parent is None else parent.path
        self.thread = threading.get_ident()
        self._fan_out: tuple[str, int] | None = None
        if parent is None:
            reap()
        else:
            if branch:
                self._outer = Seat()
            elif entry:
                self._outer = parent._seat_of(worker())
            if entry and parent.open_children:
                self.fan_out(self.path.finished)
            parent.open_children += 1
        self._join(policy)
        self.started_ns = self.tree.policies[0].clock()
        self.is_open = True

    def __del__(self, dropped: deque["Frame"] = _dropped) -> None:
        # A finalizer can interrupt any lock's holder, so the closing is left to `reap`.
        if self.is_open:
            dropped.append(self)

    def see(self, policy: Policy | None) -> None:
        """A further handler has seen this frame start: its Guard's limits apply too."""
        if self._join(policy) and self.is_open:
            self._readmit()

    def _join(self, policy: Policy | None) -> bool:
        tree = self.tree
        if policy is None or policy in tree.policies:
            return False
        tree.policies += (policy,)
        if tree.run is not None:
            tree.run.join(policy)
        return True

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

    def _seat_of(self, caller: object) -> Seat:
        """Each thread or task that calls in from this frame's body is an agent of its own."""
        if self._by_worker is None:
            self._by_worker = WeakKeyDictionary()
        return self._by_worker.setdefault(caller, Seat())

    def outer_seat(self, run: Run) -> Seat:
        """Where this frame takes its own turn."""
        return self._outer or (self.parent.inner_seat(run) if self.parent else run.lanes.main)

    def inner_seat(self, run: Run) -> Seat:
        """Where the calls directly inside this frame take their turns."""
        if self._inner is None:
            if self.kind == "tool":
                self._inner = Seat()
            elif self.kind == "agent" and self.parent is not None:
                self._inner = Seat(self.outer_seat(run).relay)
            else:
                self._inner = self.outer_seat(run)
        return self._inner

    def hand_off(self) -> None:
        """This agent passes control to a sibling, whose turns will count as following its own."""
        if self.run is not None and self._inner is not None:
            self.outer_seat(self.run).relay = self._inner.lane

    def attach(self, clue: Clue | None = None) -> Run:
        """Find or start the run, and open the spans above this frame."""
        tree = self.tree
        if self.kind == "agent":
            clue = None  # An agent's invocation is a run of its own.
        if self.parent is not None:
            run = self.parent.run or self.parent.bind(clue)
            self.span = self.parent.span
        else:
            with continuations.lock:  # Parallel branches may race to be the first call.
                run = tree.run = tree.run or self._find_run(clue)
        return run

    def _find_run(self, clue: Clue | None) -> Run:
        tree, now, policy = self.tree, self.started_ns, self.tree.policies[0]
        found = continuations.find(clue, tree.workers, policy, now) if clue else None
        if found is None or found.latch is None:
            tree.clue, tree.spans_found = clue, len(found.record.spans) if found else None
        return found or Run(policy, self.name, self.labels, now)

    def bind(self, clue: Clue | None = None) -> Run:
        """Attach to the run, and open this frame's span if it has a kind."""
        run = self.attach(clue)
        with run.lock:
            if self.run is None:
                self._enter(run)
                if self.kind is not None:
                    self.span = run.open_span(self.span, self.kind, self.name, self.started_ns)
                    run.tell("span_started", self.span)
                self.run = run
        return run

    def _enter(self, run: Run) -> None:
        if self.parent is None:
            for policy in self.tree.policies:
                run.join(policy)
            run.enter()
            self.tree.path.outer, self.tree.steps_found = run.path, run.path.finished
        if self.labels:
            run.label(self.labels)

    def note(self, part: Part, value: object) -> None:
        """Record text for this frame's span, to be scrubbed and stored."""
        if self.run is not None and self._own_span is not None and self.is_open:
            self.run.tell("text", self._own_span, part, value)

    @property
    def _own_span(self) -> Span | None:
        return None if self.parent and self.span is self.parent.span else self.span

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        """End the frame, as `outcome` if `error` does not tell it. Raises only for an entry."""
        if self.tree.process is not Tree.this_process:
            self.is_open = False
            return
        if self.is_open:
            self._end(error, outcome or self._outcome(error))
        latch = self.tree.run.latch if self.entry and self.tree.run else None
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
        run, parent = self.run, self.parent
        error_type = None
        if error is not None and outcome == "error":
            error_type = type(error).__name__
            if self.kind is not None:
                self.note("error", error_text(error))
        self.is_open, self._by_worker = False, None
        if parent is not None:
            parent.open_children -= 1
        if run is None or (self.kind is None and parent is not None):
            return
        with run.lock:
            if span := self._own_span:
                self.path.reach(span.step or 0)
                run.close_span(span, outcome, error_type)
            if parent is None:
                run.leave(outcome, error_type)
            elif self.kind == "agent" and self._inner is not None and self._inner.lane:
                run.lanes.deliver(self._inner.lane, self.outer_seat(run), run.policies)
        if parent is None:
            self._part_from(run, outcome)

    def _part_from(self, run: Run, outcome: Outcome) -> None:
        tree = self.tree
        # A refusal does not extend the time in which the run can be continued.
        if tree.clue is not None and len(run.record.spans) != tree.spans_found:
            # One that held a whole conversation is an agent: running it again is a new run.
            clue = tree.clue if tree.replies < 2 else tree.clue._replace(identity=object())
            continuations.park(run, clue, tree.workers[0])
        elif self.kind == "agent" and outcome not in ("ok", "interrupted"):
            with run.lock:
                run.lanes.release()
        tree.clue, tree.workers = None, ()


def error_text(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def reap() -> None:
    """Close the frames that were dropped while open."""
    while _dropped:
        with suppress(IndexError):  # Another thread took the last one.
            contained(_dropped.popleft().close)(Abandoned())


def _disown_inherited_frames() -> None:
    Tree.this_process = object()


after_fork(_disown_inherited_frames)
