"""What starting costs: Python itself, the imports, the first call and the CLI.

python -m benchmarks.startup
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.worker import kill_worker

ROUNDS = 7
TIMED = "from time import perf_counter as now; {before}; at = now(); {timed}; print(now() - at)"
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
    "The first model call": (f"{SCOPE}; guard = Guard()", FIRST_CALL),
}
COMMANDS = ["--help", "runs", "show", "stats", "budgets", "replay", "doctor", "purge"]


def main(home):
    environment = os.environ | {"AGENTGUARD_HOME": home}

    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], env=environment, cwd=home)

    def command(words):
        started = time.perf_counter()
        python("-m", "agentguard", *words.split())
        return time.perf_counter() - started

    print("| What | ms |\n|---|--:|")
    for name, (before, timed) in CODE.items():
        program = TIMED.format(before=before, timed=timed)
        seconds = statistics.median(float(python("-c", program)) for _ in range(ROUNDS))
        print(f"| {name} | {seconds * 1e3:.1f} |", flush=True)
    python("-m", "agentguard", "demo")
    kill_worker(Path(home))
    for words in COMMANDS:
        seconds = statistics.median(command(words) for _ in range(ROUNDS))
        print(f"| `agentguard {words}` | {seconds * 1e3:.0f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
