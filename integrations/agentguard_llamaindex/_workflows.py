"""Custom workflows. Steps that follow each other are one agent, and each fan-out branch another."""

from collections.abc import Callable, Iterable
from inspect import BoundArguments
from typing import Any

from agentguard.engine.records import Outcome
from agentguard.engine.trips import CircuitBreakerException, RunawayExit
from agentguard.runtime.errors import SettingsError
from agentguard.tracking.policy import Policy
from agentguard.tracking.span import Frame
from agentguard_llamaindex import _internals
from agentguard_llamaindex._nodes import Group, Node, Place, here, locate


class Flow(Group):
    """One run of any workflow."""

    steps: tuple[str, ...] = ()
    """The steps that matter, if not all do."""

    def __init__(self, span_id: str, place: Place, name: str, args: BoundArguments) -> None:
        super().__init__(span_id, place, name, "agent")
        self.start = args.arguments.get("start_event")
        """None if it resumes a saved context."""
        if self.frame is not None and self.start is not None:
            self.frame.bind()

    def open_step(self, span_id: str, step: str, args: BoundArguments) -> Node | None:
        raise NotImplementedError

    def exit(self, result: Any) -> None:
        self.close(outcome="cancelled" if result is None else None)


def place_of_flow(*components: object) -> Place:
    try:
        return locate(*components)
    except SettingsError:  # It would escape the workflow's own handling. The first call raises it.
        return Place(None, None, ())


def exit_to_trip(frame: Frame | None, error: BaseException | None) -> None:
    """A `RunawayExit` has ended the loop that it was for. Out of a step, it would hang the run."""
    if isinstance(error, RunawayExit) and frame and frame.tree.run and frame.tree.run.latch:
        raise CircuitBreakerException(frame.tree.run.latch) from None


class _Branch:
    def __init__(self, trunk: "_Branch | None", start: int | None = None) -> None:
        self.trunk, self._start = trunk, start
        self.steps: set[str] = set()
        self._anchor: Frame | None = None

    def anchor(self, workflow: Frame) -> Frame:
        """The parent of its steps' frames, which gives them one seat."""
        if self._anchor is None:
            above = self.trunk.anchor(workflow) if self.trunk else workflow
            self._anchor = Frame(above, None, "branch", branch=True)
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

    def __init__(self, span_id: str, workflow: "Workflow", name: str, branch: _Branch) -> None:
        super().__init__(span_id, workflow)
        self.workflow, self.name, self.branch = workflow, name, branch
        self.events = 0
        branch.steps.add(name)
        if workflow.frame is not None:
            self.frame = Frame(branch.anchor(workflow.frame), None, name)

    def wake(self, policy: Policy) -> Frame | None:
        if self.frame is None and (workflow := self.workflow.wake(policy)):
            self.frame = Frame(self.branch.anchor(workflow), None, self.name)
        return self.frame

    def emit(self, event: object) -> None:
        self.events += 1
        finished = self.frame.path.finished if self.frame else 0
        self.workflow.senders[id(event)] = event, self, finished

    def exit(self, result: object) -> None:
        for event in result if isinstance(result, list) else () if result is None else [result]:
            self.emit(event)
        self.close()

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        super().close(error, outcome)
        if self.workflow.trip() is not None:
            self.workflow.stopped_steps.add(self.name)
        exit_to_trip(self.frame, error)


class Workflow(Flow):
    def __init__(self, span_id: str, place: Place, workflow: Any, args: BoundArguments) -> None:
        super().__init__(span_id, place, type(workflow).__name__, args)
        self.senders: dict[int, tuple[object, Step, int]] = {}
        """Who emitted each event that no step has taken yet, and after which step, by its id."""
        self.stopped_steps: set[str] = set()
        self._trunk = _Branch(None)
        self._cancel: Callable[[], object] | None = _internals.canceller(workflow)
        _internals.report_sent_events(_on_sent)

    def trip(self) -> CircuitBreakerException | None:
        run = self.frame.tree.run if self.frame else None
        return CircuitBreakerException(run.latch) if run and run.latch else None

    def open_step(self, span_id: str, step: str, args: BoundArguments) -> Node | None:
        if step in self.stopped_steps and (trip := self.trip()):
            # It swallowed the trip, or is being retried by a policy that may never give up.
            if self._cancel is not None:
                cancel, self._cancel = self._cancel, None
                cancel()
            raise trip
        return Step(span_id, self, step, self._branch_for(step, args.arguments.values()))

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
