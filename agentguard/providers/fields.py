"""Reading what a provider or an SDK gave us, which may have any shape. Nothing here raises."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import orjson

Json = dict[str, Any]


def parse_json(data: bytes | bytearray | str) -> Any:
    """The value, or None if it is not JSON."""
    try:
        return orjson.loads(data)
    except ValueError:
        try:
            return json.loads(data)  # It accepts half an emoji, and the -Infinity of a logprob.
        except (ValueError, RecursionError):
            return None


def pick(holder: object, *path: str) -> Any:
    """Follow attributes or keys, since a response may be an SDK's object or its JSON."""
    for name in path:
        if holder is None:
            break
        holder = holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)
    return holder


def pick_camel(holder: object, *path: str) -> Any:
    """The same for Google's names, which come as `inlineData` or as `inline_data`."""
    for name in path:
        found = pick(holder, name)
        holder = pick(holder, snake_case(name)) if found is None else found
    return holder


@lru_cache(256)
def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


@lru_cache(256)
def camel_case(name: str) -> str:
    return re.sub("_([a-z])", lambda word: word[1].upper(), name)


def string(value: object) -> str:
    return str.__str__(value) if isinstance(value, str) else ""  # An enum gives its value.


def positive(value: object) -> int | None:
    """A whole number above 0, of a size that a count of tokens can have."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 1 <= value < 2**31:
        return int(value)
    return None


def items(value: object) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else ()


def one_or_more(value: object) -> Sequence[Any]:
    """The items of a field that may also hold a single one."""
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


def fields(value: object) -> Json:
    """An SDK's object or its JSON as a dict. Asking pydantic for what it lacks is slow."""
    if isinstance(value, dict):
        return value
    own = getattr(value, "__dict__", {})
    extra = getattr(value, "__pydantic_extra__", None)
    return own | extra if extra else own
