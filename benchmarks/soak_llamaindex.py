"""LlamaIndex runs for `benchmarks.soak`. Most are one call and its tool, as an agent is slow."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from llama_index.core import Settings
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, LLMMetadata, ToolCallBlock
from llama_index.core.llms.callbacks import llm_chat_callback
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.tools import FunctionTool
from workflows.errors import WorkflowCancelledByUser

from agentguard_llamaindex import AgentGuardHandler
from benchmarks.soak_script import Way, find_order, stall_if_asked, tool_call, until_stalled


def _respond(messages: Sequence[ChatMessage], **kwargs: Any) -> ChatMessage:
    if call := tool_call(messages[0].content, len(messages) // 2, messages[-1].content):
        block = ToolCallBlock(tool_call_id=call.id, tool_name=call.name, tool_kwargs=call.args)
        return ChatMessage(role="assistant", blocks=[block])
    return ChatMessage("It left.", role="assistant")


class Model(MockFunctionCallingLLM):
    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata(model_name="gpt-4o", is_function_calling_model=True)

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        await stall_if_asked(messages[0].content)
        return ChatResponse(message=_respond(messages))


handler = AgentGuardHandler()
guard = handler.guard
Settings.callback_manager.add_handler(handler)
model = Model(response_generator=_respond)
tool = FunctionTool.from_defaults(find_order)
agent = FunctionAgent(llm=model, tools=[tool], streaming=False)


def _look_up(question: str) -> None:
    tool.call(**model.chat([ChatMessage(question)]).message.blocks[0].tool_kwargs)


async def _alook_up(question: str) -> None:
    await tool.acall(**(await model.achat([ChatMessage(question)])).message.blocks[0].tool_kwargs)


def _loop_by_hand(question: str) -> None:
    history = [ChatMessage(question)]
    for _ in range(10):
        history.append(reply := model.chat(history).message)
        call = reply.blocks[0]
        result, answers = str(tool.call(**call.tool_kwargs)), {"tool_call_id": call.tool_call_id}
        history.append(ChatMessage(result, role="tool", additional_kwargs=answers))


async def _run_agent(question: str) -> None:
    await agent.run(user_msg=question)


async def _cancel_call(question: str) -> None:
    task = await until_stalled(lambda: asyncio.create_task(_alook_up(question)))
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


async def _cancel_agent(question: str) -> None:
    running = await until_stalled(lambda: agent.run(user_msg=question))
    await running.cancel_run()
    with suppress(WorkflowCancelledByUser):
        await running


def _never_read_the_stream(question: str) -> None:
    model.stream_chat([ChatMessage(question)])


WAYS = [
    Way("ok", 70, _look_up),
    Way("ok", 19, _alook_up, is_async=True),
    Way("ok", 1, _run_agent, is_async=True),
    Way("cancelled", 3, _cancel_call, is_async=True, cue="stall"),
    Way("cancelled", 1, _cancel_agent, is_async=True, cue="stall"),
    Way("abandoned", 3, _never_read_the_stream),
    Way("tripped", 2, _loop_by_hand, cue="loop"),
    Way("tripped", 1, _run_agent, is_async=True, cue="loop"),
]
