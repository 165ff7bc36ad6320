"""The span that the current code runs inside, whichever framework or scope opened it."""

from collections.abc import Callable
from contextvars import ContextVar

from agentguard.tracking.span import Span

scope: ContextVar[Span | None] = ContextVar("agentguard_scope", default=None)

locators: list[Callable[[], Span | None]] = [scope.get]
"""Each integration adds one that reads its framework's own context variable."""


def current() -> Span | None:
    """The innermost open span. A task that outlives its scope is no longer inside it."""
    innermost = None
    for locate in locators:
        span = locate()
        while span is not None and not span.is_open:
            span = span.parent
        if span is not None and (innermost is None or span.order > innermost.order):
            innermost = span
    return innermost
