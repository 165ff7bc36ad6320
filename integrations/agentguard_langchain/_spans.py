"""LangChain's run ids, the spans that they stand for, and where a new one belongs."""

from contextvars import ContextVar
from functools import partial
from threading import get_ident
from typing import Any
from uuid import UUID
from weakref import ref

from langchain_core.runnables.config import var_child_runnable_config

from agentguard import Guard
from agentguard.adapter import (
    Span,
    UnusedHandlerWarning,
    add_guard,
    current,
    global_guard,
)
from agentguard_langchain._internals import parent_in_batch

unused = UnusedHandlerWarning('agent.invoke(question, {"callbacks": [AgentGuardHandler()]})')

# By the id's integer, since a UUID hashes and compares in Python.
_by_id: dict[object, tuple[Span, object]] = {}
_forget = _by_id.pop

# A caller may choose its own `run_id`, and may spell it as a string.
_spelt: dict[object, Span] = {}

last_retrieval: ContextVar["ref[Span] | None"] = ContextVar("agentguard_retrieval", default=None)
"""LangChain sets no config around a retriever's body, whose embeddings must still be metered."""


def get(run_id: Any) -> Span | None:
    try:
        return _by_id[run_id.int][0]
    except (AttributeError, KeyError):
        return _spelt.get(run_id)


def place(
    guard: Guard | None, run_id: Any, parent_run_id: Any, proposed: bool = False
) -> tuple[Span | None, Guard | None, bool] | None:
    """The parent and guard of a new span and whether it is an entry, if one is needed.

    With no `guard`, a span follows its parent's or, outside any run, the global Guard's.
    """
    may_be_known = _spelt or getattr(run_id, "int", None) in _by_id  # Nearly every id is new.
    if may_be_known and (seen := get(run_id)) and seen.is_open:
        unused.heard = True
        add_guard(seen, guard)
        return None
    parent, entry = get(parent_run_id), False
    if parent is None:
        unused.heard = entry = True
        parent = current()
        if parent is None:
            guard = guard or global_guard()
            return (None, guard, True) if guard else None
    # A graph's tool node hands its call to another thread. As its first, that is no batch.
    if parent.thread != get_ident() and not (proposed and not parent.is_bound):
        parent = parent_in_batch(parent)
    return parent, guard, entry


def put(run_id: object, span: Span) -> None:
    if isinstance(run_id, UUID):
        # A run's callback manager holds its id. Once that is collected, no event can come for the
        # run or name it as a parent, so the entry goes, and a span left open is abandoned.
        _by_id[run_id.int] = span, ref(run_id, partial(_forget, run_id.int))
        return
    for ended in [key for key, other in list(_spelt.items()) if not other.is_open]:
        _spelt.pop(ended, None)
    _spelt[run_id] = span


def current_span() -> Span | None:
    """The span of the chain, tool or retriever whose body is running."""
    if config := var_child_runnable_config.get():
        return get(getattr(config.get("callbacks"), "parent_run_id", None))
    span = (reference := last_retrieval.get()) and reference()
    return span if span and span.is_open else None
