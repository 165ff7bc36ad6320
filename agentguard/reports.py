"""Stored runs and their statistics, for Python and for the CLI."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

from agentguard.engine.money import Dollars
from agentguard.payloads import retention
from agentguard.runtime.errors import UserError
from agentguard.settings import load
from agentguard.store import comparison
from agentguard.store import stats as sums
from agentguard.store.comparison import Comparison, Labels
from agentguard.store.filters import RunFilter, When, one_of
from agentguard.store.queries import Store
from agentguard.store.recorder import flush_recorder
from agentguard.store.rows import Exported, RunRow, Trace

if TYPE_CHECKING:
    from pandas import DataFrame

GROUPINGS = (*sums.GROUPINGS, "task")

_FLUSH_SECONDS = 5.0

Home = str | PathLike[str] | None
Row = TypeVar("Row", bound=Exported)


class Filters(TypedDict, total=False):
    since: When | None
    until: When | None
    outcome: str | None
    reason: str | None
    name: str | None
    service: str | None
    host: str | None
    labels: Mapping[str, object] | None
    min_cost: Dollars | None
    max_cost: Dollars | None


class Rows(list[Row]):
    """A list of frozen rows, which a notebook shows as a table."""

    def __init__(self, rows: Iterable[Row], grouping: str = "run", key: str | None = None) -> None:
        super().__init__(rows)
        self._grouping, self._key = grouping, key

    def _repr_html_(self) -> str:
        from agentguard.views.notebook.rows import rows_html

        return rows_html(self, self._grouping, self._key)

    def to_dataframe(self) -> "DataFrame":
        """Dollars become floats. It needs pandas."""
        from agentguard.views.notebook.rows import row_frame

        return row_frame(self, self._grouping)


def stats(by: str = "tool", *, home: Home = None, **filters: Unpack[Filters]) -> Rows[Any]:
    """Calls, errors, latency percentiles, tokens and cost, of the runs that `filters` select.

    `by` is `tool`, `model`, `agent`, `span`, `day`, `label` or `label:KEY`. With `task`, or
    `task:KEY` for the values of a label, the rows have cost per success, revenue and margin.
    """
    return grouped(_store(home), by, RunFilter.of(**filters))


def runs(
    *,
    limit: int | None = 100,
    offset: int = 0,
    order: str = "newest",
    home: Home = None,
    **filters: Unpack[Filters],
) -> Rows[RunRow]:
    """A page of stored runs. `order` is one of the choices of `agentguard runs --sort`."""
    return Rows(_store(home).runs(RunFilter.of(**filters), limit=limit, offset=offset, order=order))


def compare(
    before: Labels, after: Labels, *, home: Home = None, **filters: Unpack[Filters]
) -> Comparison:
    """Compare the finished runs of two sets of labels, each `"version=1.4"` or a mapping."""
    return comparison.compare(_store(home), before, after, RunFilter.of(**filters))


def trace(run_id: str = "last", *, home: Home = None) -> Trace:
    """A stored run with its spans, by its id or a unique prefix."""
    return _store(home).trace(run_id)


def parse_grouping(by: str) -> tuple[str, str | None]:
    """Read `tool` or `label:customer`."""
    grouping, _, key = by.partition(":")
    try:
        grouping = one_of("by", grouping, GROUPINGS)
    except UserError as error:
        raise UserError(f"{error} For the values of one label, use label:KEY.") from None
    return grouping, key.strip() or None


def grouped(
    store: Store, by: str, where: RunFilter, limit: int | None = None, choose: sums.Choice = list
) -> Rows[Any]:
    grouping, key = parse_grouping(by)
    if grouping == "task":
        return Rows(sums.tasks(store, where, key=key, limit=limit, choose=choose), grouping, key)
    rows = sums.statistics(store, grouping, where, key=key, limit=limit, choose=choose)
    return Rows(rows, grouping, key)


def _store(home: Home) -> Store:
    """A `home` that is given is read, whatever shared store the settings name."""
    location = load().location if home is None else load(home=home).home
    retention.enforce(location)
    flush_recorder(location, _FLUSH_SECONDS)  # So that a run which has just ended here counts.
    return Store(location)
