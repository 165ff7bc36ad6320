"""Any Python value as JSON, taken at once: the agent may change the value afterwards."""

import dataclasses
from collections import deque
from collections.abc import Mapping, Set
from enum import Enum
from typing import Any

import orjson

from agentguard.payloads.payload import map_leaves, to_payload
from agentguard.privacy.options import CUT_MARK, MAX_FIELD_CHARS, READ_CHARS

_MAX_DEPTH = 100
_CHARS_PER_ITEM = 8


def snapshot(value: object) -> bytes:
    """The payload for `value`, on one line."""
    payload = to_payload(value)
    try:
        json = orjson.dumps(payload, _simpler)
        if len(json) <= READ_CHARS:
            return json
    except TypeError:  # A lone surrogate, a huge int, a key that is no string, or a cycle.
        pass
    return orjson.dumps(map_leaves(payload, lambda leaf: _Copier().copy(leaf)))


def _simpler(value: Any) -> object:
    """Keep the structure where there is one, since key names tell the scrubber what to remove."""
    kind = type(value)
    try:
        if isinstance(value, bytes | bytearray | memoryview):
            return f"<{len(value):,} bytes>"
        if hasattr(kind, "model_dump"):
            return value.model_dump(warnings=False)
        if hasattr(kind, "_asdict"):
            return value._asdict()
        if dataclasses.is_dataclass(kind):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, tuple | Set | deque):
            return list(value)
        if isinstance(value, float):
            return float(value)
        return value.value if isinstance(value, Enum) else str(value)
    except Exception:
        return f"<{kind.__name__}>"


class _Copier:
    """Copies one field into what JSON can hold, and cuts it between items when it is too long."""

    def __init__(self) -> None:
        self._room = MAX_FIELD_CHARS
        self._path: list[int] = []

    def copy(self, value: Any) -> Any:
        self._room -= _CHARS_PER_ITEM
        if isinstance(value, str):
            text = value[:READ_CHARS].encode(errors="replace").decode()
            self._room -= len(text)
            return text
        if value is None or type(value) is float:
            return value
        if isinstance(value, int) and -(2**63) <= value < 2**64:
            return value
        if id(value) in self._path:
            return "<itself>"
        if len(self._path) >= _MAX_DEPTH:
            return "<nested too deeply>"
        self._path.append(id(value))
        copied = self._copy_inside(value)
        self._path.pop()
        return copied

    def _copy_inside(self, value: object) -> object:
        if isinstance(value, dict):
            pairs: dict[str, object] = {}
            for key, item in value.items():
                if self._room <= 0:
                    return {**pairs, "...": CUT_MARK}
                name = str(self.copy(key))
                pairs[name] = self.copy(item)
            return pairs
        if isinstance(value, list):
            items: list[object] = []
            for item in value:
                if self._room <= 0:
                    return [*items, CUT_MARK]
                items.append(self.copy(item))
            return items
        return self.copy(_simpler(value))
