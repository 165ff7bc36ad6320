"""The first page: spend, trips, budgets, and each tool's latency and cost."""

from agentguard.dashboard import budgets, charts
from agentguard.dashboard.rendering import Page
from agentguard.dashboard.selection import Selection
from agentguard.dashboard.sorting import Sort
from agentguard.dashboard.sources import Sources
from agentguard.store import stats
from agentguard.store.figures import TaskRow, ToolRow
from agentguard.views import columns

_TOOL_FIELDS = ("calls", "error_rate", "p95", "cost_per_call")
_SHOWN_TOOLS = 10
_SHOWN_TASKS = 5
_FEW_TASKS = 100  # Adding up fewer than this spares a pass over every run.


def page(sources: Sources, selection: Selection) -> Page:
    store, where = sources.store, selection.where
    tool_sort = Sort.of(selection, "cost", _TOOL_FIELDS, parameter="tools")
    task_sort = Sort.of(selection, "cost", columns.fields("task"), parameter="tasks")
    tasks = stats.tasks(store, where, limit=_FEW_TASKS if task_sort.is_by("cost") else None)
    periods = stats.spend(store, where)
    if not (tasks and periods):
        return Page("overview.html", {"totals": None, "stored": store.count()})
    tools = stats.tools(store, where, median=False)
    values = {
        "totals": _add_up(tasks) if len(tasks) < _FEW_TASKS else stats.totals(store, where),
        "spend": charts.spend(periods),
        "period": charts.period(periods[0].seconds),
        "trips": stats.trips(store, where),
        "tools": _with_the_worst(tool_sort.apply(tools)),
        "tool_count": len(tools),
        "tool_sort": tool_sort,
        "tasks": task_sort.apply(tasks)[:_SHOWN_TASKS],
        "task_sort": task_sort,
        "budgets": budgets.read(sources),
        "losses": store.losses(),
    }
    return Page("overview.html", values)


def _with_the_worst(tools: list[ToolRow]) -> list[ToolRow]:
    """The first rows and, wherever they rank, the slowest tool and the one that fails most."""
    worst = [
        max(tools, key=lambda tool: tool.p95 or 0, default=None),
        max(tools, key=lambda tool: tool.error_rate or 0, default=None),
    ]
    return tools[:_SHOWN_TOOLS] + [tool for tool in tools[_SHOWN_TOOLS:] if tool in worst]


def _add_up(tasks: list[TaskRow]) -> TaskRow:
    revenues = [task.revenue_nanos for task in tasks if task.revenue_nanos is not None]
    return TaskRow(
        name="all",
        runs=sum(task.runs for task in tasks),
        unfinished=sum(task.unfinished for task in tasks),
        unfinished_nanos=sum(task.unfinished_nanos for task in tasks),
        successes=sum(task.successes for task in tasks),
        errors=sum(task.errors for task in tasks),
        trips=sum(task.trips for task in tasks),
        revenue_nanos=sum(revenues) if revenues else None,
        nanos=sum(task.nanos for task in tasks),
        estimated=any(task.estimated for task in tasks),
        assumed=any(task.assumed for task in tasks),
    )
