"""When a root invocation continues an earlier run, so that hand-written loops are guarded.

A call with no parent does so in two cases only: it carries or answers a tool call that the run
proposed, or it is identical to the previous such call of its thread or task and follows it at
once. A graph does so when it is resumed.
"""

import asyncio
import threading
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

from agentguard.runtime.state import after_fork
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


_rooted: ContextVar["ref[object] | None"] = ContextVar("agentguard_rooted", default=None)


def callers() -> tuple[object, ...]:
    """The worker of a new root invocation and, if it was spawned, that of the root before it."""
    own, before = worker(), (reference := _rooted.get()) and reference()
    if before is own:
        return (own,)
    _rooted.set(ref(own))
    return (own,) if before is None else (own, before)


class _Continuations:
    def __init__(self) -> None:
        self.reset()
        after_fork(self.reset)

    def reset(self) -> None:
        self.lock = threading.RLock()
        self._by_worker: WeakKeyDictionary[object, _Ended] = WeakKeyDictionary()
        self._by_call_id: Shelf[_Ended] = Shelf(PROPOSAL_NS)
        self._paused: Shelf[Run] = Shelf(RESUME_NS)

    def find(
        self, clue: Clue, workers: Sequence[object], policy: Policy, now_ns: int
    ) -> Run | None:
        with self.lock:
            # The same call under other limits, say raised ones, is a new attempt.
            last, *inherited = [
                ended if ended and policy in ended.run.policies else None
                for ended in map(self._by_worker.get, workers)
            ]
            proposer = self._by_call_id.get(clue.call_id, now_ns)
        # Some providers give every conversation the same ids, so the nearest run comes first.
        for ended in (*inherited, last, proposer):
            if ended and now_ns - ended.at_ns < PROPOSAL_NS and _answers(clue, ended.run):
                return ended.run
        if last and now_ns - last.at_ns < IDENTICAL_NS and same(last.clue.identity, clue.identity):
            return last.run
        return None

    def park(self, run: Run, clue: Clue, caller: object) -> None:
        """A call with no parent has ended."""
        with self.lock:
            last = self._by_worker.get(caller)
            if last and last.run is run and clue.tool is not None:
                clue = last.clue  # It ran what a model proposed, and that model may be asked again.
            ended = _Ended(run, clue, run.clock())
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
    if clue.tool is not None and not clue.call_id:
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
