from agentguard.tracking.continuation import ResumableRuns
from agentguard.tracking.run import Run

HOUR = 3600 * 10**9


def ended_run(spans=0):
    run = Run("run", {}, 0, int)
    run.record.spans += [None] * spans
    return run


def kept(runs, count, now_ns=0):
    return [key for key in range(count) if runs.get(key, now_ns)]


def test_the_oldest_runs_go_when_there_are_too_many(monkeypatch):
    monkeypatch.setattr("agentguard.tracking.continuation._MAX_RUNS", 3)
    runs = ResumableRuns(HOUR)
    for key in range(5):
        runs.put(ended_run(), [key], "kept", 0)
    assert kept(runs, 5) == [2, 3, 4]


def test_the_oldest_runs_go_when_they_take_too_much_memory():
    runs = ResumableRuns(HOUR)
    for key in range(5):
        runs.put(ended_run(spans=5_000), [key], "kept", 0)
    assert kept(runs, 5) == [3, 4]


def test_a_run_goes_when_it_is_too_old():
    runs = ResumableRuns(HOUR)
    runs.put(ended_run(), [0], "kept", 0)
    assert kept(runs, 1, HOUR - 1) == [0]
    assert kept(runs, 1, HOUR) == []
    runs.put(ended_run(), [1], "kept", HOUR)
    assert kept(runs, 2) == [1]  # Even by the earlier clock: it is gone, not just hidden.
