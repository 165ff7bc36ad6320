"""The runs that are going on now, the fastest spender first."""

from decimal import Decimal

from agentguard.dashboard.rendering import Page
from agentguard.dashboard.selection import Selection
from agentguard.dashboard.sorting import Sort
from agentguard.dashboard.sources import Sources
from agentguard.store.live import live_runs

_PAGE_ROWS = 50
_WORDS = ("run.name", "run.service", "run.host", "tool")
_NUMBERS = ("seconds", "run.steps", "run.cost")


def page(sources: Sources, selection: Selection) -> Page:
    sort = Sort.of(selection, "dollars_a_minute", _NUMBERS, _WORDS)
    runs, controller = live_runs(sources.store, selection.where), sources.controller
    pager = selection.pager(len(runs), _PAGE_ROWS)
    values = {
        "rows": sort.apply(runs)[pager.start : pager.stop],
        "rate": sum((each.dollars_a_minute for each in runs), Decimal()),
        "cost": sum((each.run.cost for each in runs), Decimal()),
        "pauses": controller.in_force("pause"),
        "stopping": {each.target.run for each in controller.in_force("stop")},
        "sort": sort,
        "pager": pager,
    }
    return Page("live.html", values)
