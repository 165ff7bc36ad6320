"""What a supervisor's reply gave the next agent to do: a task, or only the floor."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import orjson

from agentguard.engine.hashing import digest
from agentguard.engine.messages import Message
from agentguard.engine.results import SHORT
from agentguard.engine.tool_names import is_handoff
from agentguard.engine.turns import Action, Assignment
from agentguard.engine.wording import gist_of, is_negative

if TYPE_CHECKING:
    from agentguard.engine.conversations import Exchange

SHORTEST_TASK = 8
_LONGEST_ORDER = 20_000

_STRING_VALUE = re.compile(r':\s?("(?:[^"\\]++|\\.)*+")')
_CHOICE = re.compile(r"(?:\w{1,20}: ?)?[\w-]{1,40}|\{[^{}]{1,80}\}")


def assignment(new: "Exchange", tail: list[Message], supervisor: "Exchange") -> Assignment | None:
    """What the latest reply gave this request to do, if it did."""
    if not tail or not supervisor.reply or (supervisor.turn and supervisor.turn.actions):
        return None
    task, order, report = new.last.strip(), supervisor.reply, supervisor.report
    if supervisor.structured:
        spelt_out = any(len(text) >= SHORTEST_TASK and text in task for text in _strings(order))
    else:
        spelt_out = supervisor.grown and len(task) >= SHORTEST_TASK and task in order
    if spelt_out:
        stuck = len(task) <= SHORT and (not report or is_negative(report))
        return Assignment(
            digest(task), True, bool(report), digest(gist_of(task)) if stuck else None
        )
    shares_prompt = tail[-1].role == "assistant" or new.last == supervisor.last
    if not (supervisor.structured and shares_prompt) and not _names_a_worker(supervisor, new):
        return None
    choice = order, "" if shares_prompt else task, _news(supervisor)
    goes_on = supervisor.gathers or (shares_prompt and supervisor.grown)
    return Assignment(digest(choice), False, bool(report) and goes_on)


def handoff(call: Action, supervisor: "Exchange") -> Assignment:
    news = _news(supervisor)
    gist = None if news else call.gist
    return Assignment(digest((call.key, news)), False, bool(supervisor.report), gist)


def _names_a_worker(speaker: "Exchange", new: "Exchange") -> bool:
    """A worker's report may be one word too, but it follows an assignment or some calls."""
    if new.first == speaker.first or speaker.assignment or speaker.step > speaker.opened_at:
        return False
    return speaker.structured or _CHOICE.fullmatch(speaker.reply) is not None


def _news(supervisor: "Exchange") -> str:
    """The report that it read, if that may be the work itself, as a writer's next chapter is."""
    report = supervisor.report
    is_a_note = supervisor.structured and len(report) <= SHORT
    return "" if is_a_note or is_negative(report) else report


def before_asides(tail: list[Message]) -> str:
    """The last text before those that only pass the floor, such as "Who should act next?"."""
    for message in reversed(tail):
        hands_back = any(is_handoff(call.name) for call in message.calls)
        if message.role in ("user", "assistant") and not hands_back:
            return message.text
    return ""


def _strings(reply: str) -> Iterator[str]:
    """The strings in the JSON of a structured reply."""
    for literal in _STRING_VALUE.findall(reply, 0, _LONGEST_ORDER):
        with suppress(ValueError):
            yield orjson.loads(literal).strip()
