"""What the runs of `benchmarks.soak` say and do, in either framework."""

import asyncio
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

_stalled: ContextVar[asyncio.Event] = ContextVar("stalled")


class Way(NamedTuple):
    """One way to make a run from a question."""

    outcome: str
    percent: int
    play: Callable[[str], Any]
    is_async: bool = False
    cue: str = "ask"
    """The first word of the question: the model answers, or it may `loop` or `stall`."""


class Call(NamedTuple):
    id: str
    name: str
    args: dict[str, str]


def question(cue: str, number: int) -> str:
    """No two runs share a text, so a cache that never forgets shows as growth."""
    sender = "" if number % 11 else f" I am Maria Lopez (maria{number}@example.com)."
    return f"{cue}:{sender} where is {number}"


def tool_call(asked: str, turn: int) -> Call | None:
    if turn and not asked.startswith("loop"):
        return None
    return Call(f"call_{os.urandom(8).hex()}", "find_order", {"order": asked.split()[-1]})


def find_order(order: str) -> str:
    """Look up an order."""
    return f"{order} has left"


async def stall_if_asked(asked: str) -> None:
    if asked.startswith("stall"):
        _stalled.get().set()
        await asyncio.Event().wait()
    await asyncio.sleep(0)  # Lets the other runs of the batch overlap with this one.


async def until_stalled(start: Callable[[], Any]) -> Any:
    """Return what `start` does, once its model call is in flight."""
    _stalled.set(stalled := asyncio.Event())
    started = start()
    await stalled.wait()
    return started
