"""Agents that emit no callbacks are priced, traced and stopped from their requests alone."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import agentguard
from agentguard import CircuitBreakerException, Guard
from tests.integrations.http import rig
from tests.support.server import Call, Reply, Tokens
from tests.support.talking import ending

LOOP = Reply(calls=[Call("fetch", {"url": "a"})])


def openai_agents(server, fetch, streams=False):
    import agents

    model = agents.OpenAIResponsesModel("gpt-4o", rig.async_gpt(server))
    agent = agents.Agent("reader", model=model, tools=[agents.function_tool(fetch)])
    config = agents.RunConfig(tracing_disabled=True)

    async def run():
        if not streams:
            return await agents.Runner.run(agent, "Go.", run_config=config)
        result = agents.Runner.run_streamed(agent, "Go.", run_config=config)
        return [event async for event in result.stream_events()]

    asyncio.run(run())


def openai_agents_streamed(server, fetch):
    openai_agents(server, fetch, streams=True)


def pydantic_ai(server, fetch):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=rig.async_gpt(server)))
    asyncio.run(Agent(model, tools=[fetch]).run("Go."))


def anthropic_by_hand(server, fetch):
    client, messages = rig.claude(server, max_retries=2), [{"role": "user", "content": "Go."}]
    while True:
        reply = client.messages.create(model=rig.CLAUDE, messages=messages, max_tokens=500)
        if reply.stop_reason != "tool_use":
            return
        call = reply.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": fetch(**call.input)}
        messages += [{"role": "assistant", "content": reply.content}]
        messages += [{"role": "user", "content": [result]}]


@pytest.fixture(params=["in a block", "installed"])
def guarded(request, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")

    def call(action, **settings):
        if request.param == "in a block":
            with Guard(**settings).run():
                return action()
        agentguard.install(**settings)
        return action()

    yield call
    agentguard.uninstall()


@pytest.fixture
def fetch():
    def fetch(url: str) -> str:
        """Fetch a page."""
        fetch.ran += 1
        return f"Page {url} says nothing."

    fetch.ran = 0
    return fetch


AGENTS = pytest.mark.parametrize(
    "agent", [openai_agents, openai_agents_streamed, pydantic_ai, anthropic_by_hand]
)


@AGENTS
def test_the_third_identical_call_is_stopped(server, guarded, agent, fetch):
    server.script = [LOOP]
    with pytest.raises(CircuitBreakerException) as stop:
        guarded(lambda: agent(server, fetch))
    assert (stop.value.reason, len(server.requests), fetch.ran) == ("repeat", 3, 2)
    assert [(run.outcome, run.cost) for run in agentguard.runs()] == [("tripped", rig.bill(server))]


@AGENTS
def test_a_healthy_agent_is_one_run(server, guarded, agent, fetch):
    server.script = [*(Reply(calls=[Call("fetch", {"url": url})]) for url in "abc"), "Done."]
    guarded(lambda: agent(server, fetch))
    (run,) = agentguard.runs()
    assert (run.outcome, run.steps, run.cost) == ("ok", 4, rig.bill(server))


PROGRAM = """
import os, sys
{before}
import openai
{after}
client = openai.OpenAI(base_url=sys.argv[1], api_key="x")
messages = [{{"role": "user", "content": "Go."}}]
for _ in range(5):
    reply = client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message
    messages += [reply, {{"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "."}}]
print("agentguard" in sys.modules)
"""
SWITCH = "os.environ['AGENTGUARD'] = '1'"


@pytest.mark.parametrize(("before", "after"), [(SWITCH, ""), ("", SWITCH), ("", "")])
def test_the_variable_guards_a_program_that_knows_nothing_of_us(server, before, after):
    server.script = [LOOP]
    command = [sys.executable, "-c", PROGRAM.format(before=before, after=after), server.url]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ)
    if before or after:
        assert "CircuitBreakerException: Stopped run" in done.stderr
        assert len(server.requests) == 3
    else:
        assert (done.stdout, done.stderr) == ("False\n", "")


def delegating(width, request):
    if request.turn or request.index > 400:
        return f"Report {request.index}."
    tasks = [f"Research part {request.index}.{part} of the question." for part in range(width)]
    return Reply(calls=[Call("delegate", {"task": task}) for task in tasks])


def tree_by_hand(server):
    client = rig.async_gpt(server)

    async def work(task):
        messages = [{"role": "user", "content": f"Your task: {task}"}]
        while True:
            said = await client.chat.completions.create(model="gpt-4o-mini", messages=messages)
            if not (calls := said.choices[0].message.tool_calls):
                return said.choices[0].message.content
            tasks = [json.loads(call.function.arguments)["task"] for call in calls]
            messages.append(said.choices[0].message)
            for call, report in zip(calls, await asyncio.gather(*map(work, tasks)), strict=True):
                messages.append({"role": "tool", "tool_call_id": call.id, "content": report})

    asyncio.run(work("Go."))


def tree_of_pydantic_agents(server):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def delegate(task: str) -> str:
        return (await agent.run(task)).output

    provider = OpenAIProvider(openai_client=rig.async_gpt(server))
    agent = Agent(OpenAIChatModel("gpt-4o-mini", provider=provider), tools=[delegate])
    asyncio.run(agent.run("Go."))


@pytest.mark.parametrize(
    ("tree", "width"),
    [*((tree_by_hand, width) for width in (1, 3, 40)), (tree_of_pydantic_agents, 3)],
)
def test_sub_agents_that_keep_spawning_are_stopped(server, tree, width):
    server.script, server.limit = partial(delegating, width), 1000
    stopped = pytest.raises(CircuitBreakerException, match="more of their own kind")
    with stopped, Guard(max_steps=50, max_cost=1000).run():
        tree(server)
    assert len(server.requests) <= 100


def test_rows_that_pass_through_stages_of_structured_output_are_no_tree():
    def rows(talk):
        for row in range(40):
            text = f"Row {row} of the table."
            for stage in range(4):
                result = f"Stage {stage} has rewritten row {row}."
                call = {"id": f"c{row}.{stage}", "name": "final_result", "args": {"text": result}}
                talk.ask(text, calls=[call])
                text = result

    assert ending(rows, max_steps=10) == (None, 160)


def test_a_loop_that_acts_on_a_call_as_soon_as_it_has_streamed(server, fetch):
    server.script = [Reply(calls=LOOP.calls, pace=0.002)]
    client, messages = rig.claude(server), [{"role": "user", "content": "Go."}]
    with pytest.raises(CircuitBreakerException, match="3 times"), Guard().run() as run:
        while True:
            with client.messages.stream(model=rig.CLAUDE, messages=messages, max_tokens=99) as said:
                for event in said:
                    if event.type == "content_block_stop":
                        call = event.content_block
                        page = fetch(**call.input)
            result = {"type": "tool_result", "tool_use_id": call.id, "content": page}
            messages += [{"role": "assistant", "content": [call.model_dump(exclude_none=True)]}]
            messages += [{"role": "user", "content": [result]}]
    assert (fetch.ran, run.cost) == (2, rig.bill(server))


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    yield agentguard.install
    agentguard.uninstall()


def reading_pages(pages):
    """The agent, which has tools, fetches one new page after another."""

    def script(request):
        if not (request.body.get("tools") or request.model == rig.CLAUDE):
            return Reply("A summary.", usage=Tokens(input=10, output=1000))
        fetch = Call("fetch", {"url": f"page-{request.index}"})
        return Reply(calls=[fetch]) if request.turn < pages else "Done."

    return script


def summarising(server, times=1):
    def fetch(url: str) -> str:
        """Fetch a page."""
        client = rig.gpt(server)
        for part in range(times):
            rig.ask(client, f"Sum up part {part} of {url}.", max_tokens=1000)
        return f"A summary of {url}."

    return fetch


@AGENTS
def test_with_no_block_a_tools_own_requests_are_under_its_agents_cap(server, installed, agent):
    installed(max_cost=0.05)
    server.script = reading_pages(9)
    with pytest.raises(CircuitBreakerException, match="max_cost"):
        agent(server, summarising(server))
    assert [run.cost for run in agentguard.runs()] == [rig.bill(server)]
    assert rig.bill(server) <= 0.05


def test_a_tools_own_requests_do_not_add_up_as_steps(server, installed):
    installed(max_steps=5)
    server.script = reading_pages(3)
    anthropic_by_hand(server, summarising(server, times=8))
    assert [(run.outcome, run.cost) for run in agentguard.runs()] == [("ok", rig.bill(server))]


def test_each_users_tool_is_charged_to_that_user(server, installed):
    installed()
    server.script, together = reading_pages(1), threading.Barrier(4)

    def user(times):
        def fetch(url):
            together.wait(10)
            for part in range(times):
                rig.ask(rig.gpt(server), f"Sum up part {part} of {url}.")
            return "A summary."

        def in_another_thread(url):
            with ThreadPoolExecutor() as pool:
                return pool.submit(fetch, url).result()

        anthropic_by_hand(server, in_another_thread)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(user, [1, 2, 3, 4]))
    assert sorted(run.output_tokens // 1000 for run in agentguard.runs()) == [1, 2, 3, 4]


def test_with_no_block_a_sub_agent_joins_the_run_that_set_its_task(server, installed):
    installed(max_steps=50, max_cost=1000)
    server.script, server.limit = partial(delegating, 3), 1000
    with pytest.raises(CircuitBreakerException, match="more of their own kind"):
        tree_of_pydantic_agents(server)
    assert len(agentguard.runs()) == 1


def test_requests_whose_calls_run_elsewhere_stay_runs_of_their_own(server, installed):
    installed()
    server.script = lambda request: Reply(calls=[Call("fetch", {"topic": "opening hours"})])
    for question in ["opening hours", "When?", "How late?"]:
        rig.ask(rig.gpt(server), question)
    assert len(agentguard.runs()) == 3


@pytest.mark.parametrize(
    ("notes", "runs"),
    [("Step {} of 70.", 2), ("The browser now shows {}", 2), ("{}", 5)],
    ids=["a counter", "a state", "a person's questions"],
)
def test_a_changing_note_after_each_result_does_not_start_a_new_run(server, installed, notes, runs):
    installed(max_repeats=None)
    server.script, messages = [LOOP], [{"role": "user", "content": "Go."}]
    for n, page in enumerate(["home", "cart", "login", "search", "help"]):
        reply = rig.gpt(server).chat.completions.create(model="gpt-4o", messages=messages)
        said = reply.choices[0].message
        messages += [said, {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "."}]
        messages += [{"role": "user", "content": notes.format(n if "70" in notes else page)}]
    assert len(agentguard.runs()) == runs
