"""The shape of a detector, and the recent turns that the detectors of one scope all read."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import ClassVar, Literal

from agentguard.engine.rules import LoopLimits, ToolRule
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import MAX_PERIOD, Cue, LastTime, Turn

Scope = Literal["agent", "run"]

KEPT_TURNS = 64
_LISTED = 6
_NO_ECHOES = (0,) * (MAX_PERIOD + 1)


class Laps:
    """Finds what comes round again and again in a sequence."""

    def __init__(self) -> None:
        self.echoes: Sequence[int] = _NO_ECHOES
        """At index `n`: how many items running were the same as the item `n` before."""
        self._items: deque[object] = deque(maxlen=MAX_PERIOD)

    def add(self, item: object) -> None:
        if item in self._items:
            pairs = zip_longest(self.echoes[1:], self._items)
            self.echoes = (0, *[echo + 1 if item == earlier else 0 for echo, earlier in pairs])
        else:
            self.echoes = _NO_ECHOES
        self._items.appendleft(item)

    def start_again(self) -> None:
        self.echoes = _NO_ECHOES

    def cycles(self) -> list[tuple[int, int]]:
        """The period and the whole laps, from two up, of each cycle that the latest item is in."""
        found, longest = [], 0
        for period, echo in enumerate(self.echoes[1:], 1) if self.echoes is not _NO_ECHOES else ():
            # A short lap over and over fits its multiples too, and is judged as the short one.
            if echo >= period and echo + period > longest:
                longest = echo + period
                found.append((period, echo // period + 1))
        return found


class RecentTurns:
    """The latest turns with calls. An answer neither breaks nor extends a loop of calls."""

    def __init__(self, limits: LoopLimits) -> None:
        self.limits = limits
        self.open: Turn | None = None
        """The latest turn, if it has calls. Its results are not final."""
        self.laps = Laps()
        self.poll_moved = False
        """The latest turn repeats a call of a tool that polls by its rule, and that advanced."""
        self._turns: deque[Turn] = deque(maxlen=KEPT_TURNS)

    def add(self, turn: Turn) -> None:
        self.open = turn if turn.actions else None
        if self.open is None:
            return
        self.poll_moved = bool(self.limits.tools) and any(
            each.last_time & LastTime.CHANGED and self.limits.rule(each.tool).polls
            for each in turn.actions
        )
        if self.poll_moved:  # That is progress.
            self.laps.start_again()
        self.laps.add(sorted([action.key for action in turn.actions]))
        self._turns.append(turn)

    def periodic(self, count: int) -> bool:
        """Whether the last `count` turns are nothing but one turn, or one lap, over again."""
        return any(
            echo >= min(period, 2) and count <= echo + period
            for period, echo in enumerate(self.laps.echoes[1:], 1)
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

    scope: ClassVar[Scope] = "agent"
    """Whose turns it is shown: one agent's since its last question, or all of the run's."""

    def __init__(self, recent: RecentTurns) -> None:
        self.recent = recent

    def before_step(self, cue: Cue) -> Verdict | None:
        """The agent is about to call its model, or a tool that no model proposed."""
        return None

    def on_turn(self, turn: Turn) -> Verdict | None:
        """The model has replied. A verdict means that none of the turn's calls may run."""
        return None

    def on_results(self, turn: Turn) -> None:
        """The results of one agent's turn with calls are final."""


def tool_names(turns: Iterable[Turn]) -> list[str]:
    return list(dict.fromkeys(action.tool for turn in turns for action in turn.actions))


def listed(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (" and more" if len(names) > _LISTED else "")
