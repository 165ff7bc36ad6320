"""FunctionAgent, ReActAgent, CodeActAgent and AgentWorkflow, which share their steps."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from inspect import BoundArguments
from typing import Any

from agentguard import CircuitBreakerException
from agentguard.adapter import (
    Message,
    ModelRequest,
    ModelSpan,
    Outcome,
    SteeredAgent,
    ToolCall,
    start_span,
    start_tool,
    steer,
)
from agentguard_llamaindex import _internals, _translate
from agentguard_llamaindex._handler import guard_of_agent
from agentguard_llamaindex._internals import AGENT_TOOL, AGENT_TURN
from agentguard_llamaindex._nodes import Node, Place
from agentguard_llamaindex._tools import Tool
from agentguard_llamaindex._workflows import Flow, exit_to_trip, place_of_flow

_clearing: set["asyncio.Task[None]"] = set()


def scratchpad_key(agent: Any) -> str | None:
    """Where in its context an agent keeps the turns that it has not yet moved to its memory."""
    return getattr(agent, "scratchpad_key", None) or getattr(agent, "reasoning_key", None)


async def _clear(store: Any, agent: Any) -> None:
    """The turns of a stopped run would be sent after the next question, as if they were for it."""
    for key in filter(None, [scratchpad_key(agent), "current_tool_calls"]):
        await store.set(key, [])


class Agents(Flow):
    """One run of an agent, or of an AgentWorkflow's agents."""

    steps = (AGENT_TURN, AGENT_TOOL)
    structured = True  # Outside a turn, the model writes a summary or the structured output.

    def __init__(
        self,
        span_id: str,
        place: Place,
        name: str,
        args: BoundArguments,
        team: Mapping[str, Any],
        closing_calls: int,
    ) -> None:
        super().__init__(span_id, place, name, args)
        assert self.span is not None
        self._root = self.speaker = self.span
        self._team, self._closing_calls = team, closing_calls
        self._agent: Any = None
        self._store: Any = None
        self.results: list[Any] = []
        """What the tools have returned since the latest turn began."""
        self.native = False
        """The speaker uses the provider's tool calls, and does not parse them out of text."""
        self.calls: Sequence[ToolCall] = ()
        self.prompt: list[Any] = []
        self.waiting: dict[str, bool] = {}
        """The calls that have ever waited for an event, and whether each is unfinished."""
        if self.start is not None and (question := self.start.get("user_msg")):
            self.span.note("input", _translate.message(question).text)

    def open_step(self, span_id: str, step: str, args: BoundArguments) -> Node | None:
        event = args.arguments["ev"]
        if step == AGENT_TURN:
            self._store = self._store or args.arguments["ctx"].store
            return Turn(span_id, self, self._give_floor(event.current_agent_name))
        return self._open_tool(span_id, event)

    def steered(self) -> SteeredAgent | None:
        """A team shares one, since only one of its agents answers."""
        if (guard := guard_of_agent(self._agent)) is None:
            return None
        return steer(self._root, guard, closing_calls=self._closing_calls)

    def _give_floor(self, name: str) -> Any:
        agent = self._team.get(name) or next(iter(self._team.values()))
        if agent is self._agent:
            return agent
        if len(self._team) > 1:
            if self.speaker is not self._root:
                self.speaker.hand_off()
                self.speaker.close()
            self.speaker = start_span(self._root, None, agent.name, "agent")
            self.prompt = []
        self._agent = agent
        self.native = _internals.is_a(agent, "FunctionAgent")
        return agent

    def _open_tool(self, span_id: str, event: Any) -> Node:
        name, call_id = event.tool_name, event.tool_id
        if self._root.resume(call_id):
            self.waiting[call_id] = True
        # LlamaIndex may replay a step that has waited, even after it has finished.
        replay = call_id in self.waiting
        known = all(call.known for call in self.calls if call.name == name)
        step = ToolStep(span_id, self, name)
        step.agents, step.call_id = self, call_id
        if (steered := self.steered()) and (refusal := steered.refusal(call_id or "")):
            step.refusal = CircuitBreakerException(refusal)
            return step
        try:
            call = ToolCall(call_id or "", name, event.tool_kwargs, known)
            step.span = start_tool(self.speaker, None, call, branch=replay, may_exit=False)
        except CircuitBreakerException as trip:
            if not known or not self._root.trip:
                raise
            # As the tool's error, it answers the call, and the agent's next turn is refused.
            step.refusal = trip
        return step

    def exit(self, result: Any) -> None:
        if response := getattr(getattr(result, "result", None), "response", None):
            self._root.note("output", _translate.message(response).text)
        super().exit(result)

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        waiting = [call for call, waits in self.waiting.items() if waits]
        if (
            waiting
            and self._root.is_bound
            and (outcome or isinstance(error, asyncio.CancelledError))
        ):
            outcome = "interrupted"
            self._root.suspend(waiting)  # A tool waits for a person, and its call will come again.
        if self.speaker is not self._root:
            self.speaker.close(error, outcome)
        if self._store and (self._root.trip or isinstance(error, CircuitBreakerException)):
            # It is first in the loop's queue, so it runs before the caller hears of the trip.
            task = asyncio.ensure_future(_clear(self._store, self._agent))
            _clearing.add(task)
            task.add_done_callback(_clearing.discard)
        self.calls, self.prompt, self.results, self.start, self._store = (), [], [], None, None
        super().close(error, outcome)


