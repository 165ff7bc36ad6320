"""Build the package, install it outside the checkout in each way, and use it there.

    python -m benchmarks.installs [packages] [newest] [oldest] [--python PYTHON] [--every N]

`packages` installs the wheel with each framework, and the wheel, the sdist and a git URL with
neither. `newest` runs a sample of the tests on Python 3.13, and `oldest` another with every
dependency at its declared floor. `--every 1` runs all the tests.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from agentguard.payloads.status import worker_status
from agentguard.privacy.options import ScrubOptions, find_model
from benchmarks.checks import Checks, forget_settings
from tests.support.postgres import STORE_KEY, PostgresServer, program
from tests.support.server import Call, ModelServer, Reply
from tests.support.worker import eventually, kill_worker

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("packages", "newest", "oldest")
FRAMEWORKS = {"langchain": "LangChain", "llamaindex": "LlamaIndex", "neither": "No framework"}
# Later ones accept an old LangChain, and then fail to import.
OF_THEIR_TIME = ("langgraph==1.0.2", "langgraph-prebuilt==1.0.2", "langgraph-checkpoint<4")
NEEDS_EXTRA = {
    "langchain": ["-c", "import agentguard_langchain"],
    "llamaindex": ["-c", "import agentguard_llamaindex"],
    "redis": ["-c", "import agentguard as a; a.Guard(daily_budget=1, ledger='redis://127.0.0.1')"],
    "postgres": [
        "-c",
        "import agentguard as a; a.Guard(daily_budget=1, ledger='postgres://127.0.0.1')",
    ],
    "otlp": ["-c", "import agentguard; agentguard.Guard(otlp=True)"],
    "parquet": ["-m", "agentguard", "export", "parquet", "lake"],
    "dashboard": ["-m", "agentguard", "dashboard"],
}
GUARDED_TEST = """
import pytest
from installs_app import neither

@pytest.mark.agentguard(max_cost=1)
def test_agent():
    neither()
