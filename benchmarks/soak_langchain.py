"""LangChain runs for `benchmarks.soak`. Most are a short chain, to keep LangChain's share small."""

import asyncio
from contextlib import suppress
from typing import Any, Self

from langchain.agents import create_agent
from langchain_core.callbacks import CallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import StructuredTool

from agentguard_langchain import AgentGuardHandler
from benchmarks.soak_script import Way, find_order, stall_if_asked, tool_call, until_stalled


class Model(BaseChatModel):
    model: str = "gpt-4o"

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **kwargs: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        call = tool_call(messages[0].content, len(messages) // 2, messages[-1].content)
        usage = {"input_tokens": 40, "output_tokens": 10, "total_tokens": 50}
        calls = [call._asdict()] if call else []
        reply = AIMessage("" if call else "It left.", tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **kw: Any) -> ChatResult:
        await stall_if_asked(messages[0].content)
        return self._generate(messages)


def _look_up(question: str, config: RunnableConfig) -> None:
    tool.invoke(model.invoke(question, config).tool_calls[0], config)


async def _alook_up(question: str, config: RunnableConfig) -> None:
    await tool.ainvoke((await model.ainvoke(question, config)).tool_calls[0], config)


async def _afind_order(order: str) -> str:
    return find_order(order)


handler = AgentGuardHandler()
guard = handler.guard
model = Model()
tool = StructuredTool.from_function(find_order, _afind_order)
chain = RunnableLambda(_look_up, _alook_up)
agent = create_agent(model, [tool])
CONFIG: RunnableConfig = {"callbacks": [handler]}


def _ask(question: str) -> Any:
    return {"messages": [HumanMessage(question)]}


def _leave_the_stream(question: str) -> None:
    next(agent.stream(_ask(question), CONFIG))


def _never_report_the_end(question: str) -> None:
    manager = CallbackManager.configure([handler]).on_chain_start(None, question, name="lost")
    model.invoke(question, {"callbacks": manager.get_child()})


async def _cancel(question: str) -> None:
    task = await until_stalled(lambda: asyncio.create_task(chain.ainvoke(question, CONFIG)))
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


WAYS = [
    Way("ok", 70, lambda question: chain.invoke(question, CONFIG)),
    Way("ok", 18, lambda question: chain.ainvoke(question, CONFIG), is_async=True),
    Way("ok", 1, lambda question: agent.invoke(_ask(question), CONFIG)),
    Way("ok", 1, lambda question: agent.ainvoke(_ask(question), CONFIG), is_async=True),
    Way("cancelled", 3, _cancel, is_async=True, cue="stall"),
    Way("cancelled", 1, _leave_the_stream),
    Way("abandoned", 3, _never_report_the_end),
    Way("tripped", 2, lambda question: agent.invoke(_ask(question), CONFIG), cue="loop"),
    Way("tripped", 1, lambda q: agent.ainvoke(_ask(q), CONFIG), is_async=True, cue="loop"),
]
