"""Many runs through each interface with default settings: nothing may grow, leak or go unrecorded.

    python -m benchmarks.soak [--runs N] [NAME ...]

A tenth of the runs are cancelled, abandoned, tripped or landed. Growth is the highest resident
memory after the first 2,000 runs, less that at their end.
"""

import argparse
import asyncio
import gc
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from agentguard import CircuitBreakerException
from agentguard.db.location import Location, folder_of
from agentguard.db.pool import MAX_CONNECTIONS
from agentguard.payloads.status import worker_status
from agentguard.privacy.options import ScrubOptions, find_model
from agentguard.runtime import faults
from agentguard.store.queries import Store
from benchmarks.checks import Checks, forget_settings
from benchmarks.soak_script import Way, answer, question
from tests.support.postgres import STORE_KEY, PostgresServer, program
from tests.support.server import ModelServer
from tests.support.worker import stop_worker, workers

SOAKS = {  # The module that makes its runs, and how many.
    "langchain": ("soak_langchain", 16_000),
    "llamaindex": ("soak_llamaindex", 12_000),
    "http": ("soak_http", 8_000),
    "middleware": ("soak_middleware", 4_000),
    "postgres": ("soak_langchain", 8_000),
}
MAX_GROWTH_MB, MAX_OBJECTS_A_RUN = 20, 0.1
ROUND, WARM_UP, BURST = 100, 2_000, 2_000


class Holdings(NamedTuple):
    megabytes: float
    threads: int
    files: int
    connections: int
    """To PostgreSQL. They are not among the files, since a pool grows when callers overlap."""
    processes: int
    worker_megabytes: float


def holdings(home: Path) -> Holdings:
    me, scrubbers = psutil.Process(), workers(home)
    files = me.num_handles() if sys.platform == "win32" else me.num_fds()
    port = urlsplit(os.environ.get("AGENTGUARD_STORE", "")).port
    connections = sum(each.raddr.port == port for each in me.net_connections() if each.raddr)
    return Holdings(
        me.memory_info().rss / 1e6,
        me.num_threads(),
        files - connections,
        connections,
        len({*me.children(recursive=True), *scrubbers}),
        sum(each.memory_info().rss for each in scrubbers) / 1e6,
    )


def our_objects() -> Counter[str]:
    """A leak that is too slow to show in megabytes shows here."""
    gc.collect()
    kinds = Counter(map(type, gc.get_objects()))
    ours = (kind for kind in kinds if str(kind.__module__).startswith("agentguard"))
    return Counter({f"{kind.__module__}.{kind.__name__}": kinds[kind] for kind in ours})


