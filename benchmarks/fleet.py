"""Time a real PostgreSQL store: recording, its size, and every page over 5,000,000 spans.

python -m benchmarks.fleet [--spans N]

It starts a server of its own, with PostgreSQL's default settings.
"""

import argparse
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from agentguard.payloads.texts import Texts
from agentguard.settings import load
from agentguard.store.queries import Store
from agentguard.store.recorder import Recorder
from benchmarks.dashboard import PAGES
from benchmarks.store import build, recording_cost, time_command
from tests.support.dashboard import client_of, serving
from tests.support.postgres import STORE_KEY, PostgresServer
from tests.support.texts import entry

RECORDED_SPANS = 100_000
TABLES = {"runs": "key", "labels": "run", "spans": "run", "turns": "run", "tallies": "run"}


def cpu(server):
    """Seconds that this process and all of the server's have used, those that ended included."""
    main = psutil.Process(server.process.pid)
    seconds = time.process_time()
    for process in (main, *main.children()):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def time_recording(server, store):
    began = cpu(server)
    build(store.location, RECORDED_SPANS, steps=10)
    seconds = cpu(server) - began
    with store.read() as db:
        (steps,) = db.execute("SELECT sum(steps) FROM runs").fetchone()
        sizes = " + ".join(f"pg_total_relation_size('{table}')" for table in TABLES)
        (size,) = db.execute(f"SELECT {sizes}").fetchone()
    print(f"{steps / seconds:8,.0f} steps stored for each CPU-second, by a busy process")
    print(f"{size / steps:8,.0f} bytes of metadata a step, with indexes")


def time_small_writes(server, location, count=300):
    """An agent that is alone in its process writes each step by itself."""

    def write_texts():
        texts, parts = Texts(location), [(n, part) for n in (0, 1) for part in ("input", "output")]
        for number in range(count):
            step = [entry(f"R{number}", *at, f"{at} " + "word " * 100) for at in parts]
            texts.write(each._replace(payload=None) for each in step)  # The worker announces it.
            texts.write(step)

    for what, write in {
        "a write of one step": lambda: recording_cost(Recorder(location), 1, count, flush_every=1),
        "its four texts, once scrubbed": write_texts,
    }.items():
        both, own = cpu(server), time.process_time()
        write()
        both, own = ((cpu(server) - both), (time.process_time() - own))
        print(f"{both / count * 1e3:8.1f} ms of CPU for {what}; the host's {own / count * 1e3:.1f}")


def multiply(server, database, copies):
    """Recording so many would take ten minutes, so the server copies the runs that it has."""
    ((runs,),) = server.sql("SELECT max(key) FROM agentguard_traces.runs", database)
    for table, key in TABLES.items():
        query = f"SELECT column_name FROM information_schema.columns WHERE table_name = '{table}' "
        query += "AND table_schema = 'agentguard_traces' ORDER BY ordinal_position"
        changed = {key: f"{key} + copy * {runs}", "started_ns": "started_ns + copy"}
        if table == "runs":
            changed["id"] = "id || copy"
        if table == "labels":
            changed["value"] = "CASE label WHEN 'thread' THEN value || copy ELSE value END"
        columns = ", ".join(changed.get(name, name) for (name,) in server.sql(query, database))
        name = f"agentguard_traces.{table}"
        copied = f"SELECT {columns} FROM generate_series(1, {copies}) copy, {name}"
        server.sql(f"INSERT INTO {name} {copied}", database)
    server.sql("VACUUM ANALYZE", database)


def time_pages(server):
    print(f"\n{'best of 2':40}{'CPU ms':>8}{'wall ms':>9}")
    with serving() as address, client_of(address, follow_redirects=True) as client:
        for path in PAGES:
            samples = []
            for _ in range(2):
                began, wall = cpu(server), time.perf_counter()
                client.get(path).raise_for_status()
                samples.append((cpu(server) - began, time.perf_counter() - wall))
            seconds, wall = (min(each) * 1e3 for each in zip(*samples, strict=True))
            print(f"{path:40}{seconds:8.0f}{wall:9.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=5_000_000)
    spans = parser.parse_args().spans
    with PostgresServer() as server, tempfile.TemporaryDirectory() as home:
        url = server.new_database()
        os.environ.update(
            AGENTGUARD_STORE=url, AGENTGUARD_STORE_KEY=STORE_KEY, AGENTGUARD_HOME=home
        )
        store = Store(load().location)
        time_recording(server, store)
        time_small_writes(server, load(store=server.new_database()).location)
        multiply(server, url.rpartition("/")[2], spans // RECORDED_SPANS - 1)
        print(f"{store.count():8,} runs")
        time_pages(server)
        print("\nCommands, with their start-up. The CPU is the host's alone.")
        for by in ("tool", "model", "label"):
            time_command(Path(home), "stats", "--by", by)


if __name__ == "__main__":
    main()