"""


def must(*command: object, cwd: Path) -> str:
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"Failed: {' '.join(done.args)}\n{done.stdout}{done.stderr}")
    return done.stdout


def uv(*arguments: object, cwd: Path) -> str:
    return must(sys.executable, "-m", "uv", *arguments, cwd=cwd)


class Environment:
    def __init__(self, folder: Path, python: str = sys.executable) -> None:
        self.folder, self.home = folder, folder / "home"
        self._scripts = folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
        folder.mkdir()
        uv("venv", "--seed", "--python", python, "venv", cwd=folder)

    def pip(self, action: str, *arguments: object, cwd: Path | None = None) -> str:
        return uv(
            "pip", action, "--python", self.folder / "venv", *arguments, cwd=cwd or self.folder
        )

    def run(self, program: str, *words: object, cwd: Path | None = None, **variables: str) -> str:
        """All that it printed, and then its exit status."""
        done = subprocess.run(
            [self._scripts / program, *map(str, words)],
            cwd=cwd or self.folder,
            env=os.environ | {"AGENTGUARD_HOME": str(self.home), "COLUMNS": "200", **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=3600 if cwd else 600,
        )
        return f"{done.stdout}exit {done.returncode}"

    def borrow_name_model(self) -> bool:
        """It is on no package index."""
        name = find_model(ScrubOptions())
        if name is None:
            return False
        package = Path(find_spec(name).origin).parent
        site = next((self.folder / "venv").glob("**/site-packages"))
        for folder in package.parent.glob(f"{name}*"):
            shutil.copytree(folder, site / folder.name)
        return True

    def clear_home(self) -> None:
        kill_worker(self.home)
        shutil.rmtree(self.home, ignore_errors=True)


def expect_output(checks: Checks, what: str, output: str, *wanted: str) -> None:
    holds = all(text in output for text in wanted)
    checks.expect(holds, what if holds else f"{what}: expected {wanted} in\n{output[-40_000:]}")


def copy_checkout(source: Path) -> list[str]:
    """As it is now, changes included, in a repository of its own."""
    listed = must("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    files = [name for name in listed.split("\0") if (ROOT / name).is_file()]
    for name in files:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    author = ("-c", "user.name=check", "-c", "user.email=check@example.com")
    for action in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        must("git", *action, cwd=source)
    return files


def check_wheel(checks: Checks, wheel: Path, files: list[str]) -> None:
    ours = [name for name in files if name.startswith(("agentguard/", "integrations/"))]
    wanted = {name.removeprefix("integrations/").removeprefix("autoload/") for name in ours}
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    data = sum(not name.endswith(".py") for name in held)
    checks.expect(
        held == wanted,
        f"{wheel.stat().st_size / 1e3:.0f} kB, {len(held)} files, {data} of them data; "
        f"missing: {sorted(wanted - held) or 0}, stray: {sorted(held - wanted) or 0}",
    )


def check_use(checks: Checks, environment: Environment, framework: str, origin: str) -> None:
    story = f"{FRAMEWORKS[framework]}: an agent that loops"
    demo = environment.run("agentguard", "demo")
    expect_output(checks, f"{origin}: the demo", demo, story, "3 times in a row", "exit 0")
    app = environment.run("python", "installs_app.py", framework, AGENTGUARD="1")
    stopped = "CircuitBreakerException after 2 tool calls"
    expect_output(checks, f"{origin}: AGENTGUARD=1 stops a loop", app, stopped, "exit 0")


def check_http(checks: Checks, environment: Environment, what: str, **variables: str) -> None:
    with ModelServer([Reply(calls=[Call("fetch", {"url": "a"})])]) as server:
        variables |= {"AGENTGUARD": "1", "MODEL_URL": server.url}
        app = environment.run("python", "installs_app.py", "http", **variables)
    runs = environment.run("agentguard", "runs", **variables)
    expect_output(checks, what, app + runs, "CircuitBreakerException after 2 tool calls", "repeat")


def check_postgres(checks: Checks, environment: Environment, wheel: str) -> None:
    if not program("initdb"):
        print("  skipped: PostgreSQL is not installed")
        return
    environment.pip("install", f"agentguard[postgres] @ {wheel}")
    with PostgresServer("fsync=off") as server:
        fleet = {"AGENTGUARD_STORE": server.new_database(), "AGENTGUARD_STORE_KEY": STORE_KEY}
        settings = {"AGENTGUARD_DAILY_BUDGET": "7", "AGENTGUARD_PAYLOADS": "false", **fleet}
        check_http(checks, environment, "with postgres, the run is in the server", **settings)
        budgets = environment.run("agentguard", "budgets", **fleet)
        expect_output(checks, "with postgres, so is its budget", budgets, "daily", "$7")


def check_plugin(checks: Checks, environment: Environment) -> None:
    environment.pip("install", "pytest")
    (environment.folder / "test_app.py").write_text(GUARDED_TEST)
    output = environment.run("pytest", "test_app.py")
    wanted = "costliest tests", "(tripped: repeat)", "1 failed"
    expect_output(checks, "pytest finds the plugin, and a trip fails its test", output, *wanted)


def check_without_framework(checks: Checks, environment: Environment, wheel: str) -> None:
    for extra, arguments in NEEDS_EXTRA.items():
        output = environment.run("python", *arguments)
        command = f'pip install ".[{extra}]"'
        expect_output(checks, f"without {extra}, the error says {command}", output, command)
    environment.clear_home()
    what = "AGENTGUARD=1 stops a loop at the HTTP client"
    check_http(checks, environment, what, AGENTGUARD_PAYLOADS="false")
    check_postgres(checks, environment, wheel)
    check_plugin(checks, environment)


def check_scrubbing(checks: Checks, environment: Environment, framework: str) -> None:
    environment.clear_home()
    if environment.borrow_name_model():
        environment.run("python", "installs_app.py", framework, AGENTGUARD="1")
        eventually(lambda: not worker_status(environment.home).pending, 300)
        shown = environment.run("agentguard", "show", "last")
        expect_output(checks, "with a name model, text is scrubbed and stored", shown, "to <EMAIL")


def check_framework(
    checks: Checks, environment: Environment, framework: str, origins: dict[str, str]
) -> None:
    name = "agentguard" if framework == "neither" else f"agentguard[{framework}]"
    shutil.copy(Path(__file__).with_name("installs_app.py"), environment.folder)
    for origin, url in origins.items():
        environment.pip("uninstall", "agentguard")
        if origin == "git URL":
            output = environment.run("python", "-m", "pip", "install", f"{name} @ {url}")
            expect_output(checks, f"{origin}: installed by pip", output, "exit 0")
        else:
            environment.pip("install", f"{name} @ {url}")
        check_use(checks, environment, framework, origin)
        environment.clear_home()
    check_scrubbing(checks, environment, framework)
    if framework == "neither":
        check_without_framework(checks, environment, origins["wheel"])
    environment.pip("uninstall", "agentguard")
    left = environment.run("python", "-c", "")
    checks.expect(left == "exit 0", f"uninstalled, Python starts in silence: {left}")


def check_packages(checks: Checks, source: Path, files: list[str]) -> None:
    built = source.with_name("dist")
    uv("build", "--out-dir", built, cwd=source)
    (wheel,), (sdist,) = built.glob("*.whl"), built.glob("*.tar.gz")
    checks.topic(wheel.name)
    check_wheel(checks, wheel, files)
    origins = {
        "wheel": wheel.as_uri(),
        "sdist": sdist.as_uri(),
        "git URL": f"git+{source.as_uri()}",
    }
    for framework, title in FRAMEWORKS.items():
        checks.topic(f"{title}, and no other extra")
        environment = Environment(source.with_name(framework))
        chosen = origins if framework == "neither" else {"wheel": origins["wheel"]}
        try:
            check_framework(checks, environment, framework, chosen)
        finally:
            environment.clear_home()


def floors(source: Path) -> list[str]:
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    found = (re.match(r"(.+)>=([\d.]+)", each) for group in groups for each in group)
    return sorted({f"{match[1]}=={match[2]}" for match in found if match})


def find_python(wanted: str) -> str:
    """uv finds a version on PATH or fetches it, but pyenv hides those that are not selected."""
    if Path(wanted).exists():
        return str(Path(wanted).absolute())
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    return str(next(pyenv.glob(f"versions/{wanted}.*/bin/python"), wanted))


def run_tests(source: Path, part: str, python: str, pins: list[str], sample: str) -> str:
    """The version of Python, and then what pytest printed."""
    environment = Environment(source.with_name(part), python)
    environment.pip("install", "--editable", ".[all]", "--group", "dev", *pins, cwd=source)
    environment.borrow_name_model()
    version = environment.run("python", "--version").splitlines()[0]
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "benchmarks.installs_sample"]
    if part == "oldest":  # The Agents SDK that goes with these frameworks fails on their `openai`.
        pytest += ["-k", "not openai_agents"]
    return f"{version}\n{environment.run('python', *pytest, '--sample', sample, cwd=source)}"


def check_tests(checks: Checks, part: str, output: str) -> None:
    version, *_, summary, _ = output.splitlines()
    checks.topic(f"The tests, with the {part} versions")
    expect_output(checks, f"{version}: {summary}", output, " passed", "\nexit 0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--python", default="3.13", help="a path, or a version for uv to find")
    parser.add_argument("--every", type=int, default=8, help="run one test in this many")
    options, checks = parser.parse_args(), Checks()
    if not set(options.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    forget_settings()
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source").resolve()
        files = copy_checkout(source)
        suites = {
            "newest": (find_python(options.python), ["--constraint", "constraints.txt"]),
            "oldest": (sys.executable, [*floors(source), *OF_THEIR_TIME]),
        }
        with ThreadPoolExecutor() as pool:
            running = {
                part: pool.submit(run_tests, source, part, *suite, f"{place}/{options.every}")
                for place, (part, suite) in enumerate(suites.items())
                if part in options.parts
            }
            if "packages" in options.parts:
                check_packages(checks, source, files)
            for part, job in running.items():
                check_tests(checks, part, job.result())
    checks.exit()


if __name__ == "__main__":
    main()
