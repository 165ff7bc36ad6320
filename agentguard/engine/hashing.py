"""One digest for any Python value, the same in every process.

What JSON can hold is hashed as JSON. Any other container is hashed from the forms of its children,
so sorting those removes key order, and a part that many others share is visited once.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Set
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from itertools import chain
from types import FunctionType, ModuleType, NoneType
from typing import Any

import orjson

_NOISE = 1e-4
_MAX_OBJECTS = 20_000  # An object can reach the whole heap, or make up new parts without end.
_MAX_JSON_ITEMS = 20_000  # JSON spells a shared part out each time, so it can be vast.
_LONGEST_FORM = 128  # A longer one stands as its hash.
_MAPPING, _SET = b"{", b"<"
_EXACT = frozenset({str, int, bool, NoneType})


def digest(value: object, prefix: str = "") -> bytes:
    """SHA-256 of the canonical form of `value`.

    Key order, `1` against `1.0` and float noise make no difference. Objects count by their type
    and state; only one that hides its state, such as a lock or a generator, counts by identity.
    """
    if scalar := _SCALARS.get(type(value)):
        return sha256(_text(prefix) + scalar(value)).digest()
    try:
        form = orjson.dumps((prefix, _plain(value, [_MAX_JSON_ITEMS])), None, orjson.OPT_SORT_KEYS)
    except Exception:
        form = _text(prefix) + _Walk().form(value)
    return sha256(form).digest()


def _plain(value: Any, room: list[int]) -> object:
    """`value` with its floats tidied. Raises unless it is JSON of at most `room[0]` items."""
    kind = type(value)
    if kind is float and math.isfinite(value):
        return _tidy(value)
    builtin = kind is dict or kind is list
    if not (builtin or isinstance(value, Mapping)) or len(value) > room[0]:
        raise TypeError
    room[0] -= len(value)
    items = value if kind is list else value.values()
    if builtin and _EXACT.issuperset(map(type, items)):
        return value
    plain = [item if type(item) in _EXACT else _plain(item, room) for item in items]
    return plain if kind is list else dict(zip(value, plain, strict=True))


def utf8(text: str) -> bytes:
    """Models do emit lone surrogates."""
    return text.encode("utf-8", "surrogatepass")


def _text(value: str) -> bytes:
    return b"s%d:%b" % (len(value), utf8(value))


def _binary(value: bytes) -> bytes:
    return b"b%d:%b" % (len(value), value)


_integer = b"i%x;".__mod__  # Hexadecimal has no limit on digits.


def _tidy(value: float) -> int | float:
    if math.isfinite(value) and not value.is_integer():
        # Rounding to fixed digits would merge prices, coordinates and small tolerances. Only a
        # small number that is all but round is taken for that round number.
        rounded = float(f"{value:.2g}")
        size = abs(value)
        noise = size < 10 and abs(value - rounded) <= _NOISE * size
        value = rounded if noise else float(f"{value:.15g}")
    return int(value) if value.is_integer() else value


def _real(value: float) -> bytes:
    value = _tidy(value)
    return _integer(value) if type(value) is int else b"f%r;" % value


def _decimal(value: Decimal) -> bytes:
    sign, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        return b"d%r;" % str(value)
    significant = bytes(digits).rstrip(b"\0")
    scale = exponent + len(digits)
    return b"d%d,%d,%b;" % (sign, scale, significant) if significant else b"d;"


_SCALARS: dict[type, Callable[[Any], bytes]] = {
    str: _text,
    int: _integer,
    float: _real,
    bool: lambda value: b"T" if value else b"F",
    NoneType: lambda value: b"N",
    bytes: _binary,
    bytearray: _binary,
    Decimal: _decimal,
}


class _Walk:
    """Depth first, on a stack of its own, so that nesting has no limit."""

    def __init__(self) -> None:
        # Each value is kept beside its form, or a temporary's id could be reused.
        self._seen: dict[int, tuple[object, bytes]] = {}
        self._objects = 0

    def form(self, root: object) -> bytes:
        seen, top = self._seen, list[bytes]()
        stack: list[tuple[object, bytes, Iterator[object], list[bytes]]]
        stack = [(None, b"", iter((root,)), top)]
        while True:
            value, tag, children, forms = stack[-1]
            for child in children:
                if scalar := _SCALARS.get(type(child)):
                    forms.append(scalar(child))
                elif known := seen.get(id(child)):
                    forms.append(known[1])
                else:
                    seen[id(child)] = child, b"^%d;" % len(stack)  # What a cycle back to it finds.
                    stack.append((child, *self._open(child), []))
                    break
            else:
                if forms is top:
                    return top[0]
                stack.pop()
                form = _close(tag, forms)
                seen[id(value)] = value, form
                stack[-1][3].append(form)

    def _open(self, value: Any) -> tuple[bytes, Iterator[object]]:
        kind = type(value)
        if kind is dict:
            return _MAPPING, iter([*chain.from_iterable(value.items())])
        if kind is list or kind is tuple:
            return b"[" if kind is list else b"(", iter(value)
        self._objects += 1
        try:
            tag, parts = _parts(value) if self._objects <= _MAX_OBJECTS else _opaque(value)
        except Exception:
            tag, parts = _opaque(value)
        return tag, iter(parts)


def _close(tag: bytes, forms: list[bytes]) -> bytes:
    if tag == _SET:
        forms.sort()
    elif tag == _MAPPING and len(forms) > 2:
        forms = sorted(map(bytes.__add__, forms[::2], forms[1::2]))
    whole = b"%b%b;" % (tag, b"".join(forms))
    return whole if len(whole) <= _LONGEST_FORM else b"#" + sha256(whole).digest()


def _parts(value: Any) -> tuple[bytes, list[object]]:
    """A tag, and the values that make up anything but a plain dict, list, tuple or scalar."""
    if isinstance(value, Mapping):
        return _MAPPING, [*chain.from_iterable(value.items())]
    if isinstance(value, Set):
        return _SET, [*value]
    if isinstance(value, type | FunctionType):
        if isinstance(value, FunctionType) and "<" in value.__qualname__:
            return _opaque(value)  # Lambdas and closures share their names.
        return b"n", [value.__module__, value.__qualname__]
    if isinstance(value, ModuleType):
        return b"n", [value.__name__]
    return b"o", [type(value), *_state(value)]


def _state(value: Any) -> list[object]:
    if isinstance(value, Enum):
        return [value.value]
    if isinstance(value, memoryview):
        return [value.format, value.shape, value.tobytes()]
    numpy = sys.modules.get("numpy")
    if numpy and type(value) is numpy.ndarray:
        content = value.tolist() if value.dtype.hasobject else value.tobytes()
        return [str(value.dtype), value.shape, content]
    if hasattr(type(value), "__pydantic_fields__"):
        # Pickling would add which fields were passed and which were left at their defaults.
        return [vars(value), value.__pydantic_extra__]
    if type(value) is object:
        return [id(value)]
    recipe = value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [recipe]
    # After the constructor come its arguments, the state, and iterators over items and pairs.
    return [*recipe[1:3], *([*items] for items in recipe[3:5] if items is not None)]


def _opaque(value: object) -> tuple[bytes, list[object]]:
    try:
        # A freed object's address is soon reused; its repr may still tell the two apart.
        return b"?", [id(value), repr(value)]
    except Exception:
        return b"?", [id(value)]
