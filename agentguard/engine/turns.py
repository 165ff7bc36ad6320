"""A turn as the loop rules see it: hashes, flags and tool labels, and no text."""

from collections.abc import Callable
from enum import IntFlag
from functools import lru_cache
from hashlib import blake2s
from typing import Any

import orjson
from msgspec import Struct
from msgspec.structs import astuple

RECENT_CALLS = 8
"""How many earlier calls a call or a result is compared with."""

MAX_PERIOD = 20
"""The turns in the longest cycle that is recognised."""

_VERSION = 2


@lru_cache(maxsize=16)
def _keyed(key: bytes) -> blake2s:
    return blake2s(key=key[:32], digest_size=8)


class LastTime(IntFlag):
    """What came of a call the last time that it was made, beside the times before that."""

    WAITING = 1
    """Its result said that work was in progress."""
    NEW_CONTENT = 2
    CHANGED = 4
    """Something changed, if only a number, that is no id, time or duration."""
    NEW_ID = 8
    """The result's own `id` changed, as a write's does."""
    REWORDED = 16
    """Its remark, such as a `reason`, has been no part of the work."""
    FAILED = 32
    UNSEEN = 64
    CALLED_A_MODEL = 128


UNKNOWN = LastTime(0)


class Action(Struct, eq=False):
    """One proposed call and, once it has one, its result."""

    tool: str
    key: bytes
    """Equal for identical calls."""
    result: bytes | None = None
    failed: bool = False
    ignored: int = 0
    """A mark of the `ToolRule.ignore` under which `key` was made."""
    gist: bytes | None = None
    """If it has a remark, such as a `reason`: equal for calls that differ only in that."""
    last_time: LastTime = UNKNOWN
    """It is worked out only for a call that keeps coming back."""
    long: bool = False
    """Its result is a document, not a message."""


class Cue(Struct, frozen=True):
    """What a request shows of the conversation that led to it, which may span several agents."""

    step: int = 0
    """Its place in its line of work. The first format did not keep it."""
    spawned: int = 0
    """For a sub-agent inside one of its own kind: the steps of all unfinished sub-agents."""
    stale: int = 0
    """The turns in a row that added only lines which were in the conversation already."""
    relayed: int = 0
    """How many of those passed one agent's reply to another."""
    unusable: int = 0
    """The replies in a row that the program could not use."""


NO_CUE = Cue()


class Assignment(Struct, frozen=True):
    """The work that a supervisor's reply gave to the agent whose first turn this is."""

    task: bytes
    spelt_out: bool
    """The reply held the task. Otherwise it only chose the agent, and `task` is that choice."""
    after_report: bool
    """The supervisor had just read another agent's answer."""
    gist: bytes | None = None
    """Equal for one task in other words. There is none after a report that brought something."""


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
    reworded: int = 0
    """How many turns before it asked the same in other words, and got one fruitless result."""
    cue: Cue = NO_CUE
    assignment: Assignment | None = None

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

        def more(action: Action) -> tuple[str, int, int]:
            return seal(action.gist), action.last_time, +action.long

        actions = [
            (shown(a.tool), seal(a.key), seal(a.result), +a.failed, a.ignored, *more(a))
            for a in self.actions
        ]
        given = self.assignment
        task = given and (seal(given.task), +given.spelt_out, +given.after_report, seal(given.gist))
        head = (_VERSION, self.agent, self.span_id, self.step, +self.fresh, +self.rehash)
        rest = (self.reworded, astuple(self.cue), task or 0)
        return orjson.dumps((*head, seal(self.reply), actions, *rest))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Turn":
        """The second format only appends to the first, both to a turn and to an action."""
        version, *fields = orjson.loads(data)
        if version > _VERSION:
            raise ValueError(f"a turn is stored in format {version}; upgrade agentguard to read it")
        agent, span_id, step, fresh, rehash, reply, rows, *appended = fields
        actions = [_stored_action(*row) for row in rows]
        turn = cls(agent, span_id, step, actions, bool(fresh), bool(rehash), _stored_hash(reply))
        if appended:
            turn.reworded, cue, given = appended
            turn.cue = Cue(*cue)
            if given:
                turn.assignment = _stored_assignment(*given)
        return turn


def _stored_hash(text: str) -> bytes | None:
    return bytes.fromhex(text) or None


def _stored_assignment(task: str, spelt_out: int, after_report: int, gist: str = "") -> Assignment:
    return Assignment(bytes.fromhex(task), bool(spelt_out), bool(after_report), _stored_hash(gist))


def _stored_action(
    tool: str, key: str, result: str, failed: int, ignored: int, *rest: Any
) -> Action:
    action = Action(tool, bytes.fromhex(key), _stored_hash(result), bool(failed), ignored)
    if rest:
        action.gist, action.last_time = _stored_hash(rest[0]), LastTime(rest[1])
        action.long = bool(rest[2])
    return action
