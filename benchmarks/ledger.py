"""What a reservation costs in each ledger, and how long it can stall an event loop.

python -m benchmarks.ledger [--calls N]
"""

import argparse
import asyncio
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from agentguard.cost.budgets import Budget
from agentguard.cost.prices import PriceBook
from agentguard.cost.reservations import RunBudget
from agentguard.engine.records import Usage
from agentguard.settings import load
from agentguard.tracking.policy import spend_limits
from tests.support.postgres import PostgresServer, program
from tests.support.redis_server import INSTALLED, RedisServer

PROCESSES = 4


def wallet(**settings):
    made = RunBudget({"customer": str(os.getpid())}, print)
    made.join(spend_limits(load(**settings)))
    made.reserve(1000).settle(500)
    return made


def microseconds(work, calls):
    """CPU and elapsed time of one call."""
    cpu, elapsed = time.process_time(), time.perf_counter()
    for _ in range(calls):
        work()
    spans = time.process_time() - cpu, time.perf_counter() - elapsed
    return [each / calls * 1e6 for each in spans]


def contend(settings, calls, together):
    """How long each reserve and each settle holds up a loop that makes 500 calls a second."""
    run, stalls = wallet(**settings), []

    async def timed(action, nanos):
        await asyncio.sleep(0.001)
        began = time.perf_counter()
        result = action(nanos)
        stalls.append(time.perf_counter() - began)
        return result

    async def main():
        for _ in range(calls):
            hold = await timed(run.reserve, 1000)
            await timed(hold.settle, 500)

    together.wait()
    asyncio.run(main())
    return stalls


def flat_out(settings, calls, together):
    """The CPU and the elapsed time of as many calls as one process can make."""
    run = wallet(**settings)
    together.wait()
    return microseconds(lambda: run.reserve(1000).settle(500), calls)


def in_processes(work, settings, calls):
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(PROCESSES, spawn) as pool:
        together = manager.Barrier(PROCESSES)
        jobs = [pool.submit(work, settings, calls, together) for _ in range(PROCESSES)]
        return [job.result() for job in jobs]


def calls_a_second(settings, calls):
    return PROCESSES * 1e6 / max(elapsed for _, elapsed in in_processes(flat_out, settings, calls))


def stalls(settings, calls):
    seconds = [each for found in in_processes(contend, settings, calls) for each in found]
    return statistics.quantiles(seconds, n=100)[98] * 1e3, max(seconds) * 1e3


def show_prices(calls):
    book, usage = PriceBook(), Usage(12_000, 300, cache_read_tokens=9_000)
    first, _ = microseconds(lambda: book.lookup("gpt-4o", "openai"), 1)
    later, _ = microseconds(lambda: book.lookup("gpt-4o", "openai").cost(usage), calls)
    import genai_prices

    same = genai_prices.Usage(input_tokens=12_000, output_tokens=300, cache_read_tokens=9_000)
    theirs, _ = microseconds(lambda: genai_prices.calc_price(same, "gpt-4o"), calls)
    print(f"First price, with the import of the price list: {first / 1e3:.0f} ms")
    print(f"Pricing a call: {later:.1f} µs (its calc_price: {theirs:.0f} µs)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=3000)
    calls = parser.parse_args().calls
    show_prices(calls)
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        three = [Budget(50, "day", "customer"), Budget(50, "hour"), Budget(50, "month")]
        cases = {
            "max_cost alone": {},
            "memory": {"daily_budget": 50, "ledger": "memory"},
            "SQLite": {"daily_budget": 50, "ledger": "sqlite"},
            "SQLite, 3 budgets": {"budgets": three, "ledger": "sqlite"},
        }
        if INSTALLED:
            redis = stack.enter_context(RedisServer(home / "redis"))
            cases["Redis"] = {"daily_budget": 50, "ledger": redis.url}
            cases["Redis, 3 budgets"] = {"budgets": three, "ledger": redis.url}
        if program("initdb"):
            postgres = stack.enter_context(PostgresServer()).new_database()
            cases["PostgreSQL"] = {"daily_budget": 50, "ledger": postgres}
            cases["PostgreSQL, 3 budgets"] = {"budgets": three, "ledger": postgres}
        print(f"\nReserve plus settle. Stalls and calls a second are of {PROCESSES} processes.")
        rates = "  /s, one budget  /s, one each"
        print(f"{'':22}{'CPU µs':>8}{'elapsed µs':>12}{'p99 stall ms':>14}{'worst ms':>10}{rates}")
        for name, settings in cases.items():
            settings["home"] = home
            run = wallet(**settings)
            cpu, elapsed = microseconds(lambda run=run: run.reserve(1000).settle(500), calls)
            waits = ""
            if name in ("SQLite", "Redis", "PostgreSQL"):
                apart = settings | {"daily_budget": None, "budgets": three[:1]}
                speeds = (calls_a_second(each, calls // 2) for each in (settings, apart))
                figures = *stalls(settings, calls // 2), *speeds
                waits = "{:14.2f}{:10.1f}{:16,.0f}{:14,.0f}".format(*figures)
            print(f"{name:22}{cpu:8.1f}{elapsed:12.1f}{waits}")
        if INSTALLED:
            run = wallet(**cases["Redis, 3 budgets"])
            redis.client.config_resetstat()
            microseconds(lambda: run.reserve(1000).settle(500), calls)
            scripts = redis.client.info("commandstats")["cmdstat_evalsha"]["calls"]
            print(f"Round trips to Redis for each call: {scripts / calls:g}")


if __name__ == "__main__":
    main()
