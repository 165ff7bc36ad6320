"""The loop rules, one to a module. Live runs and replays of stored ones both come here.

To add a rule, subclass `Detector` in a module of its own, and add it to `DETECTORS`.
"""

from functools import cache

from agentguard.engine.detectors.base import Detector, RecentTurns, Scope
from agentguard.engine.detectors.cycle import Cycle
from agentguard.engine.detectors.delegation import Delegation
from agentguard.engine.detectors.error_streak import ErrorStreak
from agentguard.engine.detectors.no_progress import NoProgress
from agentguard.engine.detectors.repeat import Repeat
from agentguard.engine.detectors.repeated_batch import RepeatedBatch
from agentguard.engine.detectors.reworded_remark import RewordedRemark
from agentguard.engine.detectors.reworded_search import RewordedSearch
from agentguard.engine.detectors.stale_conversation import StaleConversation
from agentguard.engine.detectors.unchanged_view import UnchangedView
from agentguard.engine.detectors.unusable_reply import UnusableReply
from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import NO_CUE, Cue, Turn

DETECTORS: tuple[type[Detector], ...] = (
    Repeat,
    RepeatedBatch,
    Cycle,
    RewordedRemark,
    ErrorStreak,
    NoProgress,
    RewordedSearch,
    UnchangedView,
    StaleConversation,
    UnusableReply,
    Delegation,
)
"""In the order in which they are asked. The first verdict counts."""


@cache
def _of_scope(scope: Scope) -> list[type[Detector]]:
    return [detector for detector in DETECTORS if detector.scope == scope]


@cache
def _overriding(event: str) -> frozenset[type[Detector]]:
    """Most detectors judge only one of the three events."""
    return frozenset(k for k in DETECTORS if getattr(k, event) is not getattr(Detector, event))


class Detectors:
    """Every rule for one agent, under one set of limits. Its owner serialises the calls.

    `shared` are the rules that see the whole run, from `for_run`.
    """

    def __init__(self, limits: LoopLimits, shared: list[Detector]) -> None:
        self._limits, self._shared = limits, shared
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._recent = RecentTurns(self._limits)
        detectors = [kind(self._recent) for kind in _of_scope("agent")] + self._shared
        steps, turns, results = map(_overriding, ("before_step", "on_turn", "on_results"))
        self._before_step = [each.before_step for each in detectors if type(each) in steps]
        self._on_turn = [each.on_turn for each in detectors if type(each) in turns]
        self._on_results = [each.on_results for each in detectors if type(each) in results]

    def before_step(self, cue: Cue = NO_CUE) -> Verdict | None:
        """Whether what has happened so far forbids another step."""
        for judge in self._before_step:
            if verdict := judge(cue):
                return verdict
        return None

    def on_turn(self, turn: Turn) -> Verdict | None:
        """Whether the calls of `turn` must not run."""
        if turn.fresh:
            self._start_afresh()
        # Results may come late or twice, so they are final only when the next turn begins.
        if (last := self._recent.open) is not None:
            for note in self._on_results:
                note(last)
        self._recent.add(turn)
        first = None
        for judge in self._on_turn:
            if verdict := judge(turn):
                first = first or verdict
        return first


def for_run(limits: LoopLimits) -> list[Detector]:
    recent = RecentTurns(limits)  # It stays empty: the turns of many agents form no one sequence.
    return [kind(recent) for kind in _of_scope("run")]
