"""A turn as the loop rules see it: hashes, flags and tool labels, and no text."""

from collections.abc import Callable
from functools import lru_cache
from hashlib import blake2s

import orjson
from msgspec import Struct

RECENT_CALLS = 8
"""How many earlier calls a call or a result is compared with."""

_VERSION = 1


@lru_cache(maxsize=16)
def _keyed(key: bytes) -> blake2s:
    return blake2s(key=key[:32], digest_size=8)


class Action(Struct, eq=False):
    """One proposed call and, once it has one, its result."""

    tool: str
    key: bytes
    """Equal for identical calls."""
    result: bytes | None = None
    failed: bool = False
    ignored: int = 0
    """A mark of the `ToolRule.ignore` under which `key` was made."""


class Turn(Struct, eq=False):
    """One reply of a model with the calls in it, or one call that no model proposed."""

    agent: int
    span_id: int
    step: int
    actions: list[Action]
    fresh: bool = False
    """It follows a finished answer and a new question, so no earlier turn counts against it."""
    rehash: bool = False
    """Each of its calls is an earlier one again, perhaps with words added."""
    reply: bytes | None = None
    """The hash of a reply that has no calls."""

    def worked(self) -> bool:
        """Whether it has a call that has not failed. An answer has none."""
        for action in self.actions:  # noqa: SIM110  # A generator would triple the cost.
            if not action.failed:
                return True
        return False

    def to_bytes(self, key: bytes, shown: Callable[[str], str] = str) -> bytes:
        """Without `key`, the stored hashes cannot be used to test a guess at an argument.

        `shown` gives a tool's name as it may be stored.
        """
        keyed = _keyed(key)

        def seal(value: bytes | None) -> str:
            if not value:
                return ""
            sealed = keyed.copy()
            sealed.update(value)
            return sealed.hexdigest()

        actions = [
            (shown(a.tool), seal(a.key), seal(a.result), +a.failed, a.ignored) for a in self.actions
        ]
        head = (_VERSION, self.agent, self.span_id, self.step, +self.fresh, +self.rehash)
        return orjson.dumps((*head, seal(self.reply), actions))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Turn":
        version, *fields = orjson.loads(data)
        if version != _VERSION:
            raise ValueError(f"a turn is stored in format {version}; upgrade agentguard to read it")
        agent, span_id, step, fresh, rehash, reply, rows = fields
        actions = [
            Action(tool, bytes.fromhex(key), bytes.fromhex(result) or None, bool(failed), ignored)
            for tool, key, result, failed, ignored in rows
        ]
        flags = bool(fresh), bool(rehash)
        return cls(agent, span_id, step, actions, *flags, bytes.fromhex(reply) or None)
