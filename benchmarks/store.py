"""Time the recorder, and every reader over a store of 1,000,000 spans.

python -m benchmarks.store [--spans N] [--steps N] [--home FOLDER]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from agentguard.engine.sinks import Sink
from agentguard.store import stats
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store
from agentguard.store.recorder import Recorder
from agentguard.store.schema import FILE
from tests.support.records import DAY, Script

TOOLS = ["search", "fetch_url", "run_sql", "read_file", "send_reply", "lookup", "refund", "rank"]
DAYS = 30


def play(sink, rng, steps, at=None):
    """One agent's run, with three of the tools. Returns how many spans it had."""
    labels = {
        "customer": f"c{rng.randrange(200)}",
        "env": "prod",
        "thread": rng.randbytes(16).hex(),
    }
    script = Script(sink, rng.choice(["refund", "triage"]), at=at, labels=labels, revenue=10**9)
    agent = script.open("agent", rng.choice(["planner", "researcher"]))
    tools, carried = rng.sample(TOOLS, 3), {}
    for step in range(steps):
        tool = rng.choice(tools)
        outcome = "error" if rng.random() < 0.03 else "ok"
        ms = rng.lognormvariate(5, 1)
        script.step(tool, 800 + 500 * step, parent=agent, ms=ms, outcome=outcome, carried=carried)
        carried = {**carried, tool: carried.get(tool, 0) + 1_000_000}
    script.close(agent)
    script.trip(tool=tools[0]) if rng.random() < 0.02 else script.end()
    return len(script.run.spans)


def build(home, spans, steps):
    recorder, rng, stored = Recorder(home), random.Random(1), 0
    start = time.time_ns() - DAYS * DAY
    while stored < spans:
        before = stored
        stored += play(
            recorder, rng, rng.randint(1, 2 * steps - 1), start + DAYS * DAY * stored // spans
        )
        if stored // 10_000 != before // 10_000:
            recorder.flush(None)
    recorder.flush(None)


def recording_cost(sink, steps, runs, flush_every):
    """CPU seconds of the whole process for each step."""
    rng, began = random.Random(1), time.process_time()
    for run in range(1, runs + 1):
        play(sink, rng, steps)
        if run % flush_every == 0:
            sink.flush(None)
    return (time.process_time() - began) / runs / steps


def time_recorder(home):
    recorder = Recorder(home)
    print(f"first run and a new store{recording_cost(recorder, 20, 1, 1) * 20e3:21.1f} ms")
    for steps, runs, flush_every in [
        (1, 200, 1),
        (20, 200, 1),
        (20, 200, 50),
        (1, 2000, 500),
        (5000, 1, 1),
    ]:
        ours, bare = (
            min(recording_cost(sink, steps, runs, flush_every) for _ in range(3))
            for sink in (recorder, Sink())
        )
        what = f"{steps}-step runs, {flush_every} in a batch"
        print(f"{what:40}{(ours - bare) * 1e6:6.1f} us a step")


def time_queries(store):
    week = RunFilter.of(since="7d")
    month = RunFilter.of(since="29d")
    label = RunFilter.of(labels={"env": "prod"})
    queries = {
        **{
            f"by {by}": lambda w, by=by: stats.statistics(store, by, w, limit=50)
            for by in stats.GROUPINGS
        },
        "tasks": lambda where: stats.tasks(store, where),
        "totals": lambda where: stats.totals(store, where),
        "spend": lambda where: stats.spend(store, where),
        "trips": lambda where: stats.trips(store, where),
        "first page and count": lambda where: (store.runs(where), store.count(where)),
        "far page by cost": lambda where: store.runs(where, order="cost", offset=10_000),
        "one run": lambda _: (store.trace("last"), store.any_live(), store.label_keys()),
    }
    print(f"\n{'CPU ms':24}{'all':>8}{'29 days':>8}{'7 days':>8}{'label':>8}")
    for name, query in queries.items():
        cells = []
        for where in (RunFilter(), month, week, label):
            began = time.process_time()
            query(where)
            cells.append(f"{(time.process_time() - began) * 1e3:8.0f}")
        print(f"{name:24}{''.join(cells)}")


def time_command(home, *arguments, cwd=None):
    environment = {**os.environ, "AGENTGUARD_HOME": str(home.absolute())}
    command = [sys.executable, "-m", "agentguard", *arguments]
    began = time.perf_counter()
    child = subprocess.Popen(command, cwd=cwd, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{command} failed")
    peak = usage.ru_maxrss / (10**6 if sys.platform == "darwin" else 1024)
    cpu, wall = usage.ru_utime + usage.ru_stime, time.perf_counter() - began
    print(f"{' '.join(arguments)[:32]:34}{cpu:6.2f} s CPU{wall:7.2f} s wall{peak:6.0f} MB")


@contextmanager
def large_store(description):
    """The store that the command line asks for, and a scratch folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--spans", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=10, help="in the average run")
    parser.add_argument("--home", type=Path, help="keep the store here, and use it again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(options.home or Path(scratch, "home"))
        if store.is_empty():
            build(store.location, options.spans, options.steps)
        print(f"{store.count():,} runs in {(store.location / FILE).stat().st_size / 1e6:.0f} MB")
        yield store, Path(scratch)


def main():
    with large_store(__doc__) as (store, scratch):
        # Commands first: on Linux a child's peak memory starts at its parent's.
        for by in stats.GROUPINGS:
            time_command(store.location, "stats", "--by", by)
        time_command(store.location, "runs")
        for _ in range(2):
            time_command(store.location, "export", "parquet", "lake", cwd=scratch)
        time_queries(store)
        print()
        time_recorder(scratch / "recorder")


if __name__ == "__main__":
    main()
