"""Many runs through one handler with default settings: nothing may grow, leak or go unrecorded.

    python -m benchmarks.soak [--runs N] [--framework NAME]

A tenth of the runs are cancelled, abandoned or tripped. Growth is the highest resident memory
after the first 2,000 runs, less that at their end.
"""

import argparse
import asyncio
import gc
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

from agentguard import CircuitBreakerException
from agentguard.payloads.status import worker_status
from agentguard.privacy.options import ScrubOptions, find_model
from agentguard.runtime import faults
from agentguard.store.queries import Store
from benchmarks.checks import Checks, forget_settings
from benchmarks.soak_script import Way, question
from tests.support.worker import stop_worker, workers

FRAMEWORKS = ("langchain", "llamaindex")
MAX_GROWTH_MB = 20
ROUND, WARM_UP, BURST = 100, 2_000, 2_000


class Holdings(NamedTuple):
    megabytes: float
    threads: int
    files: int
    processes: int
    worker_megabytes: float


def holdings(home: Path) -> Holdings:
    me, scrubbers = psutil.Process(), workers(home)
    return Holdings(
        me.memory_info().rss / 1e6,
        me.num_threads(),
        me.num_handles() if sys.platform == "win32" else me.num_fds(),
        len({*me.children(recursive=True), *scrubbers}),
        sum(each.memory_info().rss for each in scrubbers) / 1e6,
    )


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


def soak(checks: Checks, framework: str, runs: int, home: Path) -> None:
    workload = import_module(f"benchmarks.soak_{framework}")
    guard, started = workload.handler.guard, time.monotonic()
    with asyncio.Runner() as loop:
        player = Player(workload.WAYS, loop)
        player.play(WARM_UP)
        guard.flush(600)
        samples = [holdings(home)]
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
    for name in ("threads", "files", "processes"):
        before, after = getattr(first, name), getattr(last, name)
        checks.expect(after <= before, f"{name}: {before} after the warm-up, {after} at the end")
    audit(checks, home, player.played)


def audit(checks: Checks, home: Path, played: Counter[str]) -> None:
    stored = Counter(run.outcome for run in Store(home).runs(limit=None))
    told = "" if stored == played else f", of {dict(played.most_common())}"
    checks.expect(stored == played, f"stored {dict(stored.most_common())}{told}")
    checks.expect(not faults.counts, f"losses and internal errors: {dict(faults.counts) or 0}")
    text = worker_status(home)
    checks.expect(
        not text.pending and not text.withheld,
        f"texts pending: {text.pending}, withheld: {text.withheld or 0}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="for each framework")
    parser.add_argument("--framework", choices=FRAMEWORKS)
    options, checks = parser.parse_args(), Checks()
    if options.runs <= WARM_UP:
        parser.error(f"--runs must be more than the {WARM_UP:,} of the warm-up")
    if find_model(ScrubOptions()) is None:
        sys.exit("The soak scrubs text, which needs a name model. Run `agentguard setup`.")
    if options.framework is None:
        # A process each: memory that one has freed would hide the growth of the next.
        command = [sys.executable, "-m", "benchmarks.soak", "--runs", str(options.runs)]
        sys.exit(any([subprocess.call([*command, "--framework", name]) for name in FRAMEWORKS]))  # noqa: C419
    with tempfile.TemporaryDirectory() as scratch:
        home = use_defaults(Path(scratch))
        checks.topic(f"{options.runs:,} runs of {options.framework}")
        try:
            soak(checks, options.framework, options.runs, home)
        finally:
            stop_worker(home)
    checks.exit()


def use_defaults(scratch: Path) -> Path:
    forget_settings()
    (config := scratch / "agentguard.toml").touch()
    os.environ.update(AGENTGUARD_HOME=str(home := scratch / "home"), AGENTGUARD_CONFIG=str(config))
    return home


if __name__ == "__main__":
    main()
