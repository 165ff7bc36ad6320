"""A run's scrubbed text, as readers see it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from agentguard.engine.messages import Message, PromptChange
from agentguard.engine.sinks import Part

State = Literal["stored", "pending", "withheld", "expired", "erased", "none"]

Reason = Literal["no_model", "failed", "overload", "worker_died", "not_written", "lost"]

REASONS: dict[Reason, str] = {
    "no_model": "no name model could be loaded (run `agentguard setup`)",
    "failed": "it could not be scrubbed",
    "overload": "it arrived faster than it could be scrubbed",
    "worker_died": "the scrubbing worker stopped before it was done",
    "not_written": "it could not be written to disk",
    "lost": "the database lost it in a crash or a failover",
}

_NOTICES: dict[State, str] = {
    "pending": "Some text is still being scrubbed.",
    "expired": "The text has expired and was erased.",
    "erased": "The text was erased on request.",
    "none": "No text is stored for this run.",
}


class Text(NamedTuple):
    """One part of a span. Its value has the type that `Sink.text` names, as JSON gives it back."""

    state: Literal["stored", "pending", "withheld"]
    value: object = None
    reason: Reason | None = None


class Conversation(NamedTuple):
    """All that a model was sent."""

    messages: list[Message]
    tools: Sequence[object]
    missing: int
    """How many of its messages have expired, were withheld or are pending, and so are left out."""


@dataclass(frozen=True)
class RunText:
    state: State
    """`pending` if any part is; otherwise `stored` if any part is."""
    spans: dict[int, dict[Part, Text]] = field(default_factory=dict)
    """A model's input is a `PromptChange`, whose `added` is what was new in that prompt."""
    expires_ns: int | None = None
    """When the first of these parts expires."""
    partly_expired: bool = False

    @property
    def withheld(self) -> Counter[Reason]:
        parts = (text for span in self.spans.values() for text in span.values())
        return Counter(text.reason for text in parts if text.reason)

    @property
    def complete(self) -> bool:
        return self.state == "stored" and not self.partly_expired and not self.withheld

    @property
    def notice(self) -> str | None:
        """A sentence that says why text is missing, if any is."""
        if self.state in _NOTICES:
            return _NOTICES[self.state]
        if withheld := self.withheld:
            what = "The text" if self.state == "withheld" else "Some text"
            return f"{what} was withheld: {'; '.join(REASONS[reason] for reason in withheld)}."
        return "The earliest text has expired and was erased." if self.partly_expired else None

    def value(self, span_id: int, part: Part) -> object:
        """The scrubbed value, or None where it is not stored."""
        text = self.spans.get(span_id, {}).get(part)
        return None if text is None else text.value

    def conversation(self, span_id: int) -> Conversation | None:
        """The whole prompt of a model span, or None where its input is not stored."""
        changes = []
        change = self.value(span_id, "input")
        while isinstance(change, PromptChange):
            changes.append(change)
            change = None if change.base_id is None else self.value(change.base_id, "input")
        if not changes:
            return None
        prompt: list[Message | None] = []
        for change in reversed(changes):
            prompt = _changed(prompt, change)
        tools = next((change.tools for change in changes if change.tools is not None), None)
        messages = [message for message in prompt if message is not None]
        return Conversation(messages, tools or (), len(prompt) - len(messages))


def _changed(base: list[Message | None], change: PromptChange) -> list[Message | None]:
    """None stands for a message of a base that is not stored."""
    prompt: list[Message | None] = []
    taken = 0
    for at, start, count in [(0, 0, change.kept), *change.moved]:
        prompt += change.added[taken:at]
        prompt += base[start : start + count] if base else [None] * count
        taken = at
    return [*prompt, *change.added[taken:]]
