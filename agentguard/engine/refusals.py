"""What a loop means for an agent that can be spoken to: a refused turn, or the run's landing."""

from typing import NamedTuple

from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn

MAX_REFUSED_TURNS = 3
"""The run lands at this refusal, whatever was refused."""


class RefusedTurn(NamedTuple):
    """None of its calls may run."""

    verdict: Verdict
    lands: bool
    """The agent's next turn is its last."""


class Refusals:
    """One run's refused turns. Live runs and replays of stored ones both come here."""

    def __init__(self) -> None:
        self._count = 0
        self._calls: set[bytes] = set()
        self._just_refused: dict[int, tuple[set[bytes], Verdict]] = {}
        """By agent, where its latest turn was refused."""

    def judge(self, turn: Turn, verdict: Verdict | None) -> RefusedTurn | None:
        """Take each turn, with the enforced verdict of the loop rules on it, if there is one."""
        if verdict is None and not self._just_refused:
            return None
        calls = {action.key for action in turn.actions}
        before, earlier_verdict = self._just_refused.pop(turn.agent, (None, None))
        # Insisting breaks a cycle's pattern, so the rules alone would let the call run.
        if calls == before:
            verdict = verdict or earlier_verdict
        if verdict is None:
            return None
        self._count += 1
        again = not calls.isdisjoint(self._calls)
        self._calls |= calls
        self._just_refused[turn.agent] = calls, verdict
        return RefusedTurn(verdict, lands=again or self._count >= MAX_REFUSED_TURNS)
