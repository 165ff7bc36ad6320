"""Lines of work: the steps that add up to `max_steps`.

A run's own count of steps follows its longest path through everything. A line leaves out what is
independent of it: the other invocations of a scope, and the sub-agents that have finished.
"""

from typing import NamedTuple

from agentguard.tracking.run import Path


class Line(Path, eq=False):
    begun: int = -1
    """The `Span.order` of the invocation that it counts. One branch of a fan-out has none."""


class Progress(NamedTuple):
    """The steps that have finished at some point of a run."""

    in_run: int
    in_line: int
