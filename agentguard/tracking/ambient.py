"""The frame that the current code runs inside, whichever framework or scope opened it."""

from collections.abc import Callable
from contextvars import ContextVar

from agentguard.tracking.span import Frame

scope: ContextVar[Frame | None] = ContextVar("agentguard_scope", default=None)

locators: list[Callable[[], Frame | None]] = [scope.get]
"""Each integration adds one that reads its framework's own context variable."""


def current() -> Frame | None:
    """The innermost open frame. A task that outlives its scope is no longer inside it."""
    innermost = None
    for locate in locators:
        frame = locate()
        while frame is not None and not frame.is_open:
            frame = frame.parent
        if frame is not None and (innermost is None or frame.order > innermost.order):
            innermost = frame
    return innermost
