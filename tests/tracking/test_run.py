import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from agentguard import CircuitBreakerException, Guard
from agentguard.cost.waits import Wait
from agentguard.tracking.run import MAX_LABELS
from agentguard.tracking.tool import MAX_RETRIES


def test_labels_stop_at_the_limit_and_the_first_ones_stay():
    guard, many = Guard(), {f"key{n}": "value" for n in range(MAX_LABELS + 5)}
    with guard.run(labels=many) as run, guard.run(labels={"late": "value"}):
        assert list(run.record.labels) == list(many)[:MAX_LABELS]


def test_retrying_a_failed_tool_without_end_counts_as_a_loop():
    ran, call = 0, {"id": "c1", "name": "fetch", "args": {"url": "a"}}
    with pytest.raises(CircuitBreakerException) as stop, Guard().run() as run:
        with run.model_call("gpt-4o", "Go.") as model:
            model.record(tool_calls=[call], input_tokens=10, output_tokens=10)
        for _ in range(100):
            with suppress(TimeoutError), run.tool("fetch", call["args"], call_id="c1"):
                ran += 1
                raise TimeoutError
    assert stop.value.reason == "repeat"
    assert ran == 1 + MAX_RETRIES + 2  # The call, its retries, and two calls of the program's own.


def test_a_call_that_waited_for_money_is_refused_if_its_run_tripped_meanwhile(monkeypatch):
    holding, waiting, sent = threading.Event(), threading.Event(), []
    pause = Wait.pause
    monkeypatch.setattr(Wait, "pause", lambda *args: waiting.set() or pause(*args))

    def sibling():
        assert holding.wait(10)
        with run.model_call("gpt-4o", "Second.", max_tokens=4000):
            sent.append("second")

    with pytest.raises(CircuitBreakerException), ThreadPoolExecutor(1) as pool:
        with Guard(max_cost=0.06).run() as run:
            second = pool.submit(sibling)
            with run.model_call("gpt-4o", "First.", max_tokens=4000) as first:
                holding.set()
                assert waiting.wait(10)
                with suppress(CircuitBreakerException):
                    for _ in range(3):
                        with run.tool("fetch", "a"):
                            pass
                first.record(text="Done.", input_tokens=10, output_tokens=10)
    assert second.exception().reason == "repeat"
    assert sent == []
