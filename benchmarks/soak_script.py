"""What the runs of `benchmarks.soak` say and do."""

import asyncio
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from agentguard.adapter import LAST_TURN_NOTE
from tests.support import server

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


def tool_call(asked: str, turn: int, last: str = "") -> Call | None:
    """`last` is the text of the last message."""
    if (turn and not asked.startswith("loop")) or last == LAST_TURN_NOTE:
        return None
    return Call(f"call_{os.urandom(8).hex()}", "find_order", {"order": asked.split()[-1]})


def answer(request: server.Request) -> server.Reply:
    """The same script, for a model behind HTTP. A stalled one streams slowly."""
    asked = request.messages[0]["content"]
    if asked.startswith("stall"):
        return server.Reply("word " * 1000, pace=0.05)
    call = tool_call(asked, request.turn)
    return (
        server.Reply(calls=[server.Call(call.name, call.args)])
        if call
        else server.Reply("It left.")
    )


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
