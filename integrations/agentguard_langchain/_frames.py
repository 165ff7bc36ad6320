"""LangChain's run ids, and the frames that they stand for."""

from functools import partial
from typing import Any
from uuid import UUID
from weakref import ref

from langchain_core.runnables.config import var_child_runnable_config

from agentguard.tracking.frames import Frame

# By the id's integer, since a UUID hashes and compares in Python.
_by_id: dict[object, tuple[Frame | None, object]] = {}
_UNKNOWN = None, None

# A caller may choose its own `run_id`, and may spell it as a string.
_spelt: dict[object, Frame] = {}


def get(run_id: Any) -> Frame | None:
    return _by_id.get(getattr(run_id, "int", run_id), _UNKNOWN)[0]


def put(run_id: object, frame: Frame) -> None:
    if isinstance(run_id, UUID):
        # A run's callback manager holds its id. Once that is collected, no event can come for the
        # run or name it as a parent, so the entry goes, and a frame left open is abandoned.
        _by_id[run_id.int] = frame, ref(run_id, partial(_by_id.pop, run_id.int))
        return
    for ended in [key for key, other in list(_spelt.items()) if not other.is_open]:
        _spelt.pop(ended, None)
        _by_id.pop(ended, None)
    _spelt[run_id], _by_id[run_id] = frame, (frame, None)


def current() -> Frame | None:
    """The frame of the chain or tool whose body is running."""
    config = var_child_runnable_config.get()
    return get(getattr(config.get("callbacks"), "parent_run_id", None)) if config else None
