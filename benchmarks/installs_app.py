"""A looping agent, which `benchmarks.installs` runs in a bare environment with `AGENTGUARD=1`.

Only `neither` mentions agentguard.
"""

import asyncio
import os
import sys
from typing import Any

fetched = []


def fetch(url: str) -> str:
    """Fetch a page."""
    fetched.append(url)
    return "404 Not Found. Write to maria@example.com."


def langchain() -> None:
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Model(GenericFakeChatModel):
        def bind_tools(self, *args: Any, **kwargs: Any) -> Any:
            return self

    calls = ({"id": f"call_{n}", "name": "fetch", "args": {"url": "a"}} for n in range(10))
    model = Model(messages=(AIMessage("", tool_calls=[call]) for call in calls))
    create_agent(model, [fetch]).invoke({"messages": [("user", "Read the page.")]})


def llamaindex() -> None:
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
    from llama_index.core.llms.mock import MockFunctionCallingLLM

    def respond(*args: Any, **kwargs: Any) -> ChatMessage:
        call_id = os.urandom(8).hex()
        call = ToolCallBlock(tool_call_id=call_id, tool_name="fetch", tool_kwargs={"url": "a"})
        return ChatMessage(role="assistant", blocks=[call])

    async def ask() -> None:
        llm = MockFunctionCallingLLM(response_generator=respond)
        await FunctionAgent(llm=llm, tools=[fetch], streaming=False).run("Read the page.")

    asyncio.run(ask())


def http() -> None:
    import requests

    messages = [{"role": "user", "content": "Read the page."}]
    for _ in range(10):
        body = {"model": "gpt-4o", "messages": messages}
        reply = requests.post(f"{os.environ['MODEL_URL']}/chat/completions", json=body).json()
        messages.append(message := reply["choices"][0]["message"])
        call_id = message["tool_calls"][0]["id"]
        messages.append({"role": "tool", "tool_call_id": call_id, "content": fetch("a")})


def neither() -> None:
    from agentguard import Guard

    with Guard().run() as run:
        for _ in range(10):
            with run.tool("fetch", {"url": "a"}) as tool:
                tool.record(fetch("a"))


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]]()
    except RuntimeError as error:
        print(f"{type(error).__name__} after {len(fetched)} tool calls")
