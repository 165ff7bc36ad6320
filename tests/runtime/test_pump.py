import threading

from agentguard.runtime import pump
from agentguard.runtime.pump import Pump


def test_a_flush_waits_for_a_drain_that_is_under_way():
    begun, may_end = threading.Event(), threading.Event()
    slow = Pump("slow", lambda: (begun.set(), may_end.wait(60)), delay=0, reset=list)
    slow.wake()
    assert begun.wait(60)
    assert not slow.flush(0.05)
    may_end.set()
    assert slow.flush(60)


def test_work_is_drained_with_no_flush_and_after_the_thread_has_left(monkeypatch):
    monkeypatch.setattr(pump, "_IDLE_SECONDS", 0.02)
    threads, drained = [], threading.Semaphore(0)

    def drain():
        threads.append(threading.current_thread())
        drained.release()

    lazy = Pump("lazy", drain, delay=0.01, reset=list)
    for _ in range(2):
        lazy.wake()
        assert drained.acquire(timeout=60)
        threads[-1].join(60)
    assert len(set(threads)) == 2
