import dataclasses
import enum
from collections import namedtuple
from decimal import Decimal

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from agentguard.payloads.snapshot import snapshot
from agentguard.privacy.options import CUT_MARK, READ_CHARS


def taken(value):
    line = snapshot(value)
    assert b"\n" not in line
    assert b"\t" not in line
    return orjson.loads(line)[1]


class Login(BaseModel):
    user: str
    token: SecretStr


@dataclasses.dataclass
class Order:
    number: int


class Colour(enum.Enum):
    RED = "red"


class Unprintable:
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("awkward", [None, "\ud800"], ids=["quick", "careful"])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Login(user="u", token="t"), {"user": "u", "token": "**********"}),
        (namedtuple("Pair", "email age")("e", 3), {"email": "e", "age": 3}),
        (Order(7), {"number": 7}),
        (Colour.RED, "red"),
        ({1}, [1]),
        (Decimal("1.50"), "1.50"),
        (b"\xff\x00", "<2 bytes>"),
        (Unprintable(), "<Unprintable>"),
        ("a\tb\nc", "a\tb\nc"),
        ("half \ud83d", "half ?"),
        (10**30, str(10**30)),
        pytest.param(10**5000, "<int>", id="too long to print"),
        ({1: "a", (2, 3): "b", None: "c"}, {"1": "a", "[2, 3]": "b", "None": "c"}),
    ],
)
def test_any_value_becomes_json(value, expected, awkward):
    assert taken([value, awkward])[0] == expected


def test_cycles_and_depth_end():
    loop, deep = {"n": 1}, []
    loop["me"] = loop
    for _ in range(5000):
        deep = [deep]
    assert taken(loop) == {"n": 1, "me": "<itself>"}
    assert "too deeply" in str(taken(deep))


def test_a_generator_is_left_for_the_agent():
    numbers = (n for n in range(3))
    taken(numbers)
    assert list(numbers) == [0, 1, 2]


def test_a_long_string_keeps_what_the_scrubber_reads_and_a_long_list_is_cut_between_items():
    assert len(taken("x" * 5_000_000)) == READ_CHARS
    *rows, mark = taken(["y" * 1000] * 5000)
    assert (set(rows), mark) == ({"y" * 1000}, CUT_MARK)
    assert 2000 < len(rows) < 2200


_LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text()


@given(st.recursive(_LEAVES, lambda item: st.lists(item) | st.dictionaries(st.text(), item)))
def test_json_is_kept_exactly_by_both_paths(value):
    assert taken([value])[0] == taken([value, "\ud800"])[0] == value
