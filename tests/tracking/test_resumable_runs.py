from agentguard.settings import Settings
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run
from agentguard.tracking.shelf import Shelf

HOUR = 3600 * 10**9


def ended_run(policy, spans=0):
    run = Run(policy, "run", {}, 0)
    run.record.spans += [None] * spans
    return run


def kept(runs, count, now_ns=0):
    return [key for key in range(count) if runs.get(key, now_ns)]


def test_the_oldest_runs_go_when_there_are_too_many(monkeypatch):
    monkeypatch.setattr("agentguard.tracking.shelf._MAX_RUNS", 3)
    runs, policy = Shelf(HOUR), Policy(Settings())
    for key in range(5):
        runs.put(ended_run(policy), [key], "kept", 0)
    assert kept(runs, 5) == [2, 3, 4]


def test_the_oldest_runs_go_when_they_take_too_much_memory():
    runs, policy = Shelf(HOUR), Policy(Settings())
    for key in range(5):
        runs.put(ended_run(policy, spans=5_000), [key], "kept", 0)
    assert kept(runs, 5) == [3, 4]


def test_a_run_goes_when_it_is_too_old():
    runs, policy = Shelf(HOUR), Policy(Settings())
    runs.put(ended_run(policy), [0], "kept", 0)
    assert kept(runs, 1, HOUR - 1) == [0]
    assert kept(runs, 1, HOUR) == []
    runs.put(ended_run(policy), [1], "kept", HOUR)
    assert kept(runs, 2) == [1]  # Even by the earlier clock: it is gone, not just hidden.
