"""Runs contenders side by side, each in a fork of one process that holds the workload.

Forks share a memory layout, which alone can move a Python program's speed by more than we cost.
"""

import gc
import multiprocessing
import os
import random
import resource
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.workloads import Play, Shape

_FORK = multiprocessing.get_context("fork")
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Sample(NamedTuple):
    cpu: float
    """Seconds for each step, of all threads, flush included."""
    gaps: list[float]
    """Wall seconds from each model call to the next."""
    peak_bytes: int


class _Collector(BaseHTTPRequestHandler):
    """Stands in for every vendor: it counts what it is sent."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        size = int(self.headers.get("Content-Length") or 0)
        self.rfile.read(size)
        while "Content-Length" not in self.headers and (part := int(self.rfile.readline(), 16)):
            size += len(self.rfile.read(part + 2))
        if "Content-Length" not in self.headers:
            self.rfile.readline()
        self.server.received += size
        self.do_GET()

    def do_GET(self):
        body = b"" if self.path.endswith(("/traces", "/metrics")) else b"{}"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_PATCH = do_POST

    def log_message(self, *args):
        pass


def _serve(pipe, workload, attach, url, home):
    os.environ.update(AGENTGUARD_HOME=home, NO_PROXY="127.0.0.1")
    os.environ.update(dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], "http://127.0.0.1:9"))
    os.environ.update(dict.fromkeys(["LANGSMITH_ENDPOINT", "LANGFUSE_BASE_URL"], url))
    flush = attach(workload, url)
    while shape := pipe.recv():
        plays = [Play(shape) for _ in range(shape.runs)]
        gc.collect()
        started = time.process_time()
        for play in plays:
            workload.run(play)
        flush()
        cpu = (time.process_time() - started) / shape.steps / shape.runs
        assert all(len(play.ticks) == shape.steps for play in plays)
        gaps = [after - before for play in plays for before, after in pairwise(play.ticks)]
        pipe.send(Sample(cpu, gaps, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT))
        gc.freeze()  # Or each collection above would walk the framework's modules.


class Contender:
    def __init__(self, workload, attach):
        self._folder = tempfile.TemporaryDirectory()
        self.home = Path(self._folder.name)
        self._collector = ThreadingHTTPServer(("127.0.0.1", 0), _Collector)
        self._collector.received = 0
        url = f"http://127.0.0.1:{self._collector.server_port}"
        self._pipe, far_end = _FORK.Pipe()
        self._process = _FORK.Process(
            target=_serve, args=(far_end, workload, attach, url, str(self.home))
        )
        self._process.start()
        far_end.close()
        self._serving = False

    def run(self, shape):
        if not self._serving:  # Not before every contender has been forked.
            self._serving = True
            threading.Thread(target=self._collector.serve_forever, daemon=True).start()
        self._pipe.send(shape)
        return self._pipe.recv()

    def written(self):
        """Bytes sent to the collector or stored, so far."""
        for log in self.home.glob("*-wal"):  # Fold it in, so that sizes tell what is stored.
            with closing(sqlite3.connect(str(log).removesuffix("-wal"))) as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return self._collector.received + sum(path.stat().st_size for path in self.home.glob("*"))

    def worker(self):
        from agentguard.payloads.endpoint import worker_pid

        pid = worker_pid(self.home)
        return psutil.Process(pid) if pid else None

    def close(self):
        self._pipe.send(None)
        self._process.join()
        if worker := self.worker():
            worker.kill()
        if self._serving:
            self._collector.shutdown()
        self._collector.server_close()
        self._folder.cleanup()


def warmed(workload_class):
    workload = workload_class()
    workload.run(Play(Shape(steps=3)))
    gc.collect()
    gc.freeze()
    return workload


def shuffled(contenders):
    """In any fixed order, some would always start on warmer caches than others."""
    return random.sample(list(contenders), len(contenders))


def added(samples, baselines):
    """The median of paired differences in CPU, and its standard error."""
    differences = [one.cpu - other.cpu for one, other in zip(samples, baselines, strict=False)]
    middle = statistics.median(differences)
    spread = 1.4826 * statistics.median(abs(each - middle) for each in differences)
    return middle, 1.2533 * spread / len(differences) ** 0.5


def in_own_process(function, *args):
    """Keep one framework's imports out of the other's measurements."""
    process = _FORK.Process(target=function, args=args)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)
