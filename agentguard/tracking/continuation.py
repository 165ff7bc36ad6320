"""When an invocation continues an earlier run, so that hand-written loops are guarded.

A call with no parent does so in these cases only: it carries, answers or is made by a tool call
that the run proposed; it adds a tool's result, as plain text, to the previous such call of its
thread or task; or it is identical to that call and follows it at once. A graph does so when it is
resumed.
"""

import re
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary, ref

from agentguard.engine.tool_names import gives_the_answer
from agentguard.runtime.state import after_fork
from agentguard.runtime.waiting import thread_or_task
from agentguard.tracking import _internals
from agentguard.tracking.policy import Policy
from agentguard.tracking.prompts import same
from agentguard.tracking.run import Run
from agentguard.tracking.unseen_tools import is_running_as, tasks_of, unseen_calls

PROPOSAL_NS = 300 * 10**9
IDENTICAL_NS = 5 * 10**9
RESUME_NS = 7 * 86_400 * 10**9

T = TypeVar("T")

_MAX_RUNS = 2_000
_MAX_TOOLS = 1_000
_MAX_BYTES = 8 * 2**20
_RUN_BYTES = 8_000
_SPAN_BYTES = 700

_SHARED = 12
_NUMBER = re.compile(r"\d+")

# How agents that use no tool messages introduce a tool's result.
_RESULT = re.compile(r"(?i)\W*(observation|call id|(tool|function)[ _](result|output|response))\b")


class Clue(NamedTuple):
    """What the first call of an invocation says about where it belongs."""

    identity: object
    """Equal for identical calls."""
    call_id: str | None = None
    tool: str | None = None
    user_text: str | None = None
    """A user message that comes after the last reply."""
    sources: Sequence[object] = ()
    """A model call's prompt."""


class _Ended(NamedTuple):
    run: Run
    clue: Clue
    at_ns: int


_rooted: ContextVar["ref[object] | None"] = ContextVar("agentguard_rooted", default=None)


def callers() -> tuple[object, ...]:
    """The thread or task of a new invocation and, if it was spawned, that of the root before it."""
    own, before = thread_or_task(), (reference := _rooted.get()) and reference()
    if before is own:
        return (own,)
    _rooted.set(ref(own))
    return (own,) if before is None else (own, before)


class _Place(NamedTuple):
    keys: Sequence[Hashable]
    until_ns: int
    size: int


class ResumableRuns(Generic[T]):
    """Ended runs, within bounds on their number, size and age. Its owner locks it."""

    def __init__(self, keep_ns: int) -> None:
        self._keep_ns = keep_ns
        self._places: OrderedDict[Run, _Place] = OrderedDict()
        self._values: dict[Hashable, tuple[Run, T]] = {}
        self._size = 0

    def get(self, key: Hashable, now_ns: int) -> T | None:
        run, value = self._values.get(key, (None, None))
        return value if run is not None and now_ns < self._places[run].until_ns else None

    def newest_first(self, now_ns: int) -> list[Run]:
        return [run for run, place in reversed(self._places.items()) if now_ns < place.until_ns]

    def put(self, run: Run, keys: Sequence[Hashable], value: T, now_ns: int) -> None:
        self.remove(run)
        if keys:
            size = _RUN_BYTES + _SPAN_BYTES * len(run.record.spans) + run.agents.prompt_bytes()
            self._places[run] = _Place(keys, now_ns + self._keep_ns, size)
            self._values.update(dict.fromkeys(keys, (run, value)))
            self._size += size
        while len(self._places) > 1:
            oldest, place = next(iter(self._places.items()))
            crowded = len(self._places) > _MAX_RUNS or self._size > _MAX_BYTES
            if not crowded and now_ns < place.until_ns:
                break
            self.remove(oldest)

    def remove(self, run: Run) -> None:
        if place := self._places.pop(run, None):
            self._size -= place.size
            for key in place.keys:
                if key in self._values and self._values[key][0] is run:
                    del self._values[key]


