"""When a root invocation continues an earlier run, so that hand-written loops are guarded.

A call with no parent does so in two cases only: it carries or answers a tool call that the run
proposed, or it is identical to the previous such call of its thread or task and follows it at
once. A graph does so when it is resumed.
"""

import asyncio
import threading
from collections.abc import Hashable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from agentguard.runtime.forks import after_fork
from agentguard.tracking.policy import Policy
from agentguard.tracking.prompts import same
from agentguard.tracking.run import Run
from agentguard.tracking.shelf import Shelf

PROPOSAL_NS = 300 * 10**9
IDENTICAL_NS = 5 * 10**9
RESUME_NS = 7 * 86_400 * 10**9


class Clue(NamedTuple):
    """What the first call of a root invocation says about where it belongs."""

    identity: object
    """Equal for identical calls."""
    call_id: str | None = None
    tool: str | None = None
    """For a tool that is called with no id."""
    user_text: str | None = None
    """A user message that comes after the last reply."""


class _Ended(NamedTuple):
    run: Run
    clue: Clue
    at_ns: int


def worker() -> object:
    """The current task or, outside one, the current thread."""
    loop = asyncio._get_running_loop()
    return (loop and asyncio.current_task(loop)) or threading.current_thread()


class _Continuations:
    def __init__(self) -> None:
        self.reset()
        after_fork(self.reset)

    def reset(self) -> None:
        self.lock = threading.RLock()
        self._by_worker: WeakKeyDictionary[object, _Ended] = WeakKeyDictionary()
        self._by_call_id: Shelf[_Ended] = Shelf(PROPOSAL_NS)
        self._paused: Shelf[Run] = Shelf(RESUME_NS)

    def find(self, clue: Clue, caller: object, policy: Policy, now_ns: int) -> Run | None:
        with self.lock:
            last = self._by_worker.get(caller)
            if last and policy not in last.run.policies:
                last = None  # The same call under other limits, say raised ones, is a new attempt.
            proposer = self._by_call_id.get(clue.call_id, now_ns)
        for ended in (last, proposer):
            if ended and now_ns - ended.at_ns < PROPOSAL_NS and _answers(clue, ended.run):
                return ended.run
        if last and now_ns - last.at_ns < IDENTICAL_NS and same(last.clue.identity, clue.identity):
            return last.run
        return None

    def park(self, run: Run, clue: Clue, caller: object) -> None:
        """A call with no parent has ended."""
        ended = _Ended(run, clue, run.clock())
        with self.lock:
            self._by_worker[caller] = ended
            self._by_call_id.put(run, list(run.lanes.by_call_id), ended, ended.at_ns)

    def pause(self, run: Run, key: Hashable) -> None:
        """A graph has ended, and `key` names its checkpoints."""
        with self.lock:
            self._paused.put(run, [key], run, run.clock())

    def take_paused(self, key: Hashable, now_ns: int) -> Run | None:
        with self.lock:
            run = self._paused.get(key, now_ns)
            if run is not None:
                self._paused.remove(run)
        return run


def _answers(clue: Clue, run: Run) -> bool:
    if clue.tool is not None:
        proposals = run.lanes.main.lane.proposals if run.lanes.main.lane else ()
        return any(p.call.name == clue.tool and not p.attempts for p in proposals)
    found = run.lanes.by_call_id.get(clue.call_id or "")
    if not found or clue.user_text is None:
        return bool(found)
    # A new user message starts a new run; the same nudge after every result is not new.
    prompt = found[-1].prompt
    before = prompt.change.added[-1:] if prompt and run.latch is None else []
    return any(message.text == clue.user_text for message in before)


continuations = _Continuations()
