"""Chats whose answer is a tool call, and supervisors whose choice is one."""

import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context
from pydantic import BaseModel

from agentguard import CircuitBreakerException, Guard
from tests.integrations.langchain.rig import Rig as LangChainRig
from tests.integrations.llamaindex.rig import Rig as LlamaIndexRig
from tests.support.server import Call, ModelServer, Reply

QUESTIONS = [f"Is shop {n} open?" for n in range(5)]


class Hours(BaseModel):
    """The answer."""


def hours() -> str:
    """Give the opening hours."""
    return "Nine to five."


@pytest.fixture
def server():
    with ModelServer(["Done."], limit=60) as server:
        yield server


async def is_stopped(work):
    try:
        with Guard().run():
            await work
    except CircuitBreakerException:
        return True
    return False


async def langchain_chat(server, questions, name, **options):
    agent, messages = create_agent(LangChainRig(server, "openai").model(), **options), []
    server.script = [Reply(calls=[Call(name)])]
    for question in questions:
        messages = (await agent.ainvoke({"messages": [*messages, question]}))["messages"]


def by_output_tool(server, questions):
    return langchain_chat(server, questions, "Hours", response_format=ToolStrategy(Hours))


def by_direct_tool(server, questions):
    return langchain_chat(server, questions, "hours", tools=[tool(return_direct=True)(hours)])


async def in_llamaindex(server, questions):
    direct = FunctionTool.from_defaults(hours, return_direct=True)
    agent = LlamaIndexRig(server).agent(tools=[direct], streaming=False)
    context, server.script = Context(agent), [Reply(calls=[Call("hours")])]
    for question in questions:
        await agent.run(question, ctx=context)


async def on_the_sdk(server, questions, name="final_answer", result="Shown."):
    server.script, messages = [Reply(calls=[Call(name)])], []
    tools = [{"type": "function", "function": {"name": name}}]
    with openai.OpenAI(base_url=server.url, api_key="x") as client:
        for question in questions:
            messages.append({"role": "user", "content": question})
            reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools)
            said = reply.choices[0].message
            messages += [
                said,
                {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": result},
            ]


@pytest.mark.parametrize("chat", [by_output_tool, by_direct_tool, in_llamaindex, on_the_sdk])
async def test_new_questions_may_get_the_same_answer(server, chat):
    assert not await is_stopped(chat(server, QUESTIONS))
    assert len(server.requests) == len(QUESTIONS)


@pytest.mark.parametrize("chat", [by_output_tool, by_direct_tool, on_the_sdk])
async def test_the_same_nudge_is_no_new_question(server, chat):
    assert await is_stopped(chat(server, ["Again."] * 9))


async def test_an_output_tool_is_known_by_its_frameworks_reply(server):
    assert not await is_stopped(on_the_sdk(server, QUESTIONS, "verdict", "Final result processed."))


async def test_a_chat_that_shows_an_ordinary_tools_result_is_known_by_its_questions(server):
    questions = ["Are you open?", "And on Sunday?", "Can I come early?", "Is noon fine?", "Friday?"]
    assert not await is_stopped(on_the_sdk(server, questions, "hours"))


@pytest.mark.parametrize(
    "notes",
    [
        [f"You have used {n} of 9 calls." for n in range(9)],
        ["Go.", "Try again.", "Keep going.", "Please continue."],
    ],
)
async def test_a_new_note_after_an_ordinary_tool_is_no_new_question(server, notes):
    assert await is_stopped(on_the_sdk(server, notes, "hours"))
    assert len(server.requests) == 3


def team(server, hands_back):
    model = LangChainRig(server, "openai").model()

    @tool
    def transfer_to_clerk(runtime: ToolRuntime):
        """Hand over."""
        answer = ToolMessage("Over.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], answer]}
        return Command(goto="clerk", graph=Command.PARENT, update=update)

    def back(state):
        call = {"id": f"back_{len(state['messages'])}", "name": "transfer_back_to_lead", "args": {}}
        pair = [AIMessage("", tool_calls=[call]), ToolMessage("Back.", tool_call_id=call["id"])]
        return {"messages": pair if hands_back else []}

    lead = create_agent(model, [transfer_to_clerk], system_prompt="Lead.")
    graph = StateGraph(MessagesState).add_node("lead", lead, destinations=("clerk", END))
    graph.add_node("clerk", create_agent(model, [hours], system_prompt="Work.")).add_node(back)
    graph.add_edge(START, "lead").add_edge("clerk", "back").add_edge("back", "lead")
    return graph.compile().ainvoke({"messages": ["Go."]})


@pytest.mark.parametrize("hands_back", [False, True])
@pytest.mark.parametrize(
    ("report", "requests"), [("Try {} found nothing.", 11), ("Here is part {}.", 19)]
)
async def test_a_supervisor_that_hands_off_to_one_worker(server, hands_back, report, requests):
    def script(request):
        turn = ["transfer_to_clerk", "hours", None][request.index % 3]
        if turn is None or request.index == 18:
            return report.format(request.index)
        return Reply(calls=[Call(turn)])

    work, server.script = team(server, hands_back), script
    assert await is_stopped(work) == (requests == 11)
    assert len(server.requests) == requests