class _Continuations:
    def __init__(self) -> None:
        self.reset()
        after_fork(self.reset)

    def reset(self) -> None:
        self.lock = threading.RLock()
        self._by_caller: WeakKeyDictionary[object, _Ended] = WeakKeyDictionary()
        self._by_call_id: ResumableRuns[_Ended] = ResumableRuns(PROPOSAL_NS)
        self._suspended: ResumableRuns[Run] = ResumableRuns(RESUME_NS)
        self._tools: set[str] = set()
        """The names of those that have been proposed, and not seen to run."""

    def find(
        self, clue: Clue, callers: Sequence[object], policy: Policy, now_ns: int
    ) -> Run | None:
        with self.lock:
            # The same call under other limits, say raised ones, is a new attempt.
            last, *inherited = [
                ended if ended and policy in ended.run.policies else None
                for ended in map(self._by_caller.get, callers)
            ]
            proposer = self._by_call_id.get(clue.call_id, now_ns)
        # Some providers give every conversation the same ids, so the nearest run comes first.
        for ended in (*inherited, last, proposer):
            if ended and now_ns - ended.at_ns < PROPOSAL_NS and _answers(clue, ended.run):
                return _beside_the_others(ended.run)
        if caller := self._of_running_tool(clue, last, now_ns):
            return _beside_the_others(caller)
        if last and now_ns - last.at_ns < IDENTICAL_NS and same(last.clue.identity, clue.identity):
            return None if _tripped(last.run, "paused", "budget") else last.run
        if last and now_ns - last.at_ns < PROPOSAL_NS and _adds_a_result(clue, last):
            return None if _tripped(last.run, "paused") else last.run
        return None

    def _of_running_tool(self, clue: Clue, last: _Ended | None, now_ns: int) -> Run | None:
        """The run whose tool makes this call: it is on the stack, or it has set the task."""
        functions = _internals.running_functions(self._tools) if self._tools else ()
        with self.lock:
            for function, variables in functions:
                runs = self._by_call_id.newest_first(now_ns)
                for run in [last.run, *runs] if last and last.run in runs else runs:
                    for proposal in unseen_calls(run):
                        if is_running_as(proposal, function, variables):
                            proposal.called_a_model = True
                            return run
            if (task := clue.user_text) and (ended := self._by_call_id.get(("task", task), now_ns)):
                for proposal in unseen_calls(ended.run):
                    if task in tasks_of(proposal):
                        proposal.called_a_model = True
                        return ended.run
        return None

    def keep(self, run: Run, clue: Clue, caller: object) -> None:
        """A call with no parent has ended."""
        with self.lock:
            last = self._by_caller.get(caller)
            if last and last.run is run and clue.tool is not None:
                clue = last.clue  # It ran what a model proposed, and that model may be asked again.
            ended = _Ended(run, clue, run.clock())
            self._by_caller[caller] = ended
            calls = unseen_calls(run)
            tasks = [("task", task) for each in calls for task in tasks_of(each)]
            self._by_call_id.put(run, [*run.agents.by_call_id, *tasks], ended, ended.at_ns)
            if len(self._tools) < _MAX_TOOLS:
                self._tools.update(each.call.name for each in calls if each.call.known)

    def suspend(self, run: Run, keys: Sequence[Hashable]) -> None:
        with self.lock:
            self._suspended.put(run, keys, run, run.clock())

    def take_suspended(self, key: Hashable, now_ns: int) -> Run | None:
        with self.lock:
            run = self._suspended.get(key, now_ns)
            if run is not None:
                self._suspended.remove(run)
        return run


def _beside_the_others(run: Run) -> Run | None:
    """A call that belongs to a proposal counts on from that, whatever else the run has done."""
    if _tripped(run, "paused"):
        return None
    run.agents.left_at = 0
    return run


def _tripped(run: Run, *reasons: str) -> bool:
    """A pause or a budget may have been lifted. If not, it refuses the retry's new run too."""
    return run.trip is not None and run.trip.enforced and run.trip.reason in reasons


def _answers(clue: Clue, run: Run) -> bool:
    if clue.tool is not None and not clue.call_id:
        proposals = run.agents.main.history.proposals if run.agents.main.history else ()
        return any(p.call.name == clue.tool and not p.attempts for p in proposals)
    found = run.agents.by_call_id.get(clue.call_id or "")
    if not found or clue.user_text is None:
        return bool(found)
    # A new user message starts a new run. The program's own note after every result is not new.
    prompt = found[-1].prompt
    before = prompt.change.added[-1:] if prompt and run.trip is None else []
    is_answer = gives_the_answer(found[-1].tool)
    return any(
        message.text == clue.user_text or (not is_answer and _alike(message.text, clue.user_text))
        for message in before
    )


def _alike(first: str, second: str) -> bool:
    """Whether one template may have made both: but for their numbers, they begin or end alike."""
    one, other = (
        _NUMBER.sub("", text[: _SHARED * 4] + text[-_SHARED * 4 :]) for text in (first, second)
    )
    return one[:_SHARED] == other[:_SHARED] or one[-_SHARED:] == other[-_SHARED:]


def _adds_a_result(clue: Clue, last: _Ended) -> bool:
    """The conversation goes on, and its user has said nothing new."""
    before = last.clue.sources
    if clue.call_id or not 0 < len(before) < len(clue.sources):
        return False
    is_result = clue.user_text is None or _RESULT.match(clue.user_text) is not None
    return is_result and same(before, clue.sources[: len(before)])


continuations = _Continuations()
