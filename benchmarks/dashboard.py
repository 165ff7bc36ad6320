"""Time each page of the dashboard over a store of 1,000,000 spans, and one very long run.

python -m benchmarks.dashboard [--spans N] [--steps N] [--home FOLDER]
"""

import random
import statistics
import time

from agentguard.payloads.texts import Texts
from agentguard.reports import GROUPINGS
from agentguard.store.queries import Store
from agentguard.store.recorder import Recorder
from benchmarks.store import large_store, play
from tests.support.dashboard import client_of, serving
from tests.support.texts import entry

PAGES = [
    "/",
    "/?since=7d",
    "/?label=env=prod",
    "/runs",
    "/runs?sort=cost&page=500",
    "/runs?outcome=tripped&label=env=prod",
    "/runs/last",
    "/runs/last/spans/1",
    *(f"/stats?by={by}" for by in (*GROUPINGS, "label:thread")),
    "/budgets",
    "/live",
    "/controls",
    "/compare?before=customer=c1&after=env=prod",
    "/runs?sort=name",
    "/stats?by=label:thread&sort=p95",
]
LONG_RUN_STEPS = 5000


def store_long_run(home):
    """10,001 spans, with a distinct 2 KB result for each tool call and one of 2 MB."""
    recorder = Recorder(home)
    spans = play(recorder, random.Random(1), LONG_RUN_STEPS)
    recorder.flush(None)
    run_id = Store(home).run("last").id
    results = {span: f"Result {span}. " + "word " * 400 for span in range(2, spans, 2)}
    results[2] *= 1000
    Texts(home).write(entry(run_id, span, "output", text) for span, text in results.items())


def time_pages(home, paths):
    """The server is a thread of this process, so the CPU time is its own and the client's."""
    print(f"{'median of 3':40}{'CPU ms':>8}{'wall ms':>9}{'kB':>6}")
    with serving(home=home) as address, client_of(address, follow_redirects=True) as client:
        for path in paths:
            samples = []
            for _ in range(3):
                cpu, wall = time.process_time(), time.perf_counter()
                size = len(client.get(path).raise_for_status().content)
                samples.append((time.process_time() - cpu, time.perf_counter() - wall))
            cpu, wall = (statistics.median(each) * 1e3 for each in zip(*samples, strict=True))
            print(f"{path:40}{cpu:8.0f}{wall:9.0f}{size / 1e3:6.0f}")


def main():
    with large_store(__doc__) as (store, scratch):
        time_pages(store.location, PAGES)
        print(f"\nOne run of {LONG_RUN_STEPS:,} steps and 12 MB of text")
        store_long_run(scratch / "long")
        paths = ["/runs/last", "/runs/last?page=50", "/runs/last/spans/2"]
        time_pages(scratch / "long", paths)


if __name__ == "__main__":
    main()
