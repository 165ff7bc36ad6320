"""The pages that are one table: runs and statistics."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from agentguard.dashboard.rendering import Page
from agentguard.dashboard.selection import BadQuery, Selection
from agentguard.dashboard.sorting import Sort
from agentguard.dashboard.sources import Sources
from agentguard.reports import GROUPINGS, grouped, parse_grouping
from agentguard.runtime.errors import UserError
from agentguard.store.queries import ORDERS, RunNotFound
from agentguard.views import columns

_PAGE_ROWS = 50
_MOST_ROWS = 200
_MOST_KEYS = 20
_SHORTEST_ID = 8


def runs(sources: Sources, selection: Selection) -> Page:
    store = sources.store
    values: dict[str, Any] = {"orders": ORDERS}
    try:
        where = selection.where
        rising = [name for name, order in ORDERS.items() if not order.descending]
        sort = Sort.of(selection, "newest", ORDERS, rising)
        # Later pages list the runs that the first one knew of, so that new ones do not shift them.
        asof = selection.number("asof", time.time_ns())
        if selection.get("asof"):
            where = replace(where, until_ns=min(where.until_ns, asof))
        selection.number("page", 1)
    except UserError as error:  # Shown above the form, which keeps what was typed.
        return Page("runs.html", values | {"problem": str(error)}, 400)
    pager = selection.pager(store.count(where), _PAGE_ROWS)
    rows = store.runs(
        where, limit=pager.size, offset=pager.start, order=sort.field, reverse=sort.reverse
    )
    if where.name and not rows:  # An alert or a log line gives a run's id.
        with suppress(RunNotFound):
            rows = [store.run(where.name)] if len(where.name) >= _SHORTEST_ID else []
    stored = pager.total or store.count()
    values |= {"problem": None, "runs": rows, "pager": pager, "asof": asof, "stored": stored}
    return Page("runs.html", values | {"sort": sort})


def statistics(sources: Sources, selection: Selection) -> Page:
    store, by = sources.store, selection.get("by", "tool")
    try:
        grouping, key = parse_grouping(by)
    except UserError as error:
        raise BadQuery(str(error)) from None
    if key and grouping not in ("label", "task"):
        raise BadQuery(f"A label's key does not go with statistics by {grouping}.")
    keys = store.label_keys()[:_MOST_KEYS] if grouping in ("label", "task") else []
    if grouping == "label" and keys and not key:
        key = keys[0]
    where = selection.where
    # The store can cut the rows short only in their usual order: the costliest, or the latest days.
    usual, words = ("name", ()) if grouping == "day" else ("cost", ("name",))
    sort = Sort.of(selection, usual, columns.fields(grouping), words)
    limit = _MOST_ROWS + 1 if sort.is_by(usual) else None
    rows = grouped(
        store, f"{grouping}:{key or ''}", where, limit, partial(sort.apply, most=_MOST_ROWS + 1)
    )
    costs = [figure.field for figure in columns.TOOL_COSTS]
    values = {
        "groupings": GROUPINGS,
        "grouping": grouping,
        "key": key,
        "keys": keys,
        "rows": sort.apply(rows)[:_MOST_ROWS],
        "sort": sort,
        "cost_sort": Sort.of(selection, "cost", costs, parameter="costs"),
        "cut": len(rows) > _MOST_ROWS,
        "selected": bool(rows or store.count(where)),
        "stored": 1 if rows else store.count(),
    }
    return Page("stats.html", values)
