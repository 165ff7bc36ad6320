"""Where each span's bar lies on a run's time line."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from agentguard.store.rows import Branch, RunRow

_THINNEST = 0.4  # Percent: a call of a millisecond in a run of minutes still shows.


@dataclass(frozen=True, slots=True)
class Bar:
    branch: Branch
    left: float
    width: float
    """Both in percent."""


@dataclass(frozen=True, slots=True)
class Waterfall:
    bars: list[Bar]
    start: float
    end: float
    """Both in seconds since the run began."""


def waterfall(run: RunRow, branches: Sequence[Branch]) -> Waterfall:
    """Lay out a stretch of the tree. It fills the width, so a parent that lasts longer is cut."""
    if not branches:
        return Waterfall([], 0, 0)
    now = time.time_ns() if run.live else run.ended_ns or run.seen_ns
    ends = [max(each.span.started_ns, each.span.ended_ns or now) for each in branches]
    first = min(each.span.started_ns for each in branches)
    last = max(
        end
        for each, following, end in zip_longest(branches, branches[1:], ends)
        if following is None or following.depth <= each.depth
    )
    scale = 100 / max(last - first, 1)
    bars = []
    for branch, end in zip(branches, ends, strict=True):
        left = min((branch.span.started_ns - first) * scale, 100 - _THINNEST)
        width = min(max((end - branch.span.started_ns) * scale, _THINNEST), 100 - left)
        bars.append(Bar(branch, round(left, 2), round(width, 2)))
    return Waterfall(bars, max(0, first - run.started_ns) / 1e9, (last - run.started_ns) / 1e9)
