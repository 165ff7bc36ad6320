"""LangChain's run ids, and the frames that they stand for."""

from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.runnables.config import var_child_runnable_config

from agentguard.tracking.frames import Frame

# A run's callback manager holds its id. Once that is collected, no event can come for the run or
# name it as a parent, so the entry goes, and a frame that was left open ends as abandoned.
_by_id: WeakKeyDictionary[UUID, Frame] = WeakKeyDictionary()
# A caller may choose its own `run_id`, and may spell it as a string.
_by_text: dict[object, Frame] = {}


def get(run_id: object) -> Frame | None:
    return _by_id.get(run_id) if isinstance(run_id, UUID) else _by_text.get(run_id)


def put(run_id: object, frame: Frame) -> None:
    if isinstance(run_id, UUID):
        _by_id[run_id] = frame
    else:
        for ended in [key for key, other in list(_by_text.items()) if not other.is_open]:
            _by_text.pop(ended, None)
        _by_text[run_id] = frame


def current() -> Frame | None:
    """The frame of the chain or tool whose body is running."""
    config = var_child_runnable_config.get()
    return get(getattr(config.get("callbacks"), "parent_run_id", None)) if config else None
