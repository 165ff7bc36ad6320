"""Loops that no one agent contains, and healthy work that looks like them, in both frameworks."""

import itertools

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.exceptions import OutputParserException
from langchain_core.output_parsers import JsonOutputParser
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.prompts import PromptTemplate
from llama_index.core.workflow import Context, Event, StartEvent, StopEvent, Workflow, step
from pydantic import BaseModel

from agentguard import CircuitBreakerException, Guard
from agentguard_langchain import AgentGuardHandler
from tests.integrations.langchain.rig import Rig as LangChainRig
from tests.integrations.llamaindex.rig import FETCH
from tests.integrations.llamaindex.rig import Rig as LlamaIndexRig
from tests.support.server import Call, ModelServer, Reply


class Order(BaseModel):
    """What to do next."""

    task: str


@pytest.fixture
def server():
    with ModelServer(["Done."]) as server:
        server.limit = 100
        yield server


class LangChain:
    def __init__(self, server):
        self.rig, self.config = LangChainRig(server, "openai"), None

    def guard_each_invocation(self):
        self.config = {"callbacks": [AgentGuardHandler()]}

    def agent(self, role=None, tools=None):
        agent = self.rig.agent(tools=tools, system_prompt=role)

        async def ask(text):
            return (await agent.ainvoke({"messages": [text]}, self.config))["messages"][-1].text

        return ask

    async def supervise(self, rounds):
        model = self.rig.model().with_structured_output(Order, method="function_calling")
        worker = self.agent()

        async def lead(state):
            if len(state["messages"]) > 2 * rounds:
                return Command(goto=END)
            task = (await model.ainvoke(state["messages"])).task
            return Command(goto="work", update={"messages": [("ai", task)]})

        async def work(state):
            return Command(
                goto="lead", update={"messages": [await worker(state["messages"][-1].text)]}
            )

        graph = StateGraph(MessagesState).add_node(lead).add_node(work).add_edge(START, "lead")
        await graph.compile().ainvoke({"messages": ["Go."]})


class LlamaIndex:
    def __init__(self, server):
        self.rig = LlamaIndexRig(server)
        self.guard_each_invocation = self.rig.guard

    def agent(self, role=None, tools=None):
        agent = self.rig.agent(tools=tools, system_prompt=role, streaming=False)

        async def ask(text):
            return str(await agent.run(text))

        return ask

    async def supervise(self, rounds):
        llm, worker, reports = self.rig.llm(model="gpt-4"), self.agent(), []

        class Report(Event):
            pass

        class Team(Workflow):
            @step
            async def lead(self, ctx: Context, ev: StartEvent | Report) -> Report | StopEvent:
                if len(reports) == rounds:
                    return StopEvent()
                prompt = PromptTemplate("Reports: {reports}\nWhat next?")
                order = await llm.astructured_predict(Order, prompt, reports=" ".join(reports))
                reports.append(await worker(order.task))
                return Report()

        await Team().run()


@pytest.fixture(params=[LangChain, LlamaIndex])
def framework(request, server):
    return request.param(server)


async def reason_for_ending(work, **settings):
    try:
        with Guard(**settings).run():
            await work
    except CircuitBreakerException as trip:
        return trip.reason
    return None


def team(task):
    """The supervisor gives out `task(n)`, and each worker looks once and reports in new words."""

    def script(request):
        if "Order" in str(request.body.get("tools")):
            return Reply(calls=[Call("Order", {"task": task(request.index)})])
        return f"Report {request.index}: no figure." if request.turn else FETCH

    return script


async def test_a_repeated_delegation(framework, server):
    server.script = team(lambda n: 'Find the "net" revenue\nfor last year.')
    assert await reason_for_ending(framework.supervise(9)) == "repeat"
    assert len(server.requests) == 8


