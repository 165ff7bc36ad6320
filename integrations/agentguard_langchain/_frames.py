"""LangChain's run ids, and the frames that they stand for."""

from uuid import UUID
from weakref import ref

from langchain_core.runnables.config import var_child_runnable_config

from agentguard.tracking.frames import Frame


class _Entry(ref[UUID]):
    """A run's callback manager holds its id. Once that is collected, no event can come for the
    run or name it as a parent, so the entry goes, and a frame that was left open is abandoned."""

    __slots__ = ("frame", "key")
    frame: Frame
    key: int


_by_id: dict[int, _Entry] = {}  # By the id's integer: a UUID hashes and compares in Python.
# A caller may choose its own `run_id`, and may spell it as a string.
_by_text: dict[object, Frame] = {}


def _forget(entry: _Entry, entries: dict[int, _Entry] = _by_id) -> None:
    if entries.get(entry.key) is entry:
        del entries[entry.key]


def get(run_id: object) -> Frame | None:
    if not isinstance(run_id, UUID):
        return _by_text.get(run_id)
    entry = _by_id.get(run_id.int)
    return None if entry is None else entry.frame


def put(run_id: object, frame: Frame) -> None:
    if isinstance(run_id, UUID):
        entry = _Entry(run_id, _forget)
        entry.key, entry.frame = run_id.int, frame
        _by_id[entry.key] = entry
    else:
        for ended in [key for key, other in list(_by_text.items()) if not other.is_open]:
            _by_text.pop(ended, None)
        _by_text[run_id] = frame


def current() -> Frame | None:
    """The frame of the chain or tool whose body is running."""
    config = var_child_runnable_config.get()
    return get(getattr(config.get("callbacks"), "parent_run_id", None)) if config else None
