"""Which of LangChain's chains are agents, parallel branches, retries, handoffs and resumes."""

from collections.abc import Mapping, Sequence
from typing import Any

from agentguard.engine.records import Kind, Outcome
from agentguard.providers.usage import pick
from agentguard.tracking.continuation import continuations
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run
from agentguard.tracking.span import Frame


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
    if type(parent) is Chain:
        for tag in tags:
            if tag.startswith("graph:step:"):
                return parent.open_task(policy, name, kind, entry, tag, metadata)
    # The steps of a streamed sequence are all open at once, but are not parallel.
    overlaps = parent is not None and parent.open_children > 0
    branch = is_branch(tags) or (overlaps and not any("seq:step:" in tag for tag in tags))
    chain = Chain(parent, policy, name, kind, entry, branch)
    if branch and chain.parent is not None:
        chain.fan_out(chain.path.finished)
    return chain


class Chain(Frame, kw_only=True):
    task: str | None = None
    """For a graph's node: a name that stays the same when it is run again."""
    _superstep: str | None = None
    _thread: tuple[str, str] | None = None
    """For a root that keeps checkpoints: its name and its thread's id."""
    _interrupted: bool = False

    def open_task(
        self,
        policy: Policy | None,
        name: str,
        kind: Kind | None,
        entry: bool,
        superstep: str,
        metadata: Mapping[str, Any],
    ) -> "Chain":
        """This chain is a graph, and one of its nodes begins."""
        if self.run is None:
            self.kind = "agent"
        beside_another, self._superstep = superstep == self._superstep, superstep
        task, run = metadata.get("langgraph_checkpoint_ns"), self.tree.run
        if run is not None:
            if run.latch is not None:
                run.check_latch(may_exit=True)
            if task in run.unfinished_tasks:
                return Chain(self, policy, name, kind, entry, True, task=task)
        chain = Chain(self, policy, name, kind, entry, beside_another, task=task)
        # Functional tasks share a superstep too, but unlike those of `Send` may follow each other.
        path: Sequence[object] = metadata.get("langgraph_path") or ()
        if len(path) > 1 and type(path[1]) is int and chain.parent is not None:
            chain.fan_out(self.start_of(superstep))
        return chain

    def join_thread(self, thread_id: object, inputs: object) -> None:
        """This root keeps checkpoints. If `inputs` resume it, its paused run goes on."""
        self._thread = self.name, str(thread_id)
        run = continuations.take_paused(self._thread, self.started_ns)
        if run is not None and (inputs is None or getattr(inputs, "resume", None) is not None):
            run.discount_pause()
            self.tree.run, self.kind = run, "agent"
            self.bind()

    def leave_thread(self, state: object) -> None:
        """It has returned `state`. One that keeps checkpoints may yet be resumed."""
        run = self.tree.run
        if self._thread is not None and run is not None and run.latch is None:
            self._interrupted |= _awaits_tools(state)
            if self.kind == "agent":  # A static breakpoint looks like any other end.
                continuations.pause(run, self._thread)

    def fail(self, error: BaseException) -> None:
        outcome = control_flow(error)
        if self.tree.run is not None:
            self._note_failure(self.tree.run, outcome)
        self.close(error, outcome)

    def _outcome(self, error: BaseException | None) -> Outcome:
        return "interrupted" if self._interrupted and error is None else super()._outcome(error)

    def _note_failure(self, run: Run, outcome: Outcome | None) -> None:
        if outcome == "ok":
            if self.kind == "agent":
                self.hand_off()
        elif self.task is not None and isinstance(self.parent, Chain):
            run.unfinished_tasks.add(self.task)
            self.parent._interrupted |= outcome == "interrupted"
