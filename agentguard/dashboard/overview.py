"""The first page: spend, trips, budgets, and each tool's latency and cost."""

from agentguard.dashboard import charts
from agentguard.dashboard.rendering import Page
from agentguard.dashboard.selection import Selection
from agentguard.dashboard.sources import Sources
from agentguard.store import stats

_TASKS = 5


def page(sources: Sources, selection: Selection) -> Page:
    store, where = sources.store, selection.where()
    totals = stats.totals(store, where)
    periods = stats.spend(store, where)
    if not (totals.runs and periods):
        return Page("overview.html", {"totals": None, "stored": store.count()})
    values = {
        "totals": totals,
        "spend": charts.spend(periods),
        "period": charts.period(periods[0].seconds),
        "trips": stats.trips(store, where),
        "tools": stats.tools(store, where),
        "tasks": stats.tasks(store, where, limit=_TASKS),
        "budgets": sources.budgets(),
        "losses": store.losses(),
    }
    return Page("overview.html", values)
