"""Where each budget stands, with those who are being turned away first."""

from dataclasses import dataclass, field

from agentguard.dashboard.rendering import Page
from agentguard.dashboard.selection import BadQuery, Selection
from agentguard.dashboard.sorting import Sort
from agentguard.dashboard.sources import Sources
from agentguard.runtime.errors import UserError
from agentguard.views.balances import BalanceRow

_PAGE_ROWS = 50
_WORDS = ("row.name", "row.whose")
_NUMBERS = ("row.spent", "row.amount", "row.left", "row.reopens")


@dataclass(frozen=True, slots=True)
class Standing:
    row: BalanceRow

    @property
    def state(self) -> str:
        """Empty while calls go through."""
        if self.row.refused:
            return "refused"
        return "exhausted" if self.row.spent >= self.row.amount else ""

    @property
    def urgency(self) -> tuple[bool, float]:
        row = self.row
        return bool(self.state), float((row.spent + row.reserved) / row.amount if row.amount else 1)


@dataclass(frozen=True, slots=True)
class Budgets:
    standings: list[Standing] = field(default_factory=list)
    problem: str | None = None

    @property
    def blocked(self) -> list[Standing]:
        return [each for each in self.standings if each.state]


def read(sources: Sources) -> Budgets:
    """A ledger that cannot be read does not hide the rest of a page."""
    try:
        rows = sources.ledger.rows(sources.ledger.balances())
    except UserError as error:
        return Budgets(problem=str(error))
    rows.sort(key=lambda row: (row.name, row.whose))
    return Budgets(sorted(map(Standing, rows), key=lambda each: each.urgency, reverse=True))


def page(sources: Sources, selection: Selection) -> Page:
    if (show := selection.get("show", "all")) not in ("all", "blocked"):
        raise BadQuery(f"show must be all or blocked, not {show!r}.")
    sort, budgets = Sort.of(selection, "urgency", _NUMBERS, _WORDS), read(sources)
    shown = budgets.blocked if show == "blocked" else budgets.standings
    for key, value in selection.where.labels.items():
        forms = sources.store.forms(value)
        shown = [each for each in shown if each.row.by != key or each.row.label in forms]
    pager = selection.pager(len(shown), _PAGE_ROWS)
    rows = sort.apply(shown)[pager.start : pager.stop]
    values = {"budgets": budgets, "rows": rows, "show": show, "sort": sort, "pager": pager}
    return Page("budgets.html", values)
