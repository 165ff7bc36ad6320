"""The time limits within which a call with no parent continues an earlier run."""

import asyncio
import time

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

import agentguard
from agentguard import CircuitBreakerException, Guard
from agentguard_langchain import AgentGuardHandler
from tests.integrations.langchain.fakes import Instant


class Timed:
    def __init__(self, **settings):
        guard, self._now = Guard(**settings), time.time_ns()
        guard.policy.clock = lambda: self._now
        self.config = {"callbacks": [AgentGuardHandler(guard)]}

    def wait(self, seconds):
        self._now += round(seconds * 1e9)


@pytest.mark.parametrize(("pause", "runs"), [(4.9, 1), (5.1, 2)])
def test_an_identical_call_within_five_seconds(rig, pause, runs):
    timed = Timed()
    for _ in range(2):
        rig.model().invoke("Ping.", timed.config)
        timed.wait(pause)
    assert len(agentguard.runs()) == runs


@pytest.mark.parametrize(("pause", "runs"), [(299, 1), (301, 2)])
def test_an_answer_within_five_minutes(rig, pause, runs):
    timed, question = Timed(), HumanMessage("Go.")
    reply = rig.bound().invoke([question], timed.config)
    timed.wait(pause)
    answer = ToolMessage("404", tool_call_id=reply.tool_calls[0]["id"])
    rig.bound().invoke([question, reply, answer], timed.config)
    assert len(agentguard.runs()) == runs


def test_refusals_do_not_extend_the_time(rig):
    timed, outcomes = Timed(max_steps=1), []
    for _ in range(5):
        try:
            outcomes.append(bool(rig.model().invoke("Ping.", timed.config)))
        except CircuitBreakerException:
            outcomes.append(False)
        timed.wait(2)
    assert outcomes == [True, False, False, True, False]


async def test_users_whose_calls_share_an_id_keep_their_own_runs(rig):
    config = {"callbacks": [AgentGuardHandler(max_steps=2)]}
    call = {"name": "fetch", "args": {"url": "a"}, "id": "call_0"}
    model = Instant(answer=lambda seen: AIMessage("Done.", tool_calls=[] if seen[1:] else [call]))
    all_proposed = asyncio.Barrier(10)

    async def user(number):
        messages = [f"Question {number}"]
        messages.append(reply := await model.ainvoke(messages, config))
        await all_proposed.wait()
        messages += await asyncio.gather(rig.fetch.ainvoke(reply.tool_calls[0], config))
        await model.ainvoke(messages, config)

    await asyncio.gather(*map(user, range(10)))
    assert (len(model.prompts), len(rig.ran)) == (20, 10)
