"""A span: one piece of work in progress, in the call tree of its invocation."""

import asyncio
import threading
import traceback
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from types import MappingProxyType
from typing import Any, Self, TypedDict
from weakref import WeakKeyDictionary

from msgspec import Struct, field

from agentguard.engine.conversations import Standing
from agentguard.engine.records import Kind, Outcome, SpanRecord
from agentguard.engine.sinks import Part
from agentguard.engine.trips import TRIPS, CircuitBreakerException, Trip
from agentguard.runtime import faults
from agentguard.runtime.waiting import thread_or_task
from agentguard.tracking.agents import Agent
from agentguard.tracking.continuation import Clue, callers, continuations
from agentguard.tracking.invocation import Invocation
from agentguard.tracking.lines import Line, Progress
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Path, Run
from agentguard.tracking.spawning import holder_of_steps

NO_LABELS: Mapping[str, str] = MappingProxyType({})

LATER: Any = None
"""The default of a field that is set before anything reads it."""

_dropped: deque["Span"] = deque()


class Abandoned(BaseException):
    """Stands for the end that a framework never reported."""


class Placement(TypedDict, total=False):
    """What an adapter may say of any span that it starts. `Span` explains each."""

    entry: bool
    branch: bool
    labels: Mapping[str, str]
    may_exit: bool


