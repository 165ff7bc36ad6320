"""Custom workflows. Steps that follow each other are one agent, and each fan-out branch another."""

from collections.abc import Callable, Iterable
from inspect import BoundArguments
from typing import Any
from weakref import WeakValueDictionary

from llama_index.core.workflow import Event, HumanResponseEvent

from agentguard import CircuitBreakerException, Guard, SettingsError
from agentguard.adapter import (
    Outcome,
    RunawayExit,
    Span,
    start_span,
)
from agentguard_llamaindex import _internals
from agentguard_llamaindex._nodes import Group, Node, Place, here, locate

_Progress = tuple[int, int] | None


class Flow(Group):
    """One run of any workflow."""

    steps: tuple[str, ...] = ()
    """The steps that matter, if not all do."""

    def __init__(self, span_id: str, place: Place, name: str, args: BoundArguments) -> None:
        super().__init__(span_id, place, name, "agent")
        self.start = args.arguments.get("start_event")
        """None if it resumes a saved context."""
        if self.span is not None and self.start is not None:
            self.span.bind()

    def open_step(self, span_id: str, step: str, args: BoundArguments) -> Node | None:
        raise NotImplementedError

    def exit(self, result: Any) -> None:
        self.close(outcome="cancelled" if result is None else None)


def place_of_flow(*components: object) -> Place:
    try:
        return locate(*components)
    except SettingsError:  # It would escape the workflow's own handling. The first call raises it.
        return Place(None, None, ())


def exit_to_trip(span: Span | None, error: BaseException | None) -> None:
    """A `RunawayExit` has ended the loop that it was for. Out of a step, it would hang the run."""
    if isinstance(error, RunawayExit) and span and span.trip:
        raise CircuitBreakerException(span.trip) from None


class _Branch:
    def __init__(self, trunk: "_Branch | None", start: _Progress = None) -> None:
        self.trunk, self._start = trunk, start
        self.steps: set[str] = set()
        self._anchor: Span | None = None

    def anchor(self, workflow: Span) -> Span:
        """The parent of its steps' spans, which makes them one agent."""
        if self._anchor is None:
            above = self.trunk.anchor(workflow) if self.trunk else workflow
            self._anchor = start_span(above, None, "branch", None, branch=True)
            # Only the first level: events that multiply without end must run out of steps.
            if self._start is not None and self.trunk and not self.trunk.trunk:
                self._anchor.fan_out(self._start)
            self._anchor.close()
        return self._anchor

    def rejoined_at(self, step: str) -> "_Branch":
        """A branch that comes back to a step from before its fan-out has been gathered."""
        branch = self.trunk
        while branch is not None and step not in branch.steps:
            branch = branch.trunk
        return branch or self


class Step(Node):
    may_exit = True

    def __init__(
        self, span_id: str, workflow: "Workflow", name: str, branch: _Branch, given: list[object]
    ) -> None:
        super().__init__(span_id, workflow)
        self.workflow, self.name, self.branch = workflow, name, branch
        self.events = 0
        self._given = [each for each in given if isinstance(each, Event)]
        branch.steps.add(name)
        if workflow.span is not None:
            self.span = start_span(branch.anchor(workflow.span), None, name, None)

    def wake(self, guard: Guard) -> Span | None:
        if self.span is None and (workflow := self.workflow.wake(guard)):
            self.span = start_span(self.branch.anchor(workflow), None, self.name, None)
        return self.span

    def emit(self, event: object) -> None:
        self.events += 1
        finished = self.span.progress if self.span else None
        self.workflow.senders[id(event)] = event, self, finished

    def exit(self, result: object) -> None:
        for event in result if isinstance(result, list) else () if result is None else [result]:
            self.emit(event)
        if result is None:
            self.workflow.silent |= {(self.name, id(event)): event for event in self._given}
        self.close()

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        super().close(error, outcome)
        if self.workflow.trip() is not None:
            self.workflow.stopped_steps.add(self.name)
        exit_to_trip(self.span, error)


class Workflow(Flow):
    def __init__(self, span_id: str, place: Place, workflow: Any, args: BoundArguments) -> None:
        super().__init__(span_id, place, type(workflow).__name__, args)
        self.senders: dict[int, tuple[object, Step, _Progress]] = {}
        """Who emitted each event that no step has taken yet, and after which step, by its id."""
        self.silent: WeakValueDictionary[tuple[str, int], Event] = WeakValueDictionary()
        """The events for which a step returned nothing, as it does when it waits."""
        self.stopped_steps: set[str] = set()
        self._trunk = _Branch(None)
        self._cancel: Callable[[], object] | None = _internals.canceller(workflow)
        _internals.report_sent_events(_on_sent)

    def trip(self) -> CircuitBreakerException | None:
        return CircuitBreakerException(self.span.trip) if self.span and self.span.trip else None

    def open_step(self, span_id: str, step: str, args: BoundArguments) -> Node | None:
        if step in self.stopped_steps and (trip := self.trip()):
            # It swallowed the trip, or is being retried by a policy that may never give up.
            if self._cancel is not None:
                cancel, self._cancel = self._cancel, None
                cancel()
            raise trip
        given = list(args.arguments.values())
        if self.span is not None and any(self._was_awaited(step, each) for each in given):
            self.span.discount_pause()
        return Step(span_id, self, step, self._branch_for(step, given), given)

    def _was_awaited(self, step: str, argument: object) -> bool:
        """It is a person's answer, or the event of a step that waited for one and runs again."""
        waited = self.silent.pop((step, id(argument)), None) is not None
        return waited or isinstance(argument, HumanResponseEvent)

    def _branch_for(self, name: str, given: Iterable[object]) -> _Branch:
        for argument in given:
            if argument is self.start and not self._trunk.steps:
                return self._trunk
            if sent := self.senders.pop(id(argument), None):
                _, sender, finished = sent
                if sender.events == 1:
                    return sender.branch.rejoined_at(name)
                return _Branch(sender.branch, finished)
        # A retry, a resume, or a second step that takes the same event.
        return _Branch(self._trunk)

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        self.senders.clear()
        super().close(error, outcome)


def _on_sent(event: object) -> None:
    node = here.get()
    while node is not None and not isinstance(node, Step | Flow):
        node = node.outer
    if isinstance(node, Step) and node.workflow.is_open:
        node.emit(event)


def open_workflow(span_id: str, workflow: Any, args: BoundArguments) -> Node | None:
    return Workflow(span_id, place_of_flow(), workflow, args)
