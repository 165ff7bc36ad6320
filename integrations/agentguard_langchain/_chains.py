"""Which of LangChain's chains are agents, parallel branches, retries, handoffs and resumes."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentguard.engine.spans import Kind, Outcome
from agentguard.tracking.continuation import continuations
from agentguard.tracking.frames import Frame
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run
from agentguard.tracking.usage import pick


def is_branch(tags: Sequence[str]) -> bool:
    marks = " ".join(tags)
    return "map:key:" in marks or "retry:attempt:" in marks


def _awaits_tools(state: object) -> bool:
    messages = pick(state, "messages")
    return isinstance(messages, list) and any(pick(last, "tool_calls") for last in messages[-1:])


def control_flow(error: BaseException | None) -> Outcome | None:
    """LangGraph pauses and hands off by raising. By name, since it may not be installed."""
    names = [kind.__name__ for kind in type(error).__mro__]
    if "ParentCommand" in names:
        return "ok"
    return "interrupted" if "GraphBubbleUp" in names else None


def open_chain(
    parent: Frame | None,
    policy: Policy | None,
    name: str,
    entry: bool,
    tags: Sequence[str],
    metadata: Mapping[str, Any],
) -> "Chain":
    kind: Kind | None = "agent" if name == "AgentExecutor" else None
    superstep = task = start = None
    for tag in tags:
        if tag.startswith("graph:step:"):
            superstep = tag
    if superstep is not None and type(parent) is Chain:
        task = metadata.get("langgraph_checkpoint_ns")
        branch, start = parent.start_task(superstep, task, metadata.get("langgraph_path") or ())
    else:
        # The steps of a streamed sequence are all open at once, but are not parallel.
        overlaps = parent is not None and parent.open_children > 0
        branch = is_branch(tags) or (overlaps and not any("seq:step:" in tag for tag in tags))
        start = parent.path.finished if parent and branch else None
    chain = Chain(parent, policy, name, kind, entry, branch, task=task)
    if start is not None and chain.parent is not None:
        chain.fan_out(start)
    return chain


class Chain(Frame, kw_only=True):
    task: str | None = None
    """For a graph's node: a name that stays the same when it is run again."""
    _superstep: str | None = None
    _thread: tuple[str, str] | None = None
    _interrupted: bool = False

    def start_task(
        self, superstep: str, task: str | None, path: Sequence[object]
    ) -> tuple[bool, int | None]:
        """This chain is a graph. Say whether its new task is a branch, and where it fans out."""
        if self.run is None:
            self.kind = "agent"
        beside_another, self._superstep = superstep == self._superstep, superstep
        run = self.tree.run
        if run is not None:
            if run.latch is not None:
                run.check_latch(may_exit=True)
            if task in run.unfinished_tasks:
                return True, None
        # Functional tasks share a superstep too, but unlike those of `Send` may follow each other.
        sent = len(path) > 1 and isinstance(path[1], int)
        return beside_another, self.start_of(superstep) if sent else None

    def join_thread(self, thread_id: object, inputs: object) -> None:
        """This root keeps checkpoints. If `inputs` resume it, its paused run goes on."""
        self._thread = self.name, str(thread_id)
        run = continuations.take_paused(self._thread, self.started_ns)
        if run is not None and (inputs is None or getattr(inputs, "resume", None) is not None):
            run.discount_pause()
            self.tree.run, self.kind = run, "agent"
            self.bind()

    def finish(self, error: BaseException | None, state: object = None) -> None:
        if not self.is_open:
            return
        outcome, run = None, self.tree.run
        if error is not None:
            outcome = control_flow(error)
            if run is not None:
                self._note_failure(run, outcome)
        elif self._thread is not None and run is not None and run.latch is None:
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
        elif self.task is not None and isinstance(self.parent, Chain):
            run.unfinished_tasks.add(self.task)
            self.parent._interrupted |= outcome == "interrupted"
