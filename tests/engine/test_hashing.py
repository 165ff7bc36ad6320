import collections
import dataclasses
import datetime
import enum
import os
import subprocess
import sys
import threading
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.engine.hashing import digest

# Floats are left out here: close ones are meant to collide, and have their own tests.
keys = st.none() | st.integers().filter(lambda n: n not in (0, 1)) | st.text() | st.binary()
exact = st.recursive(
    keys | st.booleans() | st.dates() | st.uuids(),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.tuples(inner, inner)
        | st.dictionaries(keys, inner, max_size=4)
        | st.frozensets(keys, max_size=4)
    ),
    max_leaves=12,
)


class Query(pydantic.BaseModel):
    text: str
    limit: int = 10


@dataclasses.dataclass
class Point:
    x: object


class Plain:
    def __init__(self, value):
        self.value = value


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return type(value)(map(reordered, value)) if isinstance(value, list | tuple) else value


def samples():
    return [
        *(None, True, False, 0, 1, "1", b"1", "", [], (), {}, set(), [[]], [None], "\ud800"),
        *(["ab", "c"], ["a", "bc"], {"a": "b"}, {"b": "a"}, {1: 0}, {"1": 0}, {"a", "b", 3}),
        *(float("nan"), float("inf"), -float("inf"), 10**5000, 10**5000 + 1, 1j, 2j),
        *(Decimal("1.5"), Decimal("15"), Decimal("NaN"), Fraction(1, 3), range(3), range(4)),
        *(Query(text="a"), Query(text="b"), Point(1), Point(2), Plain(1), Plain(2)),
        *(Slotted(1), Slotted(2), Colour.RED, Colour.BLUE, Path("a"), Path("b"), len, max, Plain),
        *(uuid.UUID(int=1), datetime.datetime(2030, 1, 1), datetime.datetime(2030, 1, 2)),
        *(collections.deque([1]), collections.deque([2]), ValueError("a"), ValueError("b")),
        *(np.zeros(5000), np.eye(1, 5000, 2500)[0], np.zeros((2, 2500)), np.array([{}, 1])),
        *(np.int64(7), np.int64(8), memoryview(b"a"), memoryview(b"b"), os, sys),
        *(pd.DataFrame({"a": range(500)}), pd.DataFrame({"a": [*range(250), 0, *range(251, 500)]})),
    ]


@given(exact, exact)
def test_different_values_stay_apart(one, other):
    assert (digest(one) == digest(other)) == (one == other)


@given(exact)
def test_key_order_makes_no_difference(value):
    assert digest(reordered(value)) == digest(value)


@given(st.dictionaries(st.text(), st.floats() | st.text() | st.none()))
def test_a_dict_equals_any_other_mapping_with_its_items(value):
    assert digest(collections.OrderedDict(value)) == digest(value)


@given(st.dictionaries(st.text(), st.lists(st.floats() | st.integers())), st.booleans())
def test_so_does_a_nested_one(value, beside_a_set):
    others = [{1}] * beside_a_set
    assert digest([MappingProxyType(value), *others]) == digest([value, *others])


def test_parts_that_are_shared_many_times_over_are_not_spelt_out():
    def doubled(value):
        for _ in range(60):
            value = [value, value]
        return value

    assert digest(doubled(1)) == digest(doubled(1.0)) != digest(doubled(2))


@given(st.integers(-(2**53), 2**53))
def test_a_whole_float_is_its_integer(number):
    assert digest({"n": [float(number)]}) == digest({"n": [number]})


@given(st.floats(allow_nan=False, allow_infinity=False).filter(lambda x: 1e-300 < abs(x) < 1e300))
def test_floats_a_thousandth_apart_stay_apart(number):
    assert digest(number) != digest(number * 1.001)


def test_the_extremes_of_float_are_accepted():
    assert len({digest(x) for x in (5e-324, sys.float_info.min, sys.float_info.max, 0.0)}) == 4


@pytest.mark.parametrize(
    ("one", "other"), [(0.5, 0.50001), (0.3, 0.1 + 0.2), (1, 0.99999999), (0.0, -0.0)]
)
def test_float_noise_makes_no_difference(one, other):
    assert digest({"x": one}) == digest({"x": other})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1e-7, 2e-7),
        (19.99, 20.0),
        (9.99, 10.0),
        (48.85837, 48.85838),
        (2.29448, 2.29449),
        (1700000000.001, 1700000000.002),
        (1234567890123456.0, 1234567890123457.0),
    ],
)
def test_ids_prices_coordinates_and_timestamps_stay_apart(one, other):
    assert digest(one) != digest(other)


def test_objects_count_by_type_and_state():
    first, second = samples(), samples()
    assert [digest(value) for value in first] == [digest(value) for value in second]
    assert len({digest(value) for value in first}) == len(first)


def test_a_default_that_was_passed_equals_one_that_was_not():
    assert digest(Query(text="a", limit=10)) == digest(Query(text="a"))


def test_objects_that_hide_their_state_count_by_identity_and_are_not_consumed():
    numbers = (n for n in range(3))
    values = [threading.Lock(), threading.Lock(), object(), object(), numbers, lambda: 1, lambda: 2]
    assert len({digest(value) for value in values * 2}) == len(values)
    assert list(numbers) == [0, 1, 2]


def test_an_object_whose_every_method_raises_is_accepted():
    class Broken:
        def __getattribute__(self, name):
            raise RuntimeError(name)

        def __repr__(self):
            raise RuntimeError

    assert len(digest([Broken()])) == 32


def test_an_object_that_makes_up_parts_without_end_is_accepted():
    class Endless:
        def __reduce__(self):
            return Endless, (Endless(),)

    assert len(digest(Endless())) == 32


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"k": v}, lambda v: [v, v], Plain])
def test_ten_thousand_levels_are_read_to_the_bottom(wrap):
    def nested(value):
        for _ in range(10_000):
            value = wrap(value)
        return value

    assert digest(nested(1)) == digest(nested(1)) != digest(nested(2))


def test_cycles_are_accepted():
    def ring(mark):
        value = {"mark": mark, "next": []}
        value["next"].append(value)
        return value

    assert digest(ring(1)) == digest(reordered_ring(ring(1))) != digest(ring(2))


def reordered_ring(value):
    value["mark"] = value.pop("mark")
    return value


def test_every_process_gets_the_same_digest():
    value = "[{'a', 'b', 'c', None}, {'k': argparse.Namespace(x={'y', 'z'})}, float('nan'), len]"
    code = f"import argparse; from agentguard.engine.hashing import digest; print(digest({value}))"
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(outputs) == 1
