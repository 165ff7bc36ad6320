"""Whether two samples differ by more than chance, at a confidence of 95%.

Each figure gets an interval, and Newcombe's method combines two of them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

_Z = 1.96


class Estimate(NamedTuple):
    value: float
    below: float = math.inf
    above: float = math.inf
    """How far its interval reaches on each side."""


def within_noise(first: Estimate | None, second: Estimate | None) -> bool:
    if first is None or second is None:
        return True
    low, high = sorted([first, second])
    return high.value - low.value <= math.hypot(low.above, high.below)


def share(hits: int, total: int) -> Estimate:
    """Wilson's interval, which also holds for a share of 0 or 1."""
    value, weight = hits / total, total + _Z**2
    centre = (hits + _Z**2 / 2) / weight
    reach = _Z * math.sqrt(hits * (1 - value) + _Z**2 / 4) / weight
    return Estimate(value, value - centre + reach, centre + reach - value)


def mean(values: Sequence[int]) -> Estimate | None:
    return ratio(values, [1] * len(values))


def ratio(tops: Sequence[int], bottoms: Sequence[int]) -> Estimate | None:
    """Of two sums over the same runs, by the delta method."""
    count, bottom = len(tops), sum(bottoms)
    if not bottom:
        return None
    value = sum(tops) / bottom
    if count < 2:
        return Estimate(value)
    squares = sum((top - value * each) ** 2 for top, each in zip(tops, bottoms, strict=True))
    reach = _student(count - 1) * math.sqrt(squares * count / (count - 1)) / bottom
    return Estimate(value, reach, reach)


def quantile(ordered: Sequence[int], level: float, value: float) -> Estimate:
    """The interval of a high quantile, from the ranks around it."""
    count = len(ordered)
    if count < 2:
        return Estimate(value)
    ranks = _Z * math.sqrt(count * level * (1 - level)) + 1
    low, high = math.floor((count - 1) * level - ranks), math.ceil((count - 1) * level + ranks)
    below = value - ordered[max(low, 0)]
    above = ordered[min(high, count - 1)] - value
    if high >= count:  # The sample ends before the interval does, and the tail is the longer side.
        above = max(above, below * _student(count - 1))
    return Estimate(value, below, above)


def _student(freedom: int) -> float:
    """What takes the place of `_Z` in a small sample: a series, which is within 1% of t."""
    terms = (_Z, 2.37, 2.8, 2.3, 3.2)
    return sum(term / math.pow(freedom, power) for power, term in enumerate(terms))
