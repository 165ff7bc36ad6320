"""A turn as the loop rules see it: hashes, flags and tool labels, and no text."""

from dataclasses import dataclass
from hashlib import blake2s

import orjson

_VERSION = 1


@dataclass(slots=True, eq=False)
class Action:
    """One proposed call and, once it has one, its result."""

    tool: str
    key: bytes
    """Equal for identical calls."""
    result: bytes | None = None
    failed: bool = False


@dataclass(slots=True, eq=False)
class Turn:
    """One reply of a model with the calls in it, or one call that no model proposed."""

    agent: int
    span_id: int
    step: int
    actions: list[Action]
    fresh: bool = False
    """It follows a finished answer and a new question, so no earlier turn counts against it."""

    def to_bytes(self, key: bytes) -> bytes:
        """Without `key`, the stored hashes cannot be used to test a guess at an argument."""

        def seal(value: bytes | None) -> str | None:
            return value and blake2s(value, key=key[:32], digest_size=8).hexdigest() or None

        actions = [(a.tool, seal(a.key), seal(a.result), a.failed) for a in self.actions]
        return orjson.dumps((_VERSION, self.agent, self.span_id, self.step, self.fresh, actions))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Turn":
        _, agent, span_id, step, fresh, rows = orjson.loads(data)
        actions = [
            Action(tool, bytes.fromhex(key), result and bytes.fromhex(result), failed)
            for tool, key, result, failed in rows
        ]
        return cls(agent, span_id, step, actions, fresh)
