"""LangChain's `create_agent` on the scripted model."""

from typing import Any

from agentguard.demo.script import TOOLS, Script
from agentguard.guard import Guard
from agentguard.runtime.extras import needs_extra

with needs_extra("langchain"):
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, BaseMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.utils.function_calling import convert_to_openai_tool

    from agentguard_langchain import AgentGuardHandler, AgentGuardMiddleware


class ScriptedChatModel(BaseChatModel):
    """It reports no usage, so its tokens are counted, and priced as those of `model`."""

    script: Script
    model: str = ""

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        self.model = self.script.model

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **kwargs: Any) -> Any:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        turn = sum(message.type == "ai" for message in messages)
        text, calls = self.script.reply(turn, messages[-1].content)
        proposed = [{"id": call.id, "name": call.name, "args": call.args} for call in calls]
        message = AIMessage(text, tool_calls=proposed)
        return ChatResult(generations=[ChatGeneration(message=message)])


def run(guard: Guard, script: Script) -> None:
    agent = create_agent(ScriptedChatModel(script=script), TOOLS, name="create_agent")
    agent.invoke(
        {"messages": [{"role": "user", "content": script.question}]},
        {"callbacks": [AgentGuardHandler(guard)]},
    )


def run_softly(guard: Guard, script: Script) -> str:
    """With the middleware in place of the handler. Returns the agent's answer."""
    model, middleware = ScriptedChatModel(script=script), [AgentGuardMiddleware(guard)]
    agent = create_agent(model, TOOLS, name="create_agent", middleware=middleware)
    result = agent.invoke({"messages": [{"role": "user", "content": script.question}]})
    return str(result["messages"][-1].content)
