"""Scripted turns, fed to the loop rules in the order in which a handler feeds them."""

from typing import NamedTuple

from agentguard.engine.actions import TurnReader
from agentguard.engine.detectors import Detectors, for_run
from agentguard.engine.messages import ToolCall
from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import Verdict

ALL_OFF = dict.fromkeys(["max_repeats", "max_cycles", "max_error_streak", "max_no_progress"])


class Did(NamedTuple):
    tool: str
    args: object
    result: object = "ok"
    failed: bool = False
    known: bool = True


class Says(NamedTuple):
    text: str


class Hears(NamedTuple):
    text: str


class Stopped(NamedTuple):
    reason: str
    requests: int
    verdict: Verdict


class Watched:
    """One agent's reader and detectors."""

    def __init__(self, limits, agent):
        self.reader, self.detectors = TurnReader(limits, agent), Detectors(limits, for_run(limits))

    def review(self):
        return self.detectors.before_step()

    def propose(self, *turn):
        return self.detectors.on_turn(self.reader.read(*turn))

    def answer(self, index, result, failed):
        self.reader.answer(self.reader.turn.actions[index], result, failed)


def watch(events, **limits):
    """Each event is a `Did`, a list of them, `Says` or `Hears`. Gives the stop, or None."""
    loops, requests = Watched(LoopLimits(**limits), 0), 0
    for event in events:
        if isinstance(event, Hears):
            loops.reader.hear(event.text)
            continue
        if verdict := loops.review():
            return Stopped(verdict.reason, requests, verdict)
        requests += 1
        reply = event.text if isinstance(event, Says) else ""
        turn = [] if isinstance(event, Says) else event if isinstance(event, list) else [event]
        calls = [ToolCall("", did.tool, did.args, did.known) for did in turn]
        if verdict := loops.propose(calls, reply, requests, requests):
            return Stopped(verdict.reason, requests, verdict)
        for index, did in enumerate(turn):
            loops.answer(index, did.result, did.failed)
    verdict = loops.review()
    return verdict and Stopped(verdict.reason, requests, verdict)


def each(count, make):
    """The events that `make` gives for 0, 1, 2 and so on, in one list."""
    return [event for number in range(count) for event in make(number)]
