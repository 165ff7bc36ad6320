"""What starting costs: Python itself, the imports, the first call, its stall and the CLI.

python -m benchmarks.startup
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from agentguard.cost.vocabularies import cache_vocabularies
from tests.support.worker import kill_worker

ROUNDS = 5
TIMED = "from time import process_time as now; {before}; at = now(); {timed}; print(now() - at)"
LANGCHAIN, LLAMAINDEX = (
    "from langchain.agents import create_agent",
    "import llama_index.core.agent.workflow",
)
SCOPE = "from agentguard import Guard"
FIRST_CALL = """exec('''with guard.run() as run, run.model_call("gpt-4o", "Hi.") as call:
    call.record(input_tokens=9, output_tokens=9)''')"""
CODE = {
    "The start-up file, variable unset": (
        "import sys; del sys.modules['_agentguard_boot']",
        "import _agentguard_boot; _agentguard_boot.start()",
    ),
    "Importing the LangChain handler": (LANGCHAIN, "import agentguard_langchain"),
    "Importing the LlamaIndex handler": (LLAMAINDEX, "import agentguard_llamaindex"),
    "Importing `Guard` with no framework": ("pass", SCOPE),
    "Building the first Guard": (SCOPE, "Guard()"),
    "Building the first Guard, after LangChain and OpenAI's SDK": (
        f"{LANGCHAIN}; import openai, agentguard_langchain; {SCOPE}",
        "Guard()",
    ),
    "The first model call": (f"{SCOPE}; guard = Guard()", FIRST_CALL),
}
# The longest that a 1 ms ticker is late, from the first call until the threads it starts are idle.
STALL = """
import asyncio, gc, logging
from time import perf_counter as now
from agentguard import Guard

async def main(guard):
    longest, end = 0, now() + 0.6
    asyncio.get_running_loop().call_soon(work, guard)
    while (at := now()) < end:
        await asyncio.sleep(0.001)
        longest = max(longest, now() - at - 0.001)
    print(longest)

def call(guard, model, **usage):
    with guard.run() as run, run.model_call(model, "Hi.") as call:
        call.record(text="Hello.", **usage)

logging.disable()
USAGE = dict(input_tokens=9, output_tokens=9)
work = lambda guard: {work}
{before}
asyncio.run(main(Guard({settings})))
"""
STALLS = {
    "Nothing": {"work": "None"},
    "The first call": {"work": "call(guard, 'gpt-4o', **USAGE)"},
    "The first call, to a model that is not listed": {"work": "call(guard, 'mine', **USAGE)"},
    "The first call, with a daily budget": {
        "work": "call(guard, 'gpt-4o', **USAGE)",
        "settings": "daily_budget=1000",
    },
    "The first call, with no usage reported": {"work": "call(guard, 'gpt-4o')"},
    "The same, with the vocabulary loaded at start-up": {
        "work": "call(guard, 'gpt-4o')",
        "before": "import tiktoken; tiktoken.get_encoding('o200k_base')",
    },
    "For scale: one full garbage collection, with LangChain imported": {
        "work": "gc.collect()",
        "before": LANGCHAIN,
    },
}
COMMANDS = ["--help", "runs", "show", "stats", "budgets", "replay", "doctor", "purge"]


def children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(home):
    cache_vocabularies(Path(home))
    cache = str(Path(home, "vocabularies"))
    environment = os.environ | {"AGENTGUARD_HOME": home, "TIKTOKEN_CACHE_DIR": cache}
    # Compiled once, as pip does at install.
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(Path(home, "pyc"))}

    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], env=environment, cwd=home)

    def command(words):
        started = children_cpu()
        python("-m", "agentguard", *words.split())
        return children_cpu() - started

    def report(name, program):
        seconds = statistics.median(float(python("-c", program)) for _ in range(ROUNDS))
        print(f"| {name} | {seconds * 1e3:.1f} |", flush=True)

    print("| What | CPU, ms |\n|---|--:|")
    for name, (before, timed) in CODE.items():
        report(name, TIMED.format(before=before, timed=timed))
    python("-m", "agentguard", "demo")
    kill_worker(Path(home))
    for words in COMMANDS:
        seconds = statistics.median(command(words) for _ in range(ROUNDS))
        print(f"| `agentguard {words}` | {seconds * 1e3:.0f} |", flush=True)
    print("\n| On an event loop | Longest stall, ms |\n|---|--:|")
    for name, parts in STALLS.items():
        report(name, STALL.format(**{"before": "", "settings": ""} | parts))
    kill_worker(Path(home))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