async def test_a_supervisor_with_new_tasks_is_one_line_that_leaves_out_its_workers(
    framework, server
):
    server.script = team(lambda n: f"Find the revenue for year {n}.")
    assert await reason_for_ending(framework.supervise(4), max_steps=10) is None
    assert await reason_for_ending(framework.supervise(20), max_steps=10) == "max_steps"


async def test_a_ping_pong_under_a_handler_alone(framework, server):
    framework.guard_each_invocation()
    server.script = lambda request: ["Thank you!", "You are welcome."][request.index % 2]
    agents, text = itertools.cycle(map(framework.agent, ["Sell.", "Buy."])), "Hello."
    with pytest.raises(CircuitBreakerException, match="answered each other"):
        for ask in itertools.islice(agents, 20):
            text = await ask(text)
    assert len(server.requests) == 6


async def test_many_users_ask_the_same_question_in_one_scope(framework, server):
    server.script = lambda request: "At nine." if request.turn else FETCH
    ask = framework.agent()

    async def serve():
        assert [await ask("When do you open?") for _ in range(8)] == ["At nine."] * 8

    assert await reason_for_ending(serve()) is None


async def test_a_delegating_tool_has_no_excuse_in_its_new_reports(framework, server):
    reports = iter(["Apples.", "Bridges.", "Candles.", "Dragons."])
    worker = framework.agent()

    async def research() -> str:
        """Ask the researcher."""
        return await worker("Research it.")

    lead = framework.agent(tools=[research])
    delegate = Reply(calls=[Call("research")])
    server.script = lambda r: delegate if "research" in str(r.body["tools"]) else next(reports)
    assert await reason_for_ending(lead("Go.")) == "repeat"
    assert len(server.requests) == 5


async def test_a_wide_tree_of_sub_agents(framework, server):
    async def delegate(task: str) -> str:
        """Give a task to a sub-agent."""
        return await ask(task)

    ask = framework.agent(tools=[delegate])
    server.script = lambda r: Reply(
        calls=[Call("delegate", {"task": f"Part {r.index}.{n}"}) for n in range(4)]
    )
    assert await reason_for_ending(ask("Go."), max_steps=10) == "max_steps"
    assert len(server.requests) <= 20


async def test_reworded_handoffs_in_an_agent_workflow(server):
    llm = LlamaIndexRig(server).llm()
    server.script = lambda r: Reply(
        calls=[
            Call("handoff", {"to_agent": "ba"[r.index % 2], "reason": "Yours" + " now" * r.index})
        ]
    )
    agents = [FunctionAgent(name=name, description=name, llm=llm, streaming=False) for name in "ab"]

    async def work():
        await AgentWorkflow(agents, root_agent="a").run("Go.")

    assert await reason_for_ending(work()) in ("cycle", "no_progress")
    assert len(server.requests) <= 10


def react(server):
    agent = LlamaIndexRig(server).agent(ReActAgent, streaming=False)

    async def work():
        await agent.run("Go.")

    return work()


def structured(server):
    model = LangChainRig(server, "openai").model()
    return create_agent(model, response_format=ToolStrategy(Order)).ainvoke({"messages": ["Go."]})


def parsed(server):
    chain = LangChainRig(server, "openai").model() | JsonOutputParser()

    async def work():
        while True:
            with pytest.raises(OutputParserException):
                await chain.ainvoke("Go.")

    return work()


@pytest.mark.parametrize("ask", [react, structured, parsed])
async def test_replies_that_cannot_be_used(server, ask):
    work = ask(server)
    server.script = lambda request: f"Thought: Try {request.index}.\nAction: fetch"
    assert await reason_for_ending(work) == "error_streak"
    assert len(server.requests) == 6


async def test_rows_in_a_tools_body_do_not_add_up(framework, server):
    reader = framework.agent()

    async def read_all() -> str:
        """Read every row."""
        return str([await reader(f"Row {n}") for n in range(6)])

    lead = framework.agent(tools=[read_all])
    server.script = [Reply(calls=[Call("read_all")]), "Done."]
    assert await reason_for_ending(lead("Go."), max_steps=2) is None
