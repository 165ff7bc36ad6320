import random

import pytest

from agentguard.store import noise
from agentguard.store.stats import percentile

TRIALS = 200


def p95(values):
    ordered = sorted(values)
    return noise.quantile(ordered, 0.95, percentile(ordered, 0.95) * 1e9)


def above_the_median(values):
    return noise.share(sum(value > 10**6 for value in values), len(values))


def share_found(estimate, runs, factor):
    rng = random.Random(1)

    def sample(scale):
        return estimate([int(scale * rng.lognormvariate(0, 0.5)) for _ in range(runs)])

    differ = (not noise.within_noise(sample(10**6), sample(factor * 10**6)) for _ in range(TRIALS))
    return sum(differ) / TRIALS


@pytest.mark.parametrize("estimate", [noise.mean, p95, above_the_median])
def test_chance_is_rarely_called_a_difference_and_a_real_one_is_found(estimate):
    assert all(share_found(estimate, runs, 1) <= 0.09 for runs in (3, 10, 60))
    assert share_found(estimate, 60, 3) >= 0.9


def test_one_run_a_side_shows_nothing():
    assert noise.within_noise(noise.mean([1]), noise.mean([1000]))


def test_a_share_has_wilsons_interval():
    value, below, above = noise.share(81, 263)
    assert (value - below, value + above) == pytest.approx((0.2553, 0.3662), abs=1e-4)
