"""Which of LangChain's chains are agents, parallel branches, retries, handoffs and resumes."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentguard.engine.spans import Kind, Outcome
from agentguard.tracking.continuation import continuations
from agentguard.tracking.frames import Frame
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run
from agentguard.tracking.usage import pick


def is_branch(tags: Sequence[str] | None) -> bool:
    marks = " ".join(tags or ())
    return "map:key:" in marks or "retry:attempt:" in marks


def _is_sent(metadata: Mapping[str, Any]) -> bool:
    """Made by `Send`. Functional tasks share a superstep too, but may follow each other."""
    path: Sequence[object] = metadata.get("langgraph_path") or ()
    return len(path) > 1 and isinstance(path[1], int)


def _awaits_tools(state: object) -> bool:
    messages = pick(state, "messages")
    return isinstance(messages, list) and any(pick(last, "tool_calls") for last in messages[-1:])


def control_flow(error: BaseException | None) -> Outcome | None:
    """LangGraph pauses and hands off by raising. By name, since it may not be installed."""
    names = [kind.__name__ for kind in type(error).__mro__]
    if "ParentCommand" in names:
        return "ok"
    return "interrupted" if "GraphBubbleUp" in names else None


class Chain(Frame):
    __slots__ = ("_interrupted", "_superstep", "_task", "_thread")

    def __init__(
        self,
        parent: Frame | None,
        policy: Policy | None,
        name: str,
        inputs: object,
        tags: Sequence[str],
        metadata: Mapping[str, Any],
        *,
        entry: bool,
    ) -> None:
        self.is_open = False
        self._superstep: str | None = None
        self._task: str | None = None
        self._thread: tuple[str, str] | None = None
        self._interrupted = False
        superstep = None
        for tag in tags:
            if tag.startswith("graph:step:"):
                superstep = tag
        if superstep is not None and isinstance(parent, Chain):
            self._task = metadata.get("langgraph_checkpoint_ns")
            branch = parent._start_task(superstep, self._task)
            sent = _is_sent(metadata) and not parent._has_failed(self._task)
            start = parent.start_of(superstep) if sent else None
        else:
            # The steps of a streamed sequence are all open at once, but are not parallel.
            overlaps = parent is not None and parent.open_children > 0
            branch = is_branch(tags) or (overlaps and not any("seq:step:" in tag for tag in tags))
            start = parent.path.finished if parent and branch else None
        kind: Kind | None = "agent" if name == "AgentExecutor" else None
        super().__init__(parent, policy, name, kind=kind, entry=entry, branch=branch)
        if start is not None and self.parent is not None:
            self.fan_out(start)
        if self.parent is None and "thread_id" in metadata:
            self._thread = name, str(metadata["thread_id"])
            self._resume(inputs)

    def _start_task(self, superstep: str, task: str | None) -> bool:
        """This chain turns out to be a graph. Say whether its new task is a branch."""
        if self.run is None:
            self.kind = "agent"
        beside_another, self._superstep = superstep == self._superstep, superstep
        if self.tree.run is not None:
            self.tree.run.check_latch(may_exit=True)
        return beside_another or self._has_failed(task)

    def _has_failed(self, task: str | None) -> bool:
        run = self.tree.run
        return run is not None and task in run.unfinished_tasks

    def _resume(self, inputs: object) -> None:
        run = continuations.take_paused(self._thread, self.started_ns)
        if run is not None and (inputs is None or getattr(inputs, "resume", None) is not None):
            run.discount_pause()
            self.tree.run, self.kind = run, "agent"
            self.bind()

    def finish(self, error: BaseException | None, state: object = None) -> None:
        if not self.is_open:
            return
        outcome = None if error is None else control_flow(error)
        run = self.tree.run
        if run is not None and error is not None:
            self._note_failure(run, outcome)
        elif run is not None and self._thread is not None and run.latch is None:
            outcome = "interrupted" if self._interrupted or _awaits_tools(state) else None
            if self.kind == "agent":  # A static breakpoint looks like any other end.
                continuations.pause(run, self._thread)
        elif self._interrupted:
            outcome = "interrupted"
        self.close(error, outcome)

    def _note_failure(self, run: Run, outcome: Outcome | None) -> None:
        if outcome == "ok":
            if self.kind == "agent":
                self.hand_off()
        elif self._task is not None and isinstance(self.parent, Chain):
            run.unfinished_tasks.add(self._task)
            self.parent._interrupted |= outcome == "interrupted"
