"""Ctrl-C can come at any moment, in our own code too."""

import gc
from contextvars import copy_context

import pytest

from agentguard import Guard
from agentguard.engine.sinks import Sink
from tests.support.interrupts import interrupt_at


class Runs(Sink):
    def __init__(self):
        self.seen = set()

    def run_changed(self, run):
        self.seen.add(run)

    def still_open(self):
        return [run for run in self.seen if run.ended_ns is None]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_no_run_stays_open():
    guard, runs, kept = Guard(daily_budget=100, ledger="memory"), Runs(), []
    guard.policy.sinks = [*guard.policy.sinks, runs]

    def cell():
        with guard.run() as run, run.model_call("gpt-4o", "Go.", max_tokens=10) as call:
            call.record(text="Done.", input_tokens=8, output_tokens=2)

    cell()
    while interrupt := copy_context().run(interrupt_at, len(kept), cell):
        kept.append(interrupt)

    # `contextlib` has a few moments of its own. Those runs end when their traceback is dropped.
    assert (len(kept) > 200, len(runs.still_open()) <= 3) == (True, True)
    kept.clear()
    gc.collect()
    assert runs.still_open() == []
    assert guard.flush()
