"""Guards the calls that were given no handler: all of them, or those inside a guarded run."""

import logging
from typing import Any

from langchain_core.tracers.context import register_configure_hook

from agentguard.adapter import (
    current,
    global_guard,
    locators,
)
from agentguard_langchain import _spans
from agentguard_langchain._handler import AgentGuardHandler, last_root


class _Follower(AgentGuardHandler):
    """Brings no limits into a run that has some. A call outside any run gets the global Guard."""

    def __init__(self) -> None:
        self._guard = None


_follower = _Follower()


class _Hook:
    """LangChain takes it for a context variable, and asks it for a handler at every call."""

    follows_every_call = False

    def get(self) -> AgentGuardHandler | None:
        if self.follows_every_call:
            return _follower
        if (reference := last_root.get()) and (root := reference()) and root.is_open:
            return _follower
        return _follower if global_guard() or current() else None


def follow_every_call() -> None:
    """Any call may lead to an agent with our middleware, and only its root can be given a handler.

    Outside a guarded run, the handler drops each event.
    """
    _Hook.follows_every_call = True


def _is_not_our_raise(record: logging.LogRecord) -> bool:
    """LangChain logs whatever a handler raises as that handler's error."""
    ours = ("CircuitBreakerException(", "SettingsError(")
    details = record.args if isinstance(record.args, tuple) else ()
    return not any(str(detail).startswith(ours) for detail in details)


def register() -> None:
    hook: Any = _Hook()
    register_configure_hook(hook, inheritable=True, handle_class=AgentGuardHandler)
    locators.append(_spans.current_span)
    logging.getLogger("langchain_core.callbacks.manager").addFilter(_is_not_our_raise)
