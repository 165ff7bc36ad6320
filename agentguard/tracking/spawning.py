"""Sub-agents inside each other, and the steps that they have taken without finishing."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    from agentguard.tracking.agents import AgentHistory, Proposal

T = TypeVar("T")

_SEARCHED_CALLS = 400  # Calls that are never answered pile up.


def holder_of_steps(nested: Sequence[tuple[object, T]]) -> tuple[T | None, bool]:
    """Until whose end a sub-agent's step counts as unfinished, and whether it is recursive.

    `nested` are the calls around the step, innermost first, each with its kind. In a recursion
    it is the outermost, or a tree whose leaves return would never be seen to grow.
    """
    holder, kinds = None, set()
    for kind, call in nested:
        if holder is None or kind in kinds:
            holder = call
        kinds.add(kind)
    return holder, len(kinds) < len(nested)


class Lineage(NamedTuple):
    """The calls around a sub-agent, where no span shows them, as in a loop on a provider's SDK."""

    root: "AgentHistory"
    """The agent that made the outermost."""
    tools: frozenset[str]
    is_recursive: bool

    def count_step(self) -> int:
        """Returns the step's `Cue.spawned`."""
        self.root.spawned_steps += 1
        return self.root.spawned_steps if self.is_recursive else 0


def lineage_of(task: str, open_calls: dict[str, list["Proposal"]]) -> Lineage | None:
    """That of a new conversation, if one of these calls gave it its `task`.

    A tree is worked through depth first or breadth first, so the call is near one end of them.
    """
    calls = open_calls.values()
    ends = chain(islice(reversed(calls), _SEARCHED_CALLS), islice(calls, _SEARCHED_CALLS))
    for call in chain.from_iterable(ends):
        if not (call.attempts or call.answered) and _spells_out(call.call.args, task):
            root, tools, is_recursive = call.history.lineage or (call.history, frozenset(), False)
            return Lineage(root, tools | {call.tool}, is_recursive or call.tool in tools)
    return None


def _spells_out(args: object, task: str) -> bool:
    """An argument must make up most of the task. A word or a label could be in it by chance."""
    for value in args.values() if isinstance(args, dict) else ():
        if isinstance(value, str) and 2 * len(value) > len(task) and value in task:
            return True
    return False
