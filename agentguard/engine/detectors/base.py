"""The shape of a detector, and the recent turns that all of an agent's detectors read."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from agentguard.engine.rules import LoopLimits, ToolRule
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn

MAX_PERIOD = 6
KEPT_TURNS = 32
_KEPT_POLLS = 1024
_NO_ECHOES = (0,) * (MAX_PERIOD + 1)


class RecentTurns:
    """One agent's latest turns with calls. An answer neither breaks nor extends a loop of calls."""

    def __init__(self, limits: LoopLimits) -> None:
        self.limits = limits
        self.open: Turn | None = None
        """The latest turn, if it has calls. Its results are not final."""
        self.echoes: Sequence[int] = _NO_ECHOES
        """At index `n`: how many turns running had the same calls as the turn `n` before."""
        self.poll_moved = False
        """In the turn that closed last, a polling tool's result changed."""
        self._turns: deque[Turn] = deque(maxlen=KEPT_TURNS)
        self._calls: deque[list[bytes]] = deque(maxlen=MAX_PERIOD)
        self._polled: dict[bytes, bytes] = {}

    def add(self, turn: Turn) -> None:
        if not turn.actions:
            return
        calls = sorted([action.key for action in turn.actions])
        if calls in self._calls:
            pairs = zip_longest(self.echoes[1:], self._calls)
            self.echoes = (0, *[echo + 1 if calls == earlier else 0 for echo, earlier in pairs])
        else:
            self.echoes = _NO_ECHOES
        self._calls.appendleft(calls)
        self._turns.append(turn)
        self.open = turn

    def close_turn(self) -> Turn | None:
        """Take the open turn's results as final, and return it."""
        turn, self.open, self.poll_moved = self.open, None, False
        for action in turn.actions if turn and self.limits.tools else ():
            if action.result and self.limits.rule(action.tool).polls:
                self.poll_moved |= self._polled.pop(action.key, None) != action.result
                self._polled[action.key] = action.result
                if len(self._polled) > _KEPT_POLLS:
                    del self._polled[next(iter(self._polled))]
        if self.poll_moved:  # That is progress.
            self.echoes = _NO_ECHOES
        return turn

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
        return [tools[a.tool] for turn in turns for a in turn.actions if a.tool in tools]


class Detector:
    """A loop rule. It overrides the events that it judges, and keeps state of bounded size."""

    def __init__(self, recent: RecentTurns) -> None:
        self.recent = recent

    def before_step(self) -> Verdict | None:
        """The agent is about to call its model, or a tool that no model proposed."""
        return None

    def on_turn(self, turn: Turn) -> Verdict | None:
        """The model has replied. A verdict means that none of the turn's calls may run."""
        return None

    def on_results(self, turn: Turn) -> None:
        """The results of a turn with calls are final."""


def tool_names(turns: Iterable[Turn]) -> list[str]:
    return list(dict.fromkeys(action.tool for turn in turns for action in turn.actions))


def listed(names: list[str]) -> str:
    return ", ".join(names[:MAX_PERIOD]) + (" and more" if len(names) > MAX_PERIOD else "")
