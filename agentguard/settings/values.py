"""Readers of single values, each as Python, TOML or the environment would spell it."""

import json
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

T = TypeVar("T")
Reader = Callable[[Any], T]

MAX_TTL_SECONDS = 7 * 86_400.0

_SWITCH = dict.fromkeys(["1", "true", "yes", "on"], True) | dict.fromkeys(
    ["0", "false", "no", "off"], False
)
_DURATION = re.compile(r"([\d.]+)\s*([a-z]*)")
_UNITS = {
    spelling: seconds
    for spellings, seconds in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3_600,
        "d day days": 86_400,
        "w week weeks": 604_800,
    }.items()
    for spelling in spellings.split()
}


def _word(value: object) -> str:
    return str(value).strip().lower()


def optional(read: Reader[T]) -> Reader[T | None]:
    return lambda value: None if _word(value) == "none" else read(value)


def switch(value: object) -> bool:
    if _word(value) not in _SWITCH:
        raise ValueError(f"expected 1, true, yes, on, 0, false, no or off, not {value!r}")
    return _SWITCH[_word(value)]


def choice(*words: str) -> Reader[str]:
    def read(value: object) -> str:
        if _word(value) not in words:
            raise ValueError(f"expected {' or '.join(words)}, not {value!r}")
        return _word(value)

    return read


def limit(least: int) -> Reader[int | None]:
    def read(value: object) -> int:
        match = re.fullmatch(r"\+?(\d+(?:_\d+)*)(?:\.0+)?", _word(value))
        if match is None or int(match[1]) < least:
            raise ValueError(f"expected a whole number from {least} up, or none, not {value!r}")
        return int(match[1])

    return optional(read)


def seconds(value: object) -> float:
    match = _DURATION.fullmatch(_word(value))
    try:
        length = float(match[1]) * _UNITS[match[2] or "s"] if match else 0
    except (ValueError, KeyError):
        length = 0
    if not 0 < length < math.inf:
        raise ValueError(f"expected a duration, such as 90s, 15m, 12h or 7d, not {value!r}")
    return length


def lifetime(value: object) -> float:
    if isinstance(value, int | float) or re.fullmatch(r"[\d.]+", _word(value)):
        # A bare 3 could mean days as well as seconds, and a wrong guess erases data.
        raise ValueError(f"give a unit, such as '{value}d' or '{value}s'")
    length = value.total_seconds() if hasattr(value, "total_seconds") else seconds(value)
    if length <= 0:
        raise ValueError(f"expected a duration above zero, not {value}")
    return float(length)


def retention(value: object) -> float:
    if (length := lifetime(value)) > MAX_TTL_SECONDS:
        raise ValueError(f"text is kept for 7d at most, not {value}")
    return length


def text(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"expected some text, not {type(value).__name__}")
    if not str(value).strip():
        raise ValueError("expected some text, but it is empty")
    return str(value).strip()


def folder(value: object) -> Path:
    return Path(text(value)).expanduser().absolute()


def web_address(value: object) -> str:
    parts = urlsplit(text(value))
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected an http:// or https:// URL")  # It is a secret: not quoted.
    return text(value)


def words(value: object) -> tuple[str, ...]:
    """A list, which a variable may also spell with commas."""
    if isinstance(value, str) and not value.lstrip().startswith("["):
        value = [word for word in value.split(",") if word.strip()]
    return structured(_word_list, [])(value)


def _word_list(value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple | set | frozenset):
        raise ValueError(f"expected a list of words, not {type(value).__name__}")
    return tuple(sorted(map(text, value)))


def callables(value: object) -> tuple[Callable[..., object], ...]:
    items: Any = value if isinstance(value, list | tuple) else [] if value is None else [value]
    if not all(map(callable, items)):
        raise ValueError("expected functions, passed in code; elsewhere, set webhook")
    return tuple(items)


def structured(read: Reader[T], empty: object) -> Reader[T]:
    """Tables and lists, which the environment spells as JSON."""

    def decode(value: object) -> T:
        if value is None or (isinstance(value, str) and _word(value) == "none"):
            return read(empty)
        if not isinstance(value, str):
            return read(value)
        try:
            return read(json.loads(value))
        except json.JSONDecodeError as error:
            raise ValueError(f"expected a table or a list, or one as JSON ({error})") from None

    return decode
