"""A Guard goes with whatever holds it, into a copy or another process."""

import copy
import multiprocessing
import pickle

import pytest

from agentguard import Budget, CircuitBreakerException, Guard, ToolRule


def spend(guard):
    try:
        with guard.run() as run, run.tool("search"):
            return "ran"
    except CircuitBreakerException as trip:
        return trip.reason


@pytest.fixture
def guard():
    return Guard(
        budgets=[Budget(1)],
        tools={"search": ToolRule(fee=1)},
        prices={"a": "gpt-4o", "b": "free", "c": {"input_per_million": 1, "output_per_million": 2}},
    )


def test_a_copy_draws_on_the_same_budget(guard):
    copies = [guard, copy.deepcopy(guard), pickle.loads(pickle.dumps(guard))]
    assert list(map(spend, copies)) == ["ran", "budget", "budget"]


def test_another_process_keeps_the_limits_from_task_to_task(guard):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert [pool.apply(spend, [guard]) for _ in range(2)] == ["ran", "budget"]
