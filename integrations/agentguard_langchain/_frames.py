"""LangChain's run ids, the frames that they stand for, and where a new one belongs."""

from functools import partial
from threading import get_ident
from typing import Any
from uuid import UUID
from weakref import ref

from langchain_core.runnables.config import var_child_runnable_config

from agentguard.adapter import Silence
from agentguard.registry import global_guard
from agentguard.tracking import ambient
from agentguard.tracking.policy import Policy
from agentguard.tracking.span import Frame
from agentguard_langchain._batches import parent_in_batch

silence = Silence('agent.invoke(question, {"callbacks": [AgentGuardHandler()]})')

# By the id's integer, since a UUID hashes and compares in Python.
_by_id: dict[object, tuple[Frame, object]] = {}
_forget = _by_id.pop

# A caller may choose its own `run_id`, and may spell it as a string.
_spelt: dict[object, Frame] = {}


def get(run_id: Any) -> Frame | None:
    try:
        return _by_id[run_id.int][0]
    except (AttributeError, KeyError):
        return _spelt.get(run_id)


def place(
    policy: Policy | None, run_id: Any, parent_run_id: Any, proposed: bool = False
) -> tuple[Frame | None, Policy | None, bool] | None:
    """The parent and policy of a new frame and whether it is an entry, if one is needed.

    With no `policy`, a frame follows its parent's or, outside any run, the global Guard's.
    """
    may_be_known = _spelt or getattr(run_id, "int", None) in _by_id
    if may_be_known and (seen := get(run_id)) and seen.is_open:
        silence.heard = True
        seen.see(policy)
        return None
    parent, entry = get(parent_run_id), False
    if parent is None:
        silence.heard = entry = True
        parent = ambient.current()
        if parent is None:
            guard = None if policy else global_guard()
            policy = guard.policy if guard else policy
            return (None, policy, True) if policy else None
    # A graph's tool node hands its call to another thread. As its first, that is no batch.
    if parent.thread != get_ident() and not (proposed and parent.run is None):
        parent = parent_in_batch(parent)
    return parent, policy, entry


def put(run_id: object, frame: Frame) -> None:
    if isinstance(run_id, UUID):
        # A run's callback manager holds its id. Once that is collected, no event can come for the
        # run or name it as a parent, so the entry goes, and a frame left open is abandoned.
        _by_id[run_id.int] = frame, ref(run_id, partial(_forget, run_id.int))
        return
    for ended in [key for key, other in list(_spelt.items()) if not other.is_open]:
        _spelt.pop(ended, None)
    _spelt[run_id] = frame


def current() -> Frame | None:
    """The frame of the chain or tool whose body is running."""
    config = var_child_runnable_config.get()
    return get(getattr(config.get("callbacks"), "parent_run_id", None)) if config else None
