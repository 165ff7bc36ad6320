"""Spares the rules the turns that none of them can object to."""

from collections import deque

from agentguard.engine.detectors.history import KEPT_TURNS, MAX_PERIOD
from agentguard.engine.detectors.panel import Panel
from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn


class Screen:
    """Gives the verdicts of a `Panel`.

    Most turns are one new call, or an answer, after a call that worked. They wait here until
    another kind comes, and the panel then sees as many of them as it would remember.
    """

    def __init__(self, limits: LoopLimits) -> None:
        self._limits = limits
        self._passes_all = bool(limits.tools)
        """A user's rule, or a verdict, can make the panel remember more."""
        self._panel: Panel | None = None
        self._last: Turn | None = None
        self._waiting: deque[Turn] = deque(maxlen=KEPT_TURNS)
        self._last_keys: deque[bytes] = deque(maxlen=MAX_PERIOD)

    def review(self) -> Verdict | None:
        return None if self._last is None or self._last.worked() else self._caught_up().review()

    def propose(self, turn: Turn) -> Verdict | None:
        last, self._last = self._last, turn
        suspect = turn.rehash or self._passes_all or not (last is None or last.worked())
        if actions := turn.actions:
            key = actions[-1].key
            suspect = suspect or len(actions) > 1 or key in self._last_keys
            self._last_keys.append(key)
        if not suspect:
            self._waiting.append(turn)
            return None
        verdict = self._caught_up().propose(turn)
        self._passes_all |= verdict is not None
        return verdict

    def _caught_up(self) -> Panel:
        panel = self._panel = self._panel or Panel(self._limits)
        while self._waiting:
            panel.propose(self._waiting.popleft())
        return panel
