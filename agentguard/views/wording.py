"""Runs and spans in words, the same in every reader."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from agentguard.engine.messages import Message, PromptChange
from agentguard.engine.money import to_dollars
from agentguard.engine.sinks import Part
from agentguard.payloads.transcript import RunText
from agentguard.store.controls import Control
from agentguard.store.rows import Branch, RunRow, SpanRow
from agentguard.views import display

PARTS: tuple[Part, ...] = ("input", "output", "error")


def outcome(run: RunRow) -> str:
    words: str = run.outcome
    if run.trip:
        words += f": {run.trip.reason}" if run.trip.enforced else f", saw {run.trip.reason}"
    if run.success is not None and run.success != (run.outcome == "ok"):
        words += ", marked " + ("a success" if run.success else "failed")
    return words


def span_outcome(span: SpanRow) -> str:
    return span.error_type if span.outcome == "error" and span.error_type else span.outcome


def culprit(run: RunRow) -> str:
    """What to call the spans that made the run trip."""
    reason = run.trip.reason if run.trip else ""
    return "repeated" if reason == "repeat" else reason.replace("_", " ")


def control(done: Control) -> str:
    amount = "" if done.amount is None else f" to {display.cost(done.amount)}"
    until = f" until {display.moment(done.until)} UTC" if done.until else ""
    return f"{done.action} {done.target}{amount}{until}"


def proposals(tools: Sequence[str]) -> str:
    return ", ".join(tool if n == 1 else f"{tool} x{n}" for tool, n in Counter(tools).items())


def metered(branch: Branch) -> tuple[str, str, str]:
    """Its tokens in, its tokens out, and its cost with its children's. Blank where it has none."""
    tokens_in, tokens_out = branch.span.usage[:2]
    cost = display.cost(to_dollars(branch.total_nanos), branch)
    if tokens_in or tokens_out:
        return display.count(tokens_in), display.count(tokens_out), cost
    return "", "", cost if branch.total_nanos else ""


def passages(
    span: SpanRow, text: RunText, whole_prompt: bool, seen: set[str]
) -> Iterator[tuple[str, str]]:
    """Who said what. A prompt leaves out the replies and results that are already in `seen`."""
    for part in PARTS:
        value = text.value(span.id, part)
        if isinstance(value, PromptChange):
            conversation = text.conversation(span.id) if whole_prompt else None
            for message in conversation.messages if conversation else value.added:
                for speaker, words in _spoken(message):
                    if message.role in ("system", "user") or words not in seen:
                        yield speaker, words
        elif value is not None:
            said = list(_spoken(value)) if isinstance(value, Message) else [(part, _words(value))]
            seen.update(words for _, words in said)
            yield from said


def _spoken(message: Message) -> Iterator[tuple[str, str]]:
    if message.reasoning:
        yield f"{message.role} thinks", message.reasoning
    if message.text:
        yield message.role, message.text
    for call in message.calls:
        yield f"{message.role} calls", f"{call.name} {_words(call.args)}"


def _words(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
