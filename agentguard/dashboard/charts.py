"""The data of charts, which `static/charts.js` draws.

Plotly reads markup in its labels, so they hold figures alone and never a name.
"""

from collections.abc import Sequence
from datetime import timedelta
from itertools import accumulate
from typing import Any

from agentguard.engine.money import NANOS_PER_DOLLAR, to_dollars
from agentguard.store.figures import SpendRow
from agentguard.store.rows import Branch
from agentguard.views import display
from agentguard.views.projection import Projection

Chart = dict[str, Any]

_UNITS = ((86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))
_MOST_POINTS = 300
_FEWEST_PERIODS = 7  # A first run is then one bar on a time line, not a wall.


def spend(periods: Sequence[SpendRow]) -> Chart:
    step = timedelta(seconds=periods[0].seconds)
    end = periods[-1].start + step
    start = min(periods[0].start, end - _FEWEST_PERIODS * step)
    return {
        "kind": "spend",
        "x": [f"{row.start + step / 2:%Y-%m-%d %H:%M:%S.%f}" for row in periods],
        "y": [float(row.cost) for row in periods],
        "range": [display.moment(start), display.moment(end)],
        "width": step.total_seconds() * 1000,
        "marked": [index for index, row in enumerate(periods) if row.trips],
        "notes": [
            f"{display.moment(row.start)}<br>{display.cost(row.cost, row)}, "
            f"{display.counted(row.runs, 'run')}, {display.counted(row.trips, 'trip')}"
            for row in periods
        ],
    }


def period(seconds: int) -> str:
    size, unit = next(pair for pair in _UNITS if seconds >= pair[0])
    return unit if seconds == size else display.counted(seconds // size, unit)


def cost_curve(tree: Sequence[Branch]) -> Chart | None:
    """The run's cost after each call that had one, in the order in which they began."""
    paid = sorted((each for each in tree if each.span.nanos), key=lambda each: each.span.id)
    if not paid:
        return None
    totals = [0, *accumulate(each.span.nanos for each in paid)]
    looped = [number for number, each in enumerate(paid, 1) if each.looped][-_MOST_POINTS:]
    calls = sorted({*_spread(len(paid)), *looped})
    return {
        "kind": "curve",
        "x": calls,
        "y": [totals[call] / NANOS_PER_DOLLAR for call in calls],
        "marked": [calls.index(call) for call in looped],
        "notes": [f"After {display.counted(n, 'call')}: {_dollars(totals[n])}" for n in calls],
    }


def projection_curve(projection: Projection) -> Chart:
    turns = _spread(projection.turns)
    totals = [projection.nanos_after(turn) for turn in turns]
    return {
        "kind": "projection",
        "x": turns,
        "y": [nanos / NANOS_PER_DOLLAR for nanos in totals],
        "marked": [0],
        "notes": [
            f"Projected after {display.counted(turn, 'more turn')}: {_dollars(nanos)}"
            if turn
            else f"Stopped at {_dollars(nanos)}"
            for turn, nanos in zip(turns, totals, strict=True)
        ],
    }


def _spread(last: int) -> list[int]:
    return [*range(0, last, last // _MOST_POINTS + 1), last]


def _dollars(nanos: int) -> str:
    return display.cost(to_dollars(nanos))
