"""`guard_agent` on real agents, and what a trip leaves in their context."""

import asyncio
from decimal import Decimal

import pytest
from llama_index.core.agent.workflow import (
    AgentStream,
    AgentWorkflow,
    CodeActAgent,
    FunctionAgent,
    ReActAgent,
)
from llama_index.core.workflow import Context
from pydantic import BaseModel

from agentguard import SettingsError
from agentguard.scopes import current_run
from agentguard_llamaindex import guard_agent
from tests.integrations.llamaindex.rig import FETCH, URL, stopped, turns
from tests.support.server import Call, Reply

ANSWER = "It is all that I found."
KINDS = [FunctionAgent, ReActAgent, CodeActAgent]


def page(number):
    return Reply(calls=[Call("fetch", {"url": f"https://example.com/{number}"})])


def answer_of(kind):
    return f"Thought: I can answer.\nAnswer: {ANSWER}" if kind is ReActAgent else ANSWER


def until_told(script, kind=FunctionAgent):
    """A model that follows `script` until it is told to answer."""

    def reply(request):
        if "No more tools" not in str(request.messages[-1]):
            return script(request)
        assert not request.body.get("tools")
        return answer_of(kind)

    return reply


def stubborn(rig, kind, **options):
    agent = rig.looping(kind, **options)
    rig.server.script = until_told(turns(*rig.server.script), kind)
    return agent


def ask(agent, question="Read the page."):
    async def run():
        return await agent.run(question)

    return asyncio.run(run())


@pytest.fixture(autouse=True)
def _pages(rig):
    rig.result = lambda: "A page."


def test_a_refused_call_does_not_run_and_the_agent_recovers(rig):
    rig.server.script = [FETCH, FETCH, FETCH, page(1), ANSWER]
    assert str(ask(guard_agent(rig.agent(), rig.watched()))) == ANSWER
    assert rig.ran == [URL, URL, "https://example.com/1"]
    assert "fetch was called 3 times in a row" in rig.server.requests[3].messages[-1]["content"]
    assert (rig.run.outcome, rig.run.trip) == ("ok", None)
    outcomes = [span.outcome for span in rig.run.spans if span.kind == "tool"]
    assert outcomes == ["ok", "ok", "refused", "ok"]


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_an_agent_that_insists_lands_and_can_take_the_next_question(rig, kind, streaming):
    agent = guard_agent(stubborn(rig, kind, streaming=streaming), rig.watched())

    async def converse():
        context = Context(agent)
        handler = agent.run("Read the page.", ctx=context)
        said = [each.delta async for each in handler.stream_events() if type(each) is AgentStream]
        assert str(await handler) == ANSWER
        assert "".join(said).endswith(ANSWER) == streaming
        assert rig.counts == (5, 2)
        assert (rig.run.outcome, rig.run.trip.reason) == ("landed", "repeat")
        rig.server.script = [answer_of(kind)]
        await agent.run("What is 2 + 2?", ctx=context)

    asyncio.run(converse())
    sent = rig.server.requests[-1]
    assert sent.messages[-1]["content"] == "What is 2 + 2?"
    assert "No more tools" not in str(sent.body)
    assert rig.runs[1].outcome == "ok"


@pytest.mark.parametrize("kind", KINDS)
def test_a_last_turn_that_still_calls_a_tool_raises(rig, kind):
    with stopped("repeat"):
        ask(guard_agent(rig.looping(kind), rig.watched()))
    assert (rig.run.outcome, rig.counts) == ("tripped", (5, 2))


def test_the_last_steps_are_kept_for_the_answer_and_its_structured_form(rig):
    class Finding(BaseModel):
        text: str

    script = until_told(lambda request: page(request.turn))
    form = Reply(f'{{"text": "{ANSWER}"}}')
    rig.server.script = lambda r: form if "response_format" in r.body else script(r)
    result = ask(guard_agent(rig.agent(output_cls=Finding), rig.watched(max_steps=5)))
    assert result.structured_response == {"text": ANSWER}
    assert (rig.run.outcome, rig.run.trip.reason, rig.counts) == ("landed", "max_steps", (5, 3))


def test_the_last_dollars_are_kept_for_the_answer(rig):
    rig.result = lambda: f"{len(rig.ran)} " + "word " * 2_000
    rig.server.script = until_told(lambda request: page(request.turn))
    assert str(ask(guard_agent(rig.agent(), rig.watched(max_cost=0.20)))) == ANSWER
    assert (rig.run.outcome, rig.run.trip.reason) == ("landed", "max_cost")
    assert Decimal("0.05") < rig.run.trip.cost <= Decimal("0.20")


def test_a_team_that_hands_a_task_back_and_forth_lands(rig):
    def hand_off(request):
        other = "billing" if "You are sales" in str(request.messages[0]) else "sales"
        return Reply(calls=[Call("handoff", {"to_agent": other, "reason": "Yours."})])

    rig.server.script = until_told(hand_off)
    team = [
        rig.agent(name=name, description=name, system_prompt=f"You are {name}.")
        for name in ("sales", "billing")
    ]
    assert str(ask(guard_agent(AgentWorkflow(team, root_agent="sales"), rig.watched()))) == ANSWER
    assert (rig.run.outcome, rig.run.trip.reason) == ("landed", "cycle")


def test_it_guards_only_that_agent_and_a_second_call_replaces_the_first(rig):
    rig.server.script = until_told(lambda r: page(r.turn) if r.turn < 6 else Reply("Done."))
    agent = guard_agent(guard_agent(rig.agent(), max_steps=2), max_steps=4)
    assert (str(ask(agent)), rig.counts) == (ANSWER, (4, 3))
    assert str(ask(rig.agent())) == "Done."


def test_a_tool_can_find_its_run(rig):
    rig.result = lambda: current_run().id
    rig.server.script = [FETCH, ANSWER]
    ask(guard_agent(rig.agent(), rig.watched()))
    assert rig.server.requests[1].messages[-1]["content"] == rig.run.id


def test_it_refuses_what_is_not_an_agent(rig):
    with pytest.raises(SettingsError, match="takes an agent or an AgentWorkflow, not OpenAI"):
        guard_agent(rig.llm())


@pytest.mark.parametrize("settings", [{}, {"max_steps": 2}], ids=["loop", "steps"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_turns_of_a_stopped_run_do_not_follow_the_next_question(rig, kind, settings):
    rig.guard(**settings)
    agent = rig.looping(kind)

    async def converse():
        context = Context(agent)
        with stopped("max_steps" if settings else "repeat"):
            await agent.run("Read the page.", ctx=context)
        rig.server.script = [answer_of(kind)]
        return await agent.run("What is 2 + 2?", ctx=context)

    assert asyncio.run(converse()).tool_calls == []
    assert rig.server.requests[-1].messages[-1]["content"] == "What is 2 + 2?"
