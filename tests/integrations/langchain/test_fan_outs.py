"""A fan-out takes the steps of its longest branch, however few workers serve it."""

import itertools

import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import Tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from agentguard import CircuitBreakerException, Guard
from tests.integrations.langchain.fakes import Instant

DOCUMENTS = [f"Document {n}" for n in range(200)]
ONE_WORKER = {"max_concurrency": 1}


def send(node, documents, *, again=False):
    def spread(state):
        return [Send("read", document) for document in documents]

    graph = StateGraph(MessagesState).add_node("read", node).add_conditional_edges(START, spread)
    if again:
        graph.add_node("gather", lambda state: None).add_edge("read", "gather")
        graph.add_conditional_edges("gather", spread)
    return graph.compile().invoke({"messages": []}, ONE_WORKER)


def reader(model):
    return Tool("read", lambda text: model.invoke(text).text, "Reads.")


TOOL_CALLS = [
    {"type": "tool_call", "id": f"call_{n}", "name": "read", "args": {"text": text}}
    for n, text in enumerate(DOCUMENTS)
]
FAN_OUTS = {
    "batch": lambda model: model.batch(DOCUMENTS, ONE_WORKER),
    "as completed": lambda model: list(model.batch_as_completed(DOCUMENTS, ONE_WORKER)),
    "one prompt sampled": lambda model: model.batch(["Is it?"] * 200, ONE_WORKER),
    "in a chain": lambda model: RunnableLambda(model.batch).invoke(DOCUMENTS, ONE_WORKER),
    "of a chain": lambda model: (model | StrOutputParser()).batch(DOCUMENTS, ONE_WORKER),
    "of tool calls": lambda model: reader(model).batch(TOOL_CALLS, ONE_WORKER),
    "send": lambda model: send(lambda text: {"messages": [model.invoke(text)]}, DOCUMENTS),
}


@pytest.mark.parametrize("fan_out", FAN_OUTS.values(), ids=FAN_OUTS)
def test_200_documents_are_one_step(fan_out):
    model = Instant()
    with Guard().run() as run:
        model.invoke("Before.")
        fan_out(model)
        model.invoke("After.")
    assert (run.steps, len(model.prompts)) == (3, 202)


def endless(ask):
    while True:
        ask()


class Endless(Runnable):
    """It reports no start of its own."""

    def invoke(self, input, config=None):
        endless(input)


def batches(ask):
    endless(lambda: RunnableLambda(lambda _: ask()).batch([1, 2]))


def tasks(ask):
    step = task(lambda: ask(), name="ask")
    entrypoint()(lambda _: endless(lambda: step().result())).invoke(1)


RUNAWAYS = {
    "in an item": lambda ask: Endless().batch([ask, ask], ONE_WORKER),
    "of batches": lambda ask: RunnableLambda(lambda _: batches(ask)).invoke(None),
    "in a branch": lambda ask: send(lambda _: endless(ask), "ab"),
    "of sends": lambda ask: send(lambda _: {"messages": [ask()]}, "ab", again=True),
    "of functional tasks": tasks,
}


@pytest.mark.parametrize("runaway", RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_loop_in_or_around_a_fan_out_runs_out_of_steps(runaway):
    model, numbers = Instant(), itertools.count()
    with pytest.raises(CircuitBreakerException) as caught, Guard(max_steps=5).run():
        runaway(lambda: model.invoke(f"Question {next(numbers)}"))
    assert caught.value.reason == "max_steps"
    assert 5 <= len(model.prompts) <= 10
