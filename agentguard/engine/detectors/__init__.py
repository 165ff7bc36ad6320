"""The loop rules, one to a module. Live runs and replays of stored ones both come here.

To add a rule, subclass `Detector` in a module of its own, and add it to `DETECTORS`.
"""

from agentguard.engine.detectors.base import Detector, RecentTurns
from agentguard.engine.detectors.cycle import Cycle
from agentguard.engine.detectors.error_streak import ErrorStreak
from agentguard.engine.detectors.no_progress import NoProgress
from agentguard.engine.detectors.repeat import Repeat
from agentguard.engine.detectors.same_reply import SameReply
from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn

DETECTORS: tuple[type[Detector], ...] = (Repeat, Cycle, ErrorStreak, NoProgress, SameReply)
"""In the order in which they are asked. The first verdict counts."""


class Detectors:
    """Every rule, for one agent under one set of limits. Its owner serialises the calls."""

    def __init__(self, limits: LoopLimits) -> None:
        self._limits = limits
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._recent = RecentTurns(self._limits)
        self._detectors = [detector(self._recent) for detector in DETECTORS]

    def before_step(self) -> Verdict | None:
        """Whether what has happened so far forbids another step."""
        for detector in self._detectors:
            if verdict := detector.before_step():
                return verdict
        return None

    def on_turn(self, turn: Turn) -> Verdict | None:
        """Whether the calls of `turn` must not run."""
        if turn.fresh:
            self._start_afresh()
        # Results may come late or twice, so they are final only when the next turn begins.
        if (last := self._recent.close_turn()) is not None:
            for detector in self._detectors:
                detector.on_results(last)
        self._recent.add(turn)
        first = None
        for detector in self._detectors:
            verdict = detector.on_turn(turn)
            first = first or verdict
        return first
