"""Two sets of runs, side by side."""

from typing import Any

from agentguard.dashboard.rendering import Page
from agentguard.dashboard.selection import Selection
from agentguard.dashboard.sorting import Sort
from agentguard.dashboard.sources import Sources
from agentguard.runtime.errors import UserError
from agentguard.store.comparison import compare
from agentguard.views import comparison as view


def page(sources: Sources, selection: Selection) -> Page:
    before, after, where = selection.get("before"), selection.get("after"), selection.where
    sort = Sort.of(selection, "shift", [figure.field for figure in view.TOOL_FIGURES])
    values: dict[str, Any] = {"view": view, "sort": sort, "found": None, "problem": None}
    if before and after:
        try:
            values["found"] = compare(sources.store, before, after, where)
        except UserError as error:  # Shown below the form, which keeps what was typed.
            values["problem"] = str(error)
    return Page("compare.html", values)
