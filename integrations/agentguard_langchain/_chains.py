"""Which of LangChain's chains are agents, parallel branches, retries, handoffs and resumes."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.exceptions import OutputParserException
from pydantic import ValidationError

from agentguard import Guard
from agentguard.adapter import (
    Kind,
    Outcome,
    Span,
    pick,
    start,
)


def is_branch(tags: Sequence[str] | None) -> bool:
    marks = " ".join(tags or ())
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
    parent: Span | None,
    guard: Guard | None,
    name: str,
    entry: bool,
    tags: Sequence[str],
    metadata: Mapping[str, Any],
) -> "Chain":
    kind: Kind | None = "agent" if name == "AgentExecutor" else None
    if type(parent) is Chain:
        for tag in tags:
            if tag.startswith("graph:step:"):
                return parent.open_task(guard, name, kind, entry, tag, metadata)
    # The steps of a streamed sequence are all open at once, but are not parallel.
    overlaps = parent is not None and parent.open_children > 0
    branch = is_branch(tags) or (overlaps and not any("seq:step:" in tag for tag in tags))
    chain = start(Chain(parent, name, kind, entry, branch), guard)
    if branch and chain.parent is not None:
        chain.fan_out(chain.progress)
    return chain


class Chain(Span, kw_only=True):
    task: str | None = None
    """For a graph's node: a name that stays the same when it is run again."""
    answers_stopped_calls: bool = False
    """For a graph with our middleware, whose tool node must run even after a trip."""
    _superstep: str | None = None
    _thread: tuple[str, str] | None = None
    """For a root that keeps checkpoints: its name and its thread's id."""
    _interrupted: bool = False

    def open_task(
        self,
        guard: Guard | None,
        name: str,
        kind: Kind | None,
        entry: bool,
        superstep: str,
        metadata: Mapping[str, Any],
    ) -> "Chain":
        """This chain is a graph, and one of its nodes begins."""
        if not self.is_bound:
            self.kind = "agent"
        beside_another, self._superstep = superstep == self._superstep, superstep
        if not (self.answers_stopped_calls and name == "tools"):
            self.raise_if_tripped()
        task = metadata.get("langgraph_checkpoint_ns")
        again = task in self.unfinished
        chain = start(Chain(self, name, kind, entry, again or beside_another, task=task), guard)
        # Functional tasks share a superstep too, but unlike those of `Send` may follow each other.
        path: Sequence[object] = metadata.get("langgraph_path") or ()
        if len(path) > 1 and type(path[1]) is int and not again and chain.parent is not None:
            chain.fan_out(self.start_of(superstep))
        return chain

    def join_thread(self, thread_id: object, inputs: object) -> None:
        """This entry keeps checkpoints. If `inputs` resume it, its paused run goes on."""
        resumes = inputs is None or getattr(inputs, "resume", None) is not None
        if self.parent is not None:  # Its scope has kept the run open.
            if resumes:
                self.discount_pause()
            return
        self._thread = self.name, str(thread_id)
        if self.resume(self._thread, wanted=resumes):
            self.kind = "agent"
            self.bind()

    def leave_thread(self, state: object) -> None:
        """It has returned `state`. One that keeps checkpoints may yet be resumed."""
        if self._thread is not None and self.trip is None:
            self._interrupted |= _awaits_tools(state)
            if self.kind == "agent":  # A static breakpoint looks like any other end.
                self.suspend([self._thread])

    def fail(self, error: BaseException) -> None:
        outcome = control_flow(error)
        if isinstance(error, OutputParserException | ValidationError):
            self.reject_reply()
        if outcome == "ok":
            if self.kind == "agent":
                self.hand_off()
        elif self.task is not None and isinstance(self.parent, Chain):
            self.unfinished.add(self.task)
            self.parent._interrupted |= outcome == "interrupted"
        self.close(error, outcome)

    def _outcome(self, error: BaseException | None) -> Outcome:
        return "interrupted" if self._interrupted and error is None else super()._outcome(error)
