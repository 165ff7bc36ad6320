"""`AGENTGUARD=1` and `install`, on programs that know nothing of us."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.server import Call, ModelServer, Reply

PROGRAM = """
import asyncio, json, os, sys, threading
{before}
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI

def fetch(url: str) -> str:
    "Fetch a page."
    ran.append(url)
    return "404"

chat = ChatOpenAI(model="gpt-4o", base_url=sys.argv[1], api_key="x", max_retries=0)

def langchain():
    create_agent(chat, [fetch]).invoke({{"messages": "Go."}})

def llamaindex():
    async def ask():
        llm = OpenAI(model="gpt-4o", api_base=sys.argv[1], api_key="x", max_retries=0)
        await FunctionAgent(llm=llm, tools=[fetch]).run("Go.")
    asyncio.run(ask())

def attempt(agent):
    try:
        agent()
        results.append(["finished", len(ran)])
    except Exception as error:
        results.append([type(error).__name__, len(ran)])
        print(error, file=sys.stderr)

def both():
    global ran
    for agent in (langchain, llamaindex):
        ran = []
        thread = threading.Thread(target=attempt, args=[agent])
        thread.start()
        thread.join()

results = []
{after}
print(json.dumps(results))
"""
STOPPED, FINISHED = [["CircuitBreakerException", 2]] * 2, [["finished", 5]] * 2


def script(request):
    return Reply(calls=[Call("fetch", {"url": "a"})]) if request.turn < 5 else "Done."


def run(before="", after="both()", **environment):
    with ModelServer(script, limit=100) as server:
        ended = subprocess.run(
            [sys.executable, "-c", PROGRAM.format(before=before, after=after), server.url],
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
    assert ended.returncode == 0, ended.stderr
    assert "internal error" not in ended.stderr
    return json.loads(ended.stdout), len(server.requests), ended.stderr


@pytest.mark.parametrize("before", ["", "import agentguard_llamaindex, agentguard_langchain"])
def test_the_variable_guards_an_unchanged_program_in_its_threads(before):
    results, requests, log = run(before, AGENTGUARD="On")
    assert (results, requests) == (STOPPED, 6)
    assert log.count("guarding every run") == 1


def test_off_imports_nothing_and_the_variable_can_be_set_late():
    after = """
both()
assert [name for name in sys.modules if "agentguard" in name] == ["_agentguard_boot"]
os.environ["AGENTGUARD"] = "1"
both()
"""
    assert run(after=after, AGENTGUARD="off")[0] == FINISHED + STOPPED


def test_a_bad_setting_fails_before_the_first_request_every_time():
    after = """
both()
os.environ.update(AGENTGUARD="1", AGENTGUARD_MAX_CSOT="1")
both()
"""
    results, requests, log = run(after=after, AGENTGUARD="ture")
    assert (results, requests) == ([["SettingsError", 0]] * 4, 0)
    assert log.count("Bad value in AGENTGUARD:") == log.count("AGENTGUARD_MAX_CSOT") == 2


def test_install_can_come_first_be_replaced_and_be_undone():
    after = "both(); agentguard.install(max_repeats=4); both(); agentguard.uninstall(); both()"
    results, _, _ = run("import agentguard; agentguard.install()", after)
    assert results == STOPPED + [["CircuitBreakerException", 3]] * 2 + FINISHED


def test_a_users_own_limits_replace_the_global_ones_and_an_unused_handler_warns():
    after = """
from agentguard import Guard
import agentguard_llamaindex
agentguard_llamaindex.AgentGuardHandler()
for agent in (langchain, llamaindex):
    ran = []
    with Guard(max_repeats=9, max_error_streak=9).run():
        attempt(agent)
"""
    results, _, log = run(after=after, AGENTGUARD="1")
    assert results == FINISHED
    assert log.count("saw no event") == 1
