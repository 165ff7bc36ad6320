"""All that an integration imports from agentguard, besides the public names.

An adapter translates its framework's events into spans, and holds no rule of its own:

    root = start_span(current(), guard, "support", "agent", entry=True)
    model = start_model(root, guard, request)   # Raises unless the request may be sent.
    model.stream("some text")                   # Raises to cut the stream.
    model.finish(reply)                         # Raises if the reply completes a loop.
    tool = start_tool(root, guard, call)        # Raises unless the tool may run.
    tool.finish(result)
    root.close()                                # Raises a trip that was swallowed inside.

`guard` may be None for a span that has a parent: it follows the limits that its run has already.
Wrap each callback in `contained`, so that only a trip or a bad setting reaches the caller.
"""

import atexit
import os
from enum import Enum
from typing import TypeVar, Unpack
from uuid import UUID

from agentguard.cost.budgets import label_text
from agentguard.cost.tokens import count as count_tokens
from agentguard.engine.explain import LAST_TURN_NOTE
from agentguard.engine.hashing import digest
from agentguard.engine.messages import Attachment, Message, ModelReply, Role, ToolCall
from agentguard.engine.records import Kind, Outcome, Usage
from agentguard.engine.trips import RunawayExit
from agentguard.guard import Guard
from agentguard.payloads import waiter
from agentguard.privacy.labels import Unchosen
from agentguard.providers.api import Api, StreamReader
from agentguard.providers.apis import api_for
from agentguard.providers.billing import may_be_billed
from agentguard.providers.fields import fields, items, parse_json, pick
from agentguard.providers.gemini import flatten_tools, note_searches
from agentguard.providers.limits import Rejection, max_output, rejected_limit
from agentguard.providers.openai_responses import note_fees
from agentguard.providers.requests import CACHE_KEYS, ModelRequest, as_text, asks_cache, billed_text
from agentguard.providers.usage import is_cut_by_limit, is_local_fingerprint, read_bill, read_usage
from agentguard.providers.wire import ROLES, read_args, read_call, read_content
from agentguard.registry import global_guard, guard_for
from agentguard.runtime.extras import needs_extra
from agentguard.runtime.faults import contained, warn_once
from agentguard.runtime.state import on_event_loop
from agentguard.runtime.waiting import apart, in_thread, is_from_host, sleep, thread_or_task
from agentguard.scopes import RunScope
from agentguard.settings import Options
from agentguard.tracking import steering
from agentguard.tracking.ambient import (
    current,
    locators,
    pending_model,
    pending_models,
    set_pending_model,
)
from agentguard.tracking.attempt import Attempt, OutputRange
from agentguard.tracking.continuation import Clue
from agentguard.tracking.model import ModelSpan
from agentguard.tracking.span import NO_LABELS, Placement, Span
from agentguard.tracking.steering import SteeredAgent
from agentguard.tracking.tool import ToolSpan

S = TypeVar("S", bound=Span)

MAX_LABEL_LENGTH = 256
_LABEL_TYPES = (str, int, float, UUID, Enum)


def start_span(
    parent: Span | None, guard: Guard | None, name: str, kind: Kind | None, **at: Unpack[Placement]
) -> Span:
    """Work that holds calls, such as an agent. With no `kind`, it is not recorded."""
    return start(Span(parent, name, kind, **at), guard)


def start(span: S, guard: Guard | None) -> S:
    """The same, for an adapter's own subclass of `Span`."""
    return span.open(guard.policy if guard else None)


def start_model(
    parent: Span | None,
    guard: Guard | None,
    request: ModelRequest,
    watched: bool = False,
    **at: Unpack[Placement],
) -> ModelSpan:
    """`watched` is for the HTTP adapter, which admits each attempt itself."""
    return ModelSpan(parent, **at, request=request).start(guard.policy if guard else None, watched)


def start_tool(
    parent: Span | None, guard: Guard | None, call: ToolCall, **at: Unpack[Placement]
) -> ToolSpan:
    return ToolSpan(parent, **at, call=call).start(guard.policy if guard else None)


def add_guard(span: Span, guard: Guard | None) -> None:
    """A further handler has seen `span` start. Raises if its Guard would have refused it."""
    span.add_policy(guard.policy if guard else None)


def scratch_guard(**settings: Unpack[Options]) -> Guard:
    """A Guard whose `home` is thrown away, and whose runs no other Guard stores."""
    guard = Guard(**settings)
    guard.policy.stores_alone = True
    waiter.forgo(guard.settings.home)
    return guard


def steer(agent: Span, guard: Guard, *, closing_calls: int = 0) -> SteeredAgent | None:
    """For a middleware, which can speak to the model of `agent`. None in `observe` mode."""
    return steering.steer(agent, guard.policy, closing_calls)


def as_label(value: object) -> str | None:
    """A value of a framework's metadata. Only a short scalar can name a customer or a task."""
    if isinstance(value, _LABEL_TYPES) and len(text := label_text(value)) <= MAX_LABEL_LENGTH:
        return Unchosen(text)
    return None


class UnusedHandlerWarning:
    """Warns at exit if handlers were built but none saw an event: they were passed wrongly."""

    def __init__(self, right_spelling: str) -> None:
        self.heard = False
        self._right_spelling = right_spelling
        self._pid: int | None = None

    def expect(self) -> None:
        if self._pid is None:
            self._pid = os.getpid()
            atexit.register(self._warn)

    def _warn(self) -> None:
        if not self.heard and self._pid == os.getpid():
            warn_once(
                self._right_spelling,
                "an AgentGuardHandler saw no event, so it guarded nothing. "
                f"Pass it like this: {self._right_spelling}",
            )