class Span(Struct, eq=False, weakref=True):
    """Only one with a `kind` is recorded; the rest give the tree its shape.

    Pass at most the fields up to `may_exit`, then call `open`. A span joins its run only when
    it is bound, or something inside it needs the run, so `kind` and `name` may change until then.
    """

    parent: "Span | None"
    name: str = ""
    kind: Kind | None = None
    entry: bool = False
    """The user's code called it directly: closing it raises a trip that was swallowed inside."""
    branch: bool = False
    """It runs beside its siblings, or does work again (a retry, a resume), so its calls do not
    count as repeats of theirs. What happens inside an agent or a tool is always counted apart."""
    labels: Mapping[str, str] = NO_LABELS
    may_exit: bool = True
    """False where a `BaseException`, such as `RunawayExit`, could hang the framework."""

    is_open: bool = False
    open_children: int = 0
    order: int = field(default_factory=count().__next__)
    thread: int = field(default_factory=threading.get_ident)
    started_ns: int = 0
    invocation: Invocation = LATER
    path: Path = LATER
    line: Line = LATER
    """The line of work that its own step, if it is one, belongs to."""
    line_step: int = 0
    """Its step in that line, if it takes one."""
    called_a_model: bool = False
    run: Run | None = None
    record: SpanRecord | None = None
    above: SpanRecord | None = None
    """The record of the nearest span around it that has one."""
    agent: Agent = LATER
    """Whose turn it takes."""
    inner_agent: Agent | None = None
    """Whose turns the spans inside it take. It is set by `bind`."""
    _by_caller: WeakKeyDictionary[object, Agent] | None = None
    _fan_out: tuple[str, Progress] | None = None
    _inner_line: Line | None = None
    _standing: Standing | None = None
    _open_steps: int = 0
    """Its share of its run's `Agents.open_steps`."""

    def __del__(self, dropped: deque["Span"] = _dropped) -> None:
        # A finalizer can interrupt any lock's holder, so the closing is left to `reap`.
        if self.is_open:
            dropped.append(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.order}>"  # Its fields lead to prompts.

    # Starting.

    def open(self, policy: Policy | None) -> Self:
        """Take a place in the tree. A span with a parent needs no `policy` of its own."""
        parent = self.parent
        if parent is None or parent.invocation.is_inherited:
            self._become_root()
        else:
            self.invocation, self.path = parent.invocation, parent.path
            self.line = parent._inner_line or parent._begin_inner_line()
            if self.entry or self.branch:
                self._take_own_agent(parent)
            if self.kind != "tool" and parent.kind and (self.entry or parent.kind == "tool"):
                self.line = Line(self.line.finished, None, self.order)  # An independent invocation.
            if parent.labels:
                self.labels = {**parent.labels, **self.labels}
            parent.open_children += 1
        if policy not in self.invocation.policies:
            self.invocation.add_policy(policy)
        self.started_ns, self.is_open = self.invocation.policies[0].clock(), True
        return self

    def _become_root(self) -> None:
        reap()
        self.invocation = Invocation(callers())
        if self.parent is not None:  # A forked child keeps the limits, but not the run.
            for policy in self.parent.invocation.policies:
                self.invocation.add_policy(policy)
            self.labels = {**self.parent.labels, **self.labels}
        self.parent, self.entry, self.path = None, True, self.invocation.path
        self.line = Line(0, None, self.order)

    def _take_own_agent(self, parent: "Span") -> None:
        if self.branch:
            self.agent = Agent()
        else:  # Each thread or task that calls in from a span's body is an agent of its own.
            if parent._by_caller is None:
                parent._by_caller = WeakKeyDictionary()
            self.agent = parent._by_caller.setdefault(thread_or_task(), Agent())
        if self.entry and parent.open_children:
            self.fan_out(self.progress)

    def _begin_inner_line(self) -> Line:
        """What a tool or a sub-agent does goes on from its caller's steps, and adds none."""
        line = self.line
        if self.kind == "tool" or (self.kind == "agent" and self.parent is not None):
            begun = self.order if line.begun >= 0 else -1
            line = Line(max(line.finished, self.line_step), None, begun)
        self._inner_line = line
        return line

    def join_run(self, clue: Clue | None) -> Run:
        """Find or start the run, and bind the spans above this one."""
        parent = self.parent
        if parent is None:
            run = self.invocation.enter(clue, self.name, self.labels, self.started_ns)
            self.agent = self.agent or run.agents.main
            self.line.reach(run.agents.left_at)
            run.agents.take_over(self.started_ns)
        else:
            run = parent.bind(clue)
            self.agent = self.agent or parent.inner_agent or parent.agent
            self.above = parent.record or parent.above
        if self.labels:
            run.label(self.labels)
        self.run = run
        return run

    def bind(self, clue: Clue | None = None) -> Run:
        """Join the run, and begin this span's record."""
        if self.run is not None and self.inner_agent is not None:
            return self.run
        run = self.join_run(None if self.kind == "agent" else clue)  # An agent continues no run.
        with run.lock:
            self.inner_agent = self.inner_agent or self._begin(run)
        return run

    def _begin(self, run: Run) -> Agent:
        """Begin the record, and return the agent of the spans inside."""
        if self.kind is not None:
            self.begin_record(run)
        nested = self.kind == "agent" and self.parent is not None
        return Agent(self.agent.relay) if nested else self.agent

    def begin_record(self, run: Run, step: int | None = None) -> SpanRecord:
        """`step` is from `next_step`. The record gets its place on the run's longest path."""
        assert self.kind is not None
        if step is not None:
            self.line_step = max(step, self._standing.step if self._standing else 0)
            step = max(self.path.finished, self.invocation.steps_found) + 1
        self.record = run.open_span(self.above, self.kind, self.name, self.started_ns, step)
        return self.record

    def add_policy(self, policy: Policy | None) -> None:
        """A further handler has seen this span start: its Guard's limits apply too."""
        if self.invocation.add_policy(policy) and self.is_open and self.run is not None:
            try:
                self._admit_again(self.run)
            except CircuitBreakerException as trip:
                self.fail_to_start(trip)

    def _admit_again(self, run: Run) -> None:
        """Check a call that was admitted under fewer Guards."""

    def fail_to_start(self, error: BaseException) -> None:
        """Close a call that never began, since no framework will. Our own fault does not raise."""
        if isinstance(error, TRIPS):
            if self.record is not None:
                self.record.ran = False
            self.close(error)
        if isinstance(error, TRIPS) or not isinstance(error, Exception):
            raise error
        faults.bug(type(self).__name__, error)
        self.entry = False
        self.close(outcome="abandoned")

    # Steps, agents and trips.

    def next_step(self) -> int:
        """In its line of work. Calls that overlap share a step."""
        return self.line.finished + 1

    def standing(self, run: Run) -> Standing:
        """This model call is about to be made. Tell the spans around it, and learn from them."""
        holder, recursive = holder_of_steps(self._tell_callers())
        if holder is not None and holder.is_open:
            holder._open_steps += 1
            run.agents.open_steps += 1
        spawned = run.agents.open_steps if recursive else 0
        self._standing = Standing(self.next_step(), self.order, self.line.begun, spawned)
        return self._standing

    def _tell_callers(self) -> list[tuple[object, "Span"]]:
        """Returns the tools and sub-agents among them, innermost first, each with its kind."""
        nested: list[tuple[object, Span]] = []
        span = self.parent
        while span is not None:
            span.called_a_model, above = True, span.parent
            if above is not None and span.kind in ("tool", "agent"):
                # Frameworks give every unnamed agent one name, so its caller's counts too.
                nested.append((span.name if span.kind == "tool" else (above.name, span.name), span))
            span = above
        return nested

    @property
    def progress(self) -> Progress:
        return Progress(self.path.finished, self.line.finished)

    def fan_out(self, start: tuple[int, int]) -> None:
        """Count this span's steps on from `start`, whatever its siblings finish meanwhile."""
        in_run, in_line = start
        self.path, self.line = Path(in_run, self.path), Line(in_line, self.line)

    def start_of(self, fan_out: str) -> Progress:
        """The steps that had finished in here when the first branch of `fan_out` began."""
        latest = self._fan_out
        if latest is None or latest[0] != fan_out:
            line = self._inner_line or self._begin_inner_line()
            latest = self._fan_out = fan_out, Progress(self.path.finished, line.finished)
        return latest[1]

    def reject_reply(self) -> None:
        """The framework could not parse the reply that it has just been given."""
        if (run := self.invocation.run) and (exchange := run.agents.conversations.latest):
            exchange.rejected = True

    def hand_off(self) -> None:
        """This agent passes control to a sibling, whose turns will count as following its own."""
        if self.inner_agent is not None:
            self.agent.relay = self.inner_agent.history

    @property
    def is_bound(self) -> bool:
        return self.run is not None

    @property
    def trip(self) -> Trip | None:
        """What stopped its run."""
        run = self.invocation.run
        return run.trip if run else None

    def raise_if_tripped(self) -> None:
        if run := self.invocation.run:
            run.raise_if_tripped(may_exit=self.may_exit)

    def note(self, part: Part, value: object) -> None:
        """Record text for this span, to be scrubbed and stored."""
        if self.run is not None and self.record is not None and self.is_open:
            self.run.tell("text", self.record, part, value)

    # Pausing.

    @property
    def unfinished(self) -> set[str]:
        """The adapter's names for the run's work that failed or paused, and will run again."""
        run = self.invocation.run
        return run.unfinished if run else set()

    def discount_pause(self) -> None:
        """It goes on with work that has been waiting for a person."""
        if run := self.invocation.run:
            run.discount_pause()

    def suspend(self, keys: Sequence[Hashable]) -> None:
        """Keep the run, so that a later invocation can `resume` it by any of `keys`."""
        if run := self.invocation.run:
            continuations.suspend(run, keys)

    def resume(self, key: Hashable, *, wanted: bool = True) -> bool:
        """Continue the run suspended under `key`, if there is one. Unless `wanted`, forget it."""
        if self.invocation.run is not None:
            return False
        run = continuations.take_suspended(key, self.started_ns)
        if run is None or not wanted:
            return False
        run.discount_pause()
        self.invocation.run = run
        return True

    # Ending.

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        """End the span, as `outcome` if `error` does not tell it. Closing it again is harmless.

        It raises only for an entry. A span that is dropped while open ends as abandoned.
        """
        parent = self.parent
        if self.is_open:
            if parent is not None:
                parent.open_children -= 1
            if self.line_step:
                self._count_step()
            if (self.kind is None and parent is not None) or self.invocation.is_inherited:
                self.is_open = False
            else:
                self._end(error, outcome or self._outcome(error))
        if self.entry and (trip := self.trip) and not self.invocation.is_inherited:
            swallowed = isinstance(error, Exception | None) and not isinstance(error, TRIPS)
            if swallowed:
                raise CircuitBreakerException(trip) from error

    def _count_step(self) -> None:
        self.line.reach(self.line_step)

    def _outcome(self, error: BaseException | None) -> Outcome:
        if self.run and self.run.trip and (self.kind == "agent" or isinstance(error, TRIPS)):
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
        if (run := self.run) is None:
            return
        if self.record is not None:
            run.close_span(self.record, self.path, outcome, error_type)
        if self._open_steps:
            with run.lock:
                run.agents.open_steps -= self._open_steps
        if self.parent is None:
            self._by_caller = None
            run.agents.left_at = max(run.agents.left_at, self.line.finished)
            run.agents.hand_over(run.clock())
            run.leave(outcome, error_type)
            failed = outcome not in ("ok", "interrupted")
            self.invocation.leave(run, for_good=failed and self.kind == "agent")
        elif self.kind == "agent" and self.inner_agent:
            if self.called_a_model and self.parent.kind is None:
                # A graph's node is one step, however many sub-agents it ran.
                self.parent.line_step = self.next_step()
            if self.inner_agent.history:
                with run.lock:
                    self.agent.hear_from(self.inner_agent.history, run.policies, outcome == "ok")


def error_text(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def reap() -> None:
    """Close the spans that were dropped while open."""
    while _dropped:
        with suppress(IndexError):  # Another thread took the last one.
            faults.contained(_dropped.popleft().close)(Abandoned())