class Turn(Node):
    """The step in which an agent asks its model what to do."""

    def __init__(self, span_id: str, agents: Agents, agent: Any) -> None:
        super().__init__(span_id, agents)
        self.span = agents.speaker
        self._agents, self._agent = agents, agent
        self._native = agents.native
        self._unjudged: tuple[ModelSpan, str] | None = None
        self._results, agents.results = agents.results, []

    def begin_steered(self, agent: Any, turn: ExitStack) -> bool:
        """Steer the model call that `agent` makes within `turn`, and say whether it is the last."""
        steered = self._agents.steered() if agent is self._agent else None
        return steered is not None and turn.enter_context(steered.turn(map(str, self._results)))

    def prepare(self, request: ModelRequest) -> None:
        request.same_agent, request.structured = True, False
        if self._native:
            return
        old, new = self._agents.prompt, list(request.sources)
        # ReAct builds its history anew at each turn, and comparing it all would grow with the run.
        if old and len(new) > len(old) and (new[0], new[len(old) - 1]) == (old[0], old[-1]):
            new[: len(old)] = old
        self._agents.prompt = request.sources = new
        if calls := self._agents.calls:

            def convert(source: Any) -> Message:
                message = _translate.message(source)
                if source is new[-1] and message.role == "user":  # It holds the tool's result.
                    message.call_id = calls[0].id
                return message

            request.convert = convert

    def runs_calls_of(self, reply: Message) -> bool:
        """If so, they are judged at once, before the agent has added them to its history."""
        return self._native and bool(reply.calls)

    def answered(self, call: ModelSpan, reply: Message, *, judged: bool) -> None:
        self._agents.calls = reply.calls
        self._unjudged = None if judged else (call, reply.text)

    def exit(self, result: Any) -> None:
        self.close()
        if self._unjudged is not None and result is not None:
            call, text = self._unjudged
            calls = self._agents.calls = [
                ToolCall(c.tool_id, c.tool_name, c.tool_kwargs, self._has_tool(c.tool_name))
                for c in result.tool_calls
            ]
            call.propose(calls, text)

    def _has_tool(self, name: str) -> bool:
        if name == "handoff" or any(tool.metadata.name == name for tool in self._agent.tools or ()):
            return True
        listed = self._agents.prompt[:1] if self._agent.tool_retriever is not None else []
        return any(f"Tool Name: {name}\n" in _translate.message(first).text for first in listed)

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        self.is_open = False  # The span is the agent's, and goes on.


class ToolStep(Tool):
    """The step in which an agent calls a tool, or finds that it has none of that name."""

    agents: Agents
    call_id: str

    def exit(self, result: Any) -> None:
        if result is not None:
            if self.call_id in self.agents.waiting:
                self.agents.waiting[self.call_id] = False
            self.agents.results.append(result.tool_output)
            super().exit(result.tool_output)
        elif (task := asyncio.current_task()) and task.cancelling():
            self.close(outcome="cancelled")
        else:  # It waits for an event, and will be called again.
            self.agents.waiting[self.call_id] = True
            self.close(outcome="interrupted")

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        super().close(error, outcome)
        exit_to_trip(self.span, error)


def _open(
    span_id: str, workflow: Any, name: str, args: BoundArguments, team: Mapping[str, Any]
) -> Node | None:
    place = place_of_flow(*team.values(), *[agent.llm for agent in team.values()])
    if not place.guarded:
        return None
    for step in Agents.steps:
        if not hasattr(workflow, step):
            raise _internals.UnsupportedVersion(f"{type(workflow).__name__}.{step}")
    closing_calls = int(getattr(workflow, "output_cls", None) is not None)
    return Agents(span_id, place, name, args, team, closing_calls)


def open_agent(span_id: str, agent: Any, args: BoundArguments) -> Node | None:
    return _open(span_id, agent, agent.name, args, {agent.name: agent})


def open_team(span_id: str, workflow: Any, args: BoundArguments) -> Node | None:
    team = workflow.agents
    name = next(iter(team)) if len(team) == 1 else type(workflow).__name__
    return _open(span_id, workflow, name, args, team)
