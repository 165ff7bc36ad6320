"""The first page: spend, trips, budgets, and each tool's latency and cost."""

from agentguard.dashboard import charts
from agentguard.dashboard.rendering import Page
from agentguard.dashboard.selection import Selection
from agentguard.dashboard.sources import Sources
from agentguard.store import stats
from agentguard.store.figures import TaskRow

_SHOWN_TASKS = 5
_FEW_TASKS = 100  # Adding up fewer than this spares a pass over every run.


def page(sources: Sources, selection: Selection) -> Page:
    store, where = sources.store, selection.where()
    tasks = stats.tasks(store, where, limit=_FEW_TASKS)
    periods = stats.spend(store, where)
    if not (tasks and periods):
        return Page("overview.html", {"totals": None, "stored": store.count()})
    values = {
        "totals": _add_up(tasks) if len(tasks) < _FEW_TASKS else stats.totals(store, where),
        "spend": charts.spend(periods),
        "period": charts.period(periods[0].seconds),
        "trips": stats.trips(store, where),
        "tools": stats.tools(store, where),
        "tasks": tasks[:_SHOWN_TASKS],
        "budgets": sources.budgets(),
        "losses": store.losses(),
    }
    return Page("overview.html", values)


def _add_up(tasks: list[TaskRow]) -> TaskRow:
    revenues = [task.revenue_nanos for task in tasks if task.revenue_nanos is not None]
    return TaskRow(
        name="all",
        runs=sum(task.runs for task in tasks),
        successes=sum(task.successes for task in tasks),
        errors=sum(task.errors for task in tasks),
        trips=sum(task.trips for task in tasks),
        revenue_nanos=sum(revenues) if revenues else None,
        nanos=sum(task.nanos for task in tasks),
        estimated=any(task.estimated for task in tasks),
        assumed=any(task.assumed for task in tasks),
    )
