"""Waiting for a person does not count toward `max_seconds`. The work before and after it does."""

import time
from contextlib import nullcontext

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms.mock import MockLLM
from llama_index.core.workflow import (
    Context,
    HumanResponseEvent,
    InputRequiredEvent,
    StartEvent,
    StopEvent,
    Workflow,
    step,
)

from agentguard import CircuitBreakerException, Guard
from tests.integrations.langchain.fakes import Instant
from tests.integrations.llamaindex.rig import FETCH, Rig
from tests.support.server import ModelServer

HOUR = 3600


class Clocked:
    def __init__(self):
        self.guard, self._skipped = Guard(max_seconds=HOUR), 0
        self.guard.policy.clock = lambda: time.time_ns() + self._skipped

    def skip(self, seconds):
        self._skipped += seconds * 10**9


def asks_in_a_tool(server, work):
    async def fetch(ctx: Context, url: str) -> str:
        """Fetch a page, if a person agrees."""
        await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent(), url)
        work()
        return "The page."

    return FunctionAgent(llm=Rig(server).llm(), tools=[fetch])


def waits_in_a_step(server, work):
    class Approval(Workflow):
        @step
        async def ask(self, ctx: Context, ev: StartEvent) -> StopEvent:
            await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent(), "sure")
            work()
            return StopEvent(await MockLLM().acomplete("Go."))

    return Approval()


def asks_between_steps(server, work):
    class Approval(Workflow):
        @step
        async def ask(self, ev: StartEvent) -> InputRequiredEvent:
            return InputRequiredEvent()

        @step
        async def act(self, ev: HumanResponseEvent) -> StopEvent:
            work()
            return StopEvent(await MockLLM().acomplete("Go."))

    return Approval()


def ends_by(seconds_of_work):
    slow = seconds_of_work > HOUR
    return pytest.raises(CircuitBreakerException, match="max_seconds") if slow else nullcontext()


@pytest.mark.parametrize("seconds", [0, 2 * HOUR])
@pytest.mark.parametrize("make", [asks_in_a_tool, waits_in_a_step, asks_between_steps])
async def test_llamaindex(make, seconds):
    clocked = Clocked()
    with ModelServer(["Done."]) as server, ends_by(seconds), clocked.guard.run():
        workflow = make(server, lambda: clocked.skip(seconds))
        server.script = [FETCH, "Done."]
        running = workflow.run(user_msg="Go.")
        async for event in running.stream_events():
            if isinstance(event, InputRequiredEvent):
                clocked.skip(24 * HOUR)
                running.ctx.send_event(HumanResponseEvent())
        await running


@pytest.mark.parametrize("seconds", [0, 2 * HOUR])
@pytest.mark.parametrize("static", [False, True])
def test_a_graph_that_is_resumed_inside_one_scope(static, seconds):
    clocked, config = Clocked(), {"configurable": {"thread_id": "t"}}

    def act(state):
        if not static:
            interrupt("Sure?")
        clocked.skip(seconds)
        return {"messages": [Instant().invoke("Go.")]}

    builder = StateGraph(MessagesState).add_node(act).add_edge(START, "act")
    graph = builder.compile(InMemorySaver(), interrupt_before=["act"] if static else None)
    with ends_by(seconds), clocked.guard.run():
        graph.invoke({"messages": []}, config)
        clocked.skip(24 * HOUR)
        assert graph.invoke(None if static else Command(resume="yes"), config)["messages"]