class Player:
    def __init__(self, ways: Sequence[Way], loop: asyncio.Runner) -> None:
        self.played: Counter[str] = Counter()
        self._round = [way for way in ways for _ in range(way.percent)]
        self._loop = loop
        self._numbers = count()
        assert len(self._round) == ROUND

    def play(self, runs: int) -> None:
        for _ in range(runs // ROUND):
            for way in self._round:
                if not way.is_async:
                    with suppress(CircuitBreakerException):
                        way.play(self._question(way))
            self._loop.run(self._play_async())

    async def _play_async(self) -> None:
        async def play(way: Way) -> None:
            with suppress(CircuitBreakerException):
                await way.play(self._question(way))

        await asyncio.gather(*(play(way) for way in self._round if way.is_async))

    def _question(self, way: Way) -> str:
        self.played[way.outcome] += 1
        return question(way.cue, next(self._numbers))


def soak(checks: Checks, workload: ModuleType, runs: int) -> None:
    guard, started = workload.guard, time.monotonic()
    home = folder_of(guard.settings.location)
    with asyncio.Runner() as loop:
        player = Player(workload.WAYS, loop)
        player.play(WARM_UP)
        guard.flush(600)
        objects, samples = our_objects(), [holdings(home)]
        while (left := runs - player.played.total()) >= ROUND:
            player.play(min(left, BURST))
            samples.append(holdings(home))
            guard.flush(600)  # No real model answers at once, so the scrubber gets its time.
        gc.collect()  # A dropped run ends when it is collected.
        guard.flush(1800)
        first, last = samples[0], holdings(home)
    samples.append(last)
    scrubbing = sum(sum(each.cpu_times()[:2]) for each in workers(home))
    print(f"  {time.monotonic() - started:.0f} s; CPU: {time.process_time():.0f} s, ", end="")
    print(f"and {scrubbing:.0f} s in the worker")
    for name in ("megabytes", "worker_megabytes"):
        tenths = [getattr(samples[n * (len(samples) - 1) // 10], name) for n in range(11)]
        print(f"  {name.replace('_', ' ')} at each tenth:", *(f"{mb:.0f}" for mb in tenths))
    growth = max(sample.megabytes for sample in samples) - first.megabytes
    checks.expect(growth <= MAX_GROWTH_MB, f"memory grew by {growth:.1f} MB")
    kept = our_objects() - objects
    checks.expect(
        kept.total() <= MAX_OBJECTS_A_RUN * (runs - WARM_UP),
        f"our objects grew by {kept.total()}: {dict(kept.most_common(3))}",
    )
    for name in ("threads", "files", "processes"):
        before, after = getattr(first, name), getattr(last, name)
        checks.expect(after <= before, f"{name}: {before} after the warm-up, {after} at the end")
    if most := max(sample.connections for sample in samples):
        checks.expect(most <= MAX_CONNECTIONS, f"connections to PostgreSQL: at most {most}")
    audit(checks, guard.settings.location, player.played)


def audit(checks: Checks, location: Location, played: Counter[str]) -> None:
    stored = Counter(run.outcome for run in Store(location).runs(limit=None))
    told = "" if stored == played else f", of {dict(played.most_common())}"
    checks.expect(stored == played, f"stored {dict(stored.most_common())}{told}")
    checks.expect(not faults.counts, f"losses and internal errors: {dict(faults.counts) or 0}")
    text = worker_status(location)
    checks.expect(
        not text.pending and not text.withheld,
        f"texts pending: {text.pending}, withheld: {text.withheld or 0}",
    )


def soak_and_exit(name: str, runs: int) -> None:
    checks, workload = Checks(), import_module(f"benchmarks.{SOAKS[name][0]}")
    checks.topic(f"{runs:,} runs of {name}")
    try:
        soak(checks, workload, runs)
    finally:
        stop_worker(workload.guard.settings.location)
    checks.exit()


def holds_in_own_process(name: str, runs: int) -> bool:
    """Memory that one soak has freed would hide the growth of the next. Its servers stay here."""
    forget_settings()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (config := scratch / "agentguard.toml").touch()
        os.environ.update(AGENTGUARD_HOME=str(scratch / "home"), AGENTGUARD_CONFIG=str(config))
        os.environ["MODEL_URL"] = stack.enter_context(ModelServer(answer, limit=10 * runs)).url
        if name == "postgres":
            os.environ.update(
                AGENTGUARD_STORE=stack.enter_context(PostgresServer("fsync=off")).new_database(),
                AGENTGUARD_STORE_KEY=STORE_KEY,
                AGENTGUARD_DAILY_BUDGET="1000",
            )
        process = multiprocessing.get_context("spawn").Process(
            None, soak_and_exit, args=[name, runs]
        )
        process.start()
        process.join()
    return not process.exitcode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SOAKS))
    parser.add_argument("--runs", type=int, help="for each soak, such as 100000 for a long one")
    options = parser.parse_args()
    if not set(options.names) <= set(SOAKS):
        parser.error(f"the names are {', '.join(SOAKS)}")
    if options.runs is not None and options.runs < WARM_UP + ROUND:
        parser.error(f"--runs must be at least {WARM_UP + ROUND:,}, to get past the warm-up")
    if find_model(ScrubOptions()) is None:
        sys.exit("The soak scrubs text, which needs a name model. Run `agentguard setup`.")
    failed = []
    for name in options.names:
        if name == "postgres" and not program("initdb"):
            print("\npostgres is skipped: PostgreSQL is not installed")
        elif not holds_in_own_process(name, options.runs or SOAKS[name][1]):
            failed.append(name)
    sys.exit(f"\nThese soaks failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
