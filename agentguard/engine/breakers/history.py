"""One agent's latest turns with calls, which all its breakers read."""

from collections import deque
from collections.abc import Iterable

from agentguard.engine.rules import LoopLimits, ToolRule
from agentguard.engine.turns import Turn

MAX_PERIOD = 6
_KEPT_TURNS = 32
_KEPT_POLLS = 1024


class History:
    def __init__(self, limits: LoopLimits) -> None:
        self.limits = limits
        self.echoes = [0] * (MAX_PERIOD + 1)
        """At index `n`: how many turns running had the same calls as the turn `n` before."""
        self._turns: deque[Turn] = deque(maxlen=_KEPT_TURNS)
        self._calls: deque[list[bytes]] = deque(maxlen=MAX_PERIOD)
        self._polled: dict[bytes | str, bytes] = {}

    def add(self, turn: Turn) -> None:
        calls = sorted([action.key for action in turn.actions])
        echoes = self.echoes
        for period, earlier in enumerate(self._calls, 1):
            echoes[period] = echoes[period] + 1 if calls == earlier else 0
        self._calls.appendleft(calls)
        self._turns.append(turn)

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

    def poll_moved(self, turn: Turn) -> bool:
        """Whether a polling tool answered something else than it did last time."""
        return any(
            self._polled.get(key, self._polled.get(tool)) != result
            for tool, key, result in self._polls(turn)
        )

    def settle(self, turn: Turn) -> bool:
        """Take in the final results of `turn`. A poll that moved clears every echo."""
        if not self.limits.tools or not self.poll_moved(turn):
            return False
        if len(self._polled) > _KEPT_POLLS:
            self._polled.clear()
        for tool, key, result in self._polls(turn):
            self._polled[key] = self._polled[tool] = result
        self.echoes = [0] * (MAX_PERIOD + 1)
        return True

    def _polls(self, turn: Turn) -> list[tuple[str, bytes, bytes]]:
        rule = self.limits.rule
        return [(a.tool, a.key, a.result) for a in turn.actions if a.result and rule(a.tool).polls]


def tool_names(turns: Iterable[Turn]) -> list[str]:
    return list(dict.fromkeys(action.tool for turn in turns for action in turn.actions))


def listed(names: list[str]) -> str:
    return ", ".join(names[:MAX_PERIOD]) + (" and more" if len(names) > MAX_PERIOD else "")
