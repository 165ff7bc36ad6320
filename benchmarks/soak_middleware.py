"""Runs for `benchmarks.soak` of agents under our middleware, in both frameworks."""

import asyncio
from contextlib import suppress

from langchain.agents import create_agent
from llama_index.core.agent.workflow import FunctionAgent

from agentguard import Guard
from agentguard_langchain.middleware import AgentGuardMiddleware
from agentguard_llamaindex.middleware import guard_agent
from benchmarks import soak_langchain as langchain
from benchmarks import soak_llamaindex as llamaindex
from benchmarks.soak_script import Way, until_stalled

guard = Guard()
graph = create_agent(langchain.model, [langchain.tool], middleware=[AgentGuardMiddleware(guard)])
workflow = FunctionAgent(llm=llamaindex.model, tools=[llamaindex.tool], streaming=False)
guard_agent(workflow, guard)


def _invoke(question: str) -> None:
    graph.invoke({"messages": question})


async def _ainvoke(question: str) -> None:
    await graph.ainvoke({"messages": question})


async def _run_workflow(question: str) -> None:
    await workflow.run(user_msg=question)


async def _cancel(question: str) -> None:
    task = await until_stalled(lambda: asyncio.create_task(_ainvoke(question)))
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


WAYS = [
    Way("ok", 65, _invoke),
    Way("ok", 15, _ainvoke, is_async=True),
    Way("ok", 10, _run_workflow, is_async=True),
    Way("cancelled", 3, _cancel, is_async=True, cue="stall"),
    Way("landed", 3, _invoke, cue="loop"),
    Way("landed", 2, _ainvoke, is_async=True, cue="loop"),
    Way("landed", 2, _run_workflow, is_async=True, cue="loop"),
]
