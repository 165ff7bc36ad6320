"""Lines of work: the steps that add up to `max_steps`.

A run's own count of steps follows its longest path through everything. A line leaves out what is
independent of it: the other invocations of a scope, and the sub-agents that have finished.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from agentguard.tracking.run import Path

T = TypeVar("T")


class Line(Path, eq=False):
    begun: int = -1
    """The `Span.order` of the invocation that it counts. One branch of a fan-out has none."""


class Progress(NamedTuple):
    """The steps that have finished at some point of a run."""

    in_run: int
    in_line: int


def holder_of_steps(nested: Sequence[tuple[object, T]]) -> tuple[T | None, bool]:
    """Until whose end a sub-agent's step counts as unfinished, and whether it is recursive.

    `nested` are the spans around the step, innermost first, each with its kind. In a recursion
    it is the outermost, or a tree whose leaves return would never be seen to grow.
    """
    holder, kinds = None, set()
    for kind, span in nested:
        if holder is None or kind in kinds:
            holder = span
        kinds.add(kind)
    return holder, len(kinds) < len(nested)
