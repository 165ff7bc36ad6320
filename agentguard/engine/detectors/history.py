"""One agent's latest turns with calls, which all its breakers read."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from operator import attrgetter

from agentguard.engine.rules import LoopLimits, ToolRule
from agentguard.engine.turns import Turn

MAX_PERIOD = 6
KEPT_TURNS = 32
_KEPT_POLLS = 1024
_NO_ECHOES = (0,) * (MAX_PERIOD + 1)

_key = attrgetter("key")


class History:
    def __init__(self, limits: LoopLimits) -> None:
        self.limits = limits
        self.echoes: Sequence[int] = _NO_ECHOES
        """At index `n`: how many turns running had the same calls as the turn `n` before."""
        self._turns: deque[Turn] = deque(maxlen=KEPT_TURNS)
        self._calls: deque[list[bytes]] = deque(maxlen=MAX_PERIOD)
        self._polled: dict[bytes, bytes] = {}

    def add(self, turn: Turn) -> bool:
        """Say whether `turn` has the same calls as one of the last few."""
        calls = sorted(map(_key, turn.actions))
        echoed, before = calls in self._calls, self.echoes
        self.echoes = _NO_ECHOES
        if echoed:
            pairs = zip_longest(before[1:], self._calls)
            self.echoes = (0, *[echo + 1 if calls == earlier else 0 for echo, earlier in pairs])
        self._calls.appendleft(calls)
        self._turns.append(turn)
        return echoed

    def periodic(self, count: int) -> bool:
        """Whether the last `count` turns are nothing but one turn, or one lap, over again."""
        return any(
            echo >= min(period, 2) and count <= echo + period
            for period, echo in enumerate(self.echoes[1:], 1)
        )

    def last(self, count: int) -> list[Turn]:
        return list(self._turns)[-count:]

    def span_ids(self, count: int) -> tuple[int, ...]:
        return tuple(turn.span_id for turn in self.last(count))

    def rules(self, turns: Iterable[Turn]) -> list[ToolRule]:
        """The rules that the user gave for the tools in `turns`."""
        tools = self.limits.tools
        if not tools:
            return []
        return [tools[a.tool] for turn in turns for a in turn.actions if a.tool in tools]

    def settle(self, turn: Turn) -> bool:
        """Take in the final results of `turn`, and say whether a polling tool's has changed.

        Such a change is progress, so it clears every echo.
        """
        moved = False
        for action in turn.actions:
            if action.result and self.limits.rule(action.tool).polls:
                moved |= self._polled.pop(action.key, None) != action.result
                self._polled[action.key] = action.result
                if len(self._polled) > _KEPT_POLLS:
                    del self._polled[next(iter(self._polled))]
        if moved:
            self.echoes = _NO_ECHOES
        return moved


def tool_names(turns: Iterable[Turn]) -> list[str]:
    return list(dict.fromkeys(action.tool for turn in turns for action in turn.actions))


def listed(names: list[str]) -> str:
    return ", ".join(names[:MAX_PERIOD]) + (" and more" if len(names) > MAX_PERIOD else "")
