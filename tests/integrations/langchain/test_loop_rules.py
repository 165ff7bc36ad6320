"""The loop rules with default settings, under `create_agent` and the real OpenAI client."""

import itertools
import json

import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI

from agentguard import CircuitBreakerException, ToolRule
from agentguard_langchain import AgentGuardHandler
from tests.support.server import Call, ModelServer, Reply
from tests.support.trajectories import ANY_ARGUMENTS

SENTENCE = "I will now check the file again. "
_serial = itertools.count()


def fail(message):
    raise ToolException(message)


TOOLS = {
    "read": lambda **args: f"contents of {args}",
    "write": lambda **args: "Saved.",
    "lint": lambda **args: "No problems.",
    "page": lambda **args: "header " * 40 + json.dumps(args),
    "test": lambda **args: fail("1 failed, 30 passed"),
    "lookup": lambda **args: fail("not found"),
    "grep": lambda **args: "",
    "shell": lambda **args: fail("exit status 1"),
    "create": lambda **args: f"Created ticket {next(_serial)}.",
    "flaky": lambda **args: f"Error: upstream timed out at 12:00:{next(_serial) % 60:02}",
    "status": lambda **args: f"{next(_serial)} rows done",
}


def call(name, **args):
    return Reply(calls=[Call(name, args)])


def together(*replies):
    return Reply(calls=[reply.calls[0] for reply in replies])


def each(count, make):
    return [reply for number in range(count) for reply in make(number)]


def play(replies, *, streaming=False, **settings):
    """The reason for the stop, if any, and the requests that reached the server."""
    tools = [
        StructuredTool(
            name=name,
            description=name,
            func=body,
            args_schema=ANY_ARGUMENTS,
            handle_tool_error=True,
        )
        for name, body in TOOLS.items()
    ]
    with ModelServer([*replies, "Done."]) as server:
        model = ChatOpenAI(
            model="gpt-4o", base_url=server.url, api_key="x", max_retries=0, streaming=streaming
        )
        config = {"callbacks": [AgentGuardHandler(**settings)]}
        try:
            create_agent(model, tools).invoke({"messages": [("user", "Go.")]}, config)
        except CircuitBreakerException as trip:
            return trip.reason, len(server.requests)
        return None, len(server.requests)


HEALTHY = {
    "three tools on file after file": each(
        8, lambda n: [call(tool, path=f"src/m{n}.py") for tool in ("read", "write", "lint")]
    ),
    "paging by cursor": each(15, lambda n: [call("page", q="open orders", cursor=f"c{n:x}")]),
    "paging by offset": each(15, lambda n: [call("page", q="open orders", offset=n * 20)]),
    "edit, test, edit, test": each(10, lambda n: [call("write", fix=f"x = {n}"), call("test")]),
    "ten parallel lookups that fail": [together(*(call("lookup", id=n) for n in range(10)))],
    "grep finding nothing": each(8, lambda n: [call("grep", pattern=f"name{n}", path="src")]),
    "grep failing for no match": each(5, lambda n: [call("shell", run=f"grep -r name{n} src")]),
    "results that differ late": each(12, lambda n: [call("page", q="orders" + " recent" * n)]),
}

STUCK = {
    "the same parallel calls": ([together(call("read"), call("lint"))] * 9, "repeat", 3),
    "A-B-A-B": ([call("read"), call("lint")] * 9, "cycle", 6),
    "A-B-C": ([call("read"), call("write"), call("lint")] * 9, "cycle", 9),
    "a write that returns new ids": ([call("create", title="Bug")] * 9, "repeat", 3),
    "one call, one error, new times": ([call("flaky", id=1)] * 9, "repeat", 3),
    "new calls, one error, new times": (
        each(9, lambda n: [call("flaky", id=n)]),
        "error_streak",
        6,
    ),
    "a tool that does not exist": (each(9, lambda n: [call("browse", id=n)]), "error_streak", 6),
    "piling onto a failing query": (
        each(9, lambda n: [call("lookup", q="orders" + " recent" * n)]),
        "no_progress",
        4,
    ),
}


@pytest.mark.parametrize("replies", HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_agent_finishes(replies):
    assert play(replies) == (None, len(replies) + 1)


@pytest.mark.parametrize(("replies", "reason", "requests"), STUCK.values(), ids=STUCK)
def test_a_stuck_agent_is_stopped(replies, reason, requests):
    assert play(replies) == (reason, requests)


def test_polling_and_sleeping_in_turn_finishes():
    replies = [call("status", job=1), call("write", sleep=5)] * 12
    assert play(replies, tools={"status": ToolRule(polls=True)}) == (None, 25)


def test_a_long_table_in_a_stream_finishes():
    table = "".join(f"| {n} | in_stock | 9.99 |\n" for n in range(250))
    assert play([Reply(table)], streaming=True) == (None, 1)


def test_a_stream_that_repeats_a_sentence_is_cut():
    assert play([Reply(SENTENCE * 300)], streaming=True) == ("no_progress", 1)
