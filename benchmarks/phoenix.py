"""Check that a real Arize Phoenix shows our spans as LLM and tool spans, with their tokens.

    python -m benchmarks.phoenix

The first run installs Phoenix in `.venv-phoenix`. It listens on loopback, with its telemetry off.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from agentguard.guard import Guard
from tests.support.errands import errand, runaway
from tests.support.worker import stop_worker

VENV = Path(__file__).resolve().parents[1] / ".venv-phoenix"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

# Phoenix does not start with opentelemetry-sdk 1.46, though it allows it.
PACKAGES = ("arize-phoenix", "opentelemetry-sdk<1.46")

# Phoenix's gRPC listener ignores PHOENIX_HOST and opens on every interface. We have no use for it.
SERVE = """
import asyncio
from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main
GrpcServer.__aenter__ = lambda self: asyncio.sleep(0)
main()
"""


def install() -> None:
    if not list(VENV.glob("*/phoenix*")):
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        subprocess.run([PYTHON, "-m", "pip", "install", "-q", *PACKAGES], check=True)


def fetch(url: str) -> bytes:
    with urllib.request.urlopen(url, timeout=10) as response:
        return bytes(response.read())


def wait_for(check: Callable[[], Any], what: str) -> Any:
    deadline = time.monotonic() + 240
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := check():
                return result
        time.sleep(0.5)
    raise SystemExit(f"Gave up waiting for {what}.")


@contextmanager
def phoenix(folder: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    environment |= {
        "HOME": str(folder),
        "PHOENIX_WORKING_DIR": str(folder),
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(port),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
        "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    }
    command = [str(PYTHON), "-c", SERVE, "serve"]
    with subprocess.Popen(
        command, env=environment, cwd=folder, stdout=subprocess.DEVNULL
    ) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            wait_for(lambda: server.poll() is not None or fetch(f"{url}/healthz"), "Phoenix")
            if server.poll() is not None:
                raise SystemExit("Phoenix did not start.")
            yield url
        finally:
            server.terminate()


def main() -> None:
    install()
    with tempfile.TemporaryDirectory() as scratch, phoenix(Path(scratch)) as url:
        for name in [name for name in os.environ if name.startswith(("OTEL_", "AGENTGUARD"))]:
            del os.environ[name]
        os.environ |= {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_METRICS_EXPORTER": "none"}
        guard = Guard(otlp=True, otlp_text=True, home=Path(scratch, "home"))
        ours = [*errand(guard, "Mail maria@example.com").spans, *runaway(guard).spans]
        guard.flush()
        stop_worker(guard.settings.home)

        def all_spans() -> Any:
            found = json.loads(fetch(f"{url}/v1/projects/default/spans"))["data"]
            return found if len(found) >= len(ours) else None

        theirs = sorted(wait_for(all_spans, "our spans"), key=lambda span: span["start_time"])
        print("Phoenix", fetch(f"{url}/arize_phoenix_version").decode())

    kinds, wrong = {"agent": "AGENT", "model": "LLM", "tool": "TOOL"}, 0
    for span, shown in zip(ours, theirs, strict=True):
        known = shown["attributes"]
        tokens = [known.get(f"llm.token_count.{side}", 0) for side in ("prompt", "completion")]
        right = (shown["span_kind"], *tokens) == (kinds[span.kind], *span.usage[:2])
        wrong += not right
        said = known.get("llm.input_messages.0.message.content", "")
        print(
            f"{'ok' if right else 'WRONG':6}{shown['span_kind']:6}{shown['name']:22}", tokens, said
        )
    raise SystemExit(wrong > 0)


if __name__ == "__main__":
    main()
