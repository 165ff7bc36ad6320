"""The handler, which says by where it is put which runs a Guard covers."""

from typing import Any, Unpack

from llama_index.core.callbacks.base_handler import BaseCallbackHandler

from agentguard import Guard
from agentguard.adapter import (
    Options,
    UnusedHandlerWarning,
    guard_for,
)
from agentguard_llamaindex import _internals

_unused = UnusedHandlerWarning("Settings.callback_manager.add_handler(AgentGuardHandler())")


class AgentGuardHandler(BaseCallbackHandler):
    """Add it to a callback manager. It takes a Guard, or a Guard's settings, or nothing.

    In `Settings.callback_manager` it guards every run. In the manager of one LLM, embedding model
    or engine, it guards the runs that use that object.
    """

    def __init__(self, guard: Guard | None = None, **settings: Unpack[Options]) -> None:
        super().__init__([], [])
        self.guard = guard_for(guard, settings)
        _unused.expect()

    def __deepcopy__(self, memo: object) -> "AgentGuardHandler":
        return self  # A copied model or agent stays under the same Guard.

    # Callback managers hear nothing of agents and tools, so events come from the dispatcher.

    def on_event_start(self, *args: Any, event_id: str = "", **kwargs: Any) -> str:
        return event_id

    def on_event_end(self, *args: Any, **kwargs: Any) -> None:
        pass

    def start_trace(self, *args: Any, **kwargs: Any) -> None:
        pass

    def end_trace(self, *args: Any, **kwargs: Any) -> None:
        pass


def is_ours(handler: object) -> bool:
    # Not `isinstance`, which is slow for an abstract base class.
    return AgentGuardHandler in type(handler).__mro__


def guard_of_agent(agent: object) -> Guard | None:
    """The one that `guard_agent` gave it."""
    guard: Guard | None = vars(type(agent)).get("agentguard")
    return guard


def guards_of(*components: object) -> list[Guard]:
    """The Guards of `components` themselves, of their managers' handlers, and of `Settings`."""
    guards = [h.guard for h in _internals.handlers_of(components) if is_ours(h)]
    if guards:
        _unused.heard = True
    return [*filter(None, map(guard_of_agent, components)), *guards]
