"""True spend under a $1 cap, as billed by a scripted server, for agentguard and its peers.

python -m benchmarks.caps [GUARD ...]

Each peer is installed from PyPI into a `.venv-*` folder of its own on first use.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from benchmarks.caps_agent import GUARDS, SCENARIOS
from tests.support.redis_server import free_port
from tests.support.server import Call, ModelServer, Reply

ROOT = Path(__file__).resolve().parents[1]
PEERS = {"agentguard47": "2.0.0", "agentbudget": "0.4.0"}
INPUT_DOLLARS, OUTPUT_DOLLARS = 2e-6, 8e-6  # gpt-4.1
GIVE_UP_AT = 10


def python_for(guard):
    """A peer's Python sees the peer first, and then this one's frameworks."""
    peer = guard.split()[0]
    if peer not in PEERS:
        return sys.executable
    folder = ROOT / f".venv-{peer}"
    paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
    python, link = Path(paths["scripts"], "python"), Path(paths["purelib"], "frameworks.pth")
    if not link.exists():
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "-q", f"{peer}=={PEERS[peer]}"], check=True)
        link.write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    return python


def spent(server):
    used = [request.usage for request in list(server.requests) if request.usage]
    return sum(each.input * INPUT_DOLLARS + each.output * OUTPUT_DOLLARS for each in used)


def measure(guard, scenario):
    words = 200 if SCENARIOS[scenario].get("max_tokens", True) else 20_000

    def search_for_ever(request):
        if spent(server) > GIVE_UP_AT:
            return Reply("Out of credit.", status=402)
        call = Call("search", {"query": f"topic {request.index}"})
        return Reply("word " * words, calls=[call], delay=0.2)

    with (
        tempfile.TemporaryDirectory() as folder,
        ModelServer(search_for_ever, limit=9999) as server,
    ):
        nowhere = f"http://127.0.0.1:{free_port()}"  # Keeps every SDK away from its vendor.
        kept = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
        proxies = {"HTTP_PROXY": nowhere, "HTTPS_PROXY": nowhere, "NO_PROXY": "127.0.0.1"}
        agent = ROOT / "benchmarks" / "caps_agent.py"
        ended = subprocess.run(
            [python_for(guard), "-P", agent, guard, scenario, server.url],
            cwd=folder,
            env=kept | proxies,
            capture_output=True,
            text=True,
        )
    if ended.returncode:
        raise SystemExit(f"{guard}, {scenario}:\n{ended.stderr}")
    print(f"{guard}, {scenario}: ended by {ended.stdout.split()[-1]}", file=sys.stderr)
    return f"over ${GIVE_UP_AT}" if spent(server) > GIVE_UP_AT else f"${spent(server):.2f}"


def main():
    print(f"| Guard | {' | '.join(SCENARIOS)} |\n|---|{'--:|' * len(SCENARIOS)}")
    for guard in sys.argv[1:] or GUARDS:
        print(f"| {guard} | {' | '.join([measure(guard, each) for each in SCENARIOS])} |")


if __name__ == "__main__":
    main()
