"""`AGENTGUARD=1` on a program that never mentions agentguard."""

import subprocess
import sys

import pytest

# One process imports the framework, which is slow, and each case runs in a fork of it.
PROGRAM = """
import asyncio, multiprocessing, os, sys
from concurrent.futures import ThreadPoolExecutor
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI

llm = OpenAI(model="gpt-4o", api_base=sys.argv[1], api_key="x", max_retries=0)
assert "agentguard" not in sys.modules

async def agent():
    def fetch(url: str):
        "Fetch a page."
        print("fetched")
    await FunctionAgent(tools=[fetch], llm=llm).run("Read the page.")

def case(settings, work):
    os.environ.update(AGENTGUARD="1", **settings)  # As load_dotenv() does, after the imports.
    error = ThreadPoolExecutor().submit(work).exception()
    print(getattr(error, "reason", type(error).__name__), flush=True)

for arguments in [
    ({}, lambda: asyncio.run(agent())),
    ({"AGENTGUARD_MAX_COST": "0.0001"}, lambda: llm.complete("Hi.")),
    ({"AGENTGUARD_MAX_COST": "lots"}, lambda: llm.complete("Hi.")),
]:
    child = multiprocessing.get_context("fork").Process(target=case, args=arguments)
    child.start()
    child.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_the_variable_set_late_guards_the_very_first_call(rig):
    command = [sys.executable, "-c", PROGRAM, rig.server.url]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["fetched", "fetched", "repeat", "max_cost", "SettingsError"]
    assert len(rig.server.requests) == 3
    assert "internal error" not in done.stderr
