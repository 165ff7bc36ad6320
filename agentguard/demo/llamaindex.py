"""LlamaIndex's `FunctionAgent` on the scripted model."""

import asyncio
from collections.abc import Sequence
from typing import Any, cast

from agentguard.demo.script import TOOLS, Script
from agentguard.guard import Guard
from agentguard.runtime.extras import needs_extra

with needs_extra("llamaindex"):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.base.llms.types import ChatMessage, LLMMetadata, TextBlock, ToolCallBlock
    from llama_index.core.callbacks import CallbackManager
    from llama_index.core.llms.mock import MockFunctionCallingLLM

    from agentguard_llamaindex import AgentGuardHandler, guard_agent


def scripted_llm(script: Script, **options: Any) -> MockFunctionCallingLLM:
    """It reports no usage, so its tokens are counted, and priced as those of `script.model`."""

    def respond(messages: Sequence[ChatMessage], **kwargs: Any) -> ChatMessage:
        turn = sum(message.role == "assistant" for message in messages)
        text, calls = script.reply(turn, messages[-1].content)
        blocks = [
            ToolCallBlock(
                tool_call_id=call.id, tool_name=call.name, tool_kwargs=cast(Any, call.args)
            )
            for call in calls
        ]
        return ChatMessage(role="assistant", blocks=blocks or [TextBlock(text=text)])

    class ScriptedLLM(MockFunctionCallingLLM):
        @property
        def metadata(self) -> LLMMetadata:
            return LLMMetadata(model_name=script.model, is_function_calling_model=True)

    options["response_generator"] = respond
    return ScriptedLLM(**options)


def run(guard: Guard, script: Script) -> None:
    llm = scripted_llm(script, callback_manager=CallbackManager([AgentGuardHandler(guard)]))
    asyncio.run(_ask(_agent(llm), script))


def run_softly(guard: Guard, script: Script) -> str:
    """With `guard_agent` in place of the handler. Returns the agent's answer."""
    return asyncio.run(_ask(guard_agent(_agent(scripted_llm(script)), guard), script))


def _agent(llm: MockFunctionCallingLLM) -> FunctionAgent:
    return FunctionAgent(name="FunctionAgent", llm=llm, tools=[*TOOLS], streaming=False)


async def _ask(agent: FunctionAgent, script: Script) -> str:
    return str(await agent.run(user_msg=script.question))
