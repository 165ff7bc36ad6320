"""Damaged copies of the providers' bodies, for seeded tests of their readers."""

import copy

from tests.support.provider_bodies import EXCHANGES

JUNK = [
    None,
    True,
    -1,
    2**70,
    1e400,
    0.5,
    "",
    "x",
    "\ud83d",
    [],
    {},
    [[]],
    [None],
    ["x"],
    [{}],
    {"a": 1},
]


def spoil(value, chance):
    """A copy in which a few parts, at any depth, are junk or belong elsewhere."""
    if chance.random() < 0.06:
        return copy.deepcopy(chance.choice(chance.choice([JUNK, DONORS])))
    if isinstance(value, list):
        return [spoil(each, chance) for each in value]
    if isinstance(value, dict):
        return {key: spoil(each, chance) for key, each in value.items()}
    return value


def parts_of(value):
    yield value
    for each in value.values() if isinstance(value, dict) else value if type(value) is list else ():
        yield from parts_of(each)


DONORS = list(parts_of([list(each[1:4]) for each in EXCHANGES.values()]))
