"""Stop, pause, resume and fund runs: a page that asks first, then the deed, then the log."""

from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from agentguard.control import Controller
from agentguard.dashboard import budgets
from agentguard.dashboard.rendering import Page
from agentguard.dashboard.selection import BadQuery, Selection
from agentguard.dashboard.sorting import Sort
from agentguard.dashboard.sources import Sources
from agentguard.engine.money import parse_dollars
from agentguard.runtime.errors import UserError
from agentguard.settings import values
from agentguard.store.comparison import read_labels
from agentguard.store.controls import Control, Target
from agentguard.store.filters import RunFilter
from agentguard.views import display, wording

_PAGE_ROWS = 50
_MOST_ENTRIES = 10_000


class Lapsed(UserError):
    """The pause or amount is no longer in force."""


class Proposal(NamedTuple):
    """A control that an address asks for. Reading one changes nothing."""

    question: str
    effect: str
    button: str
    back: str
    """The page that shows the result."""
    carry_out: Callable[[Controller], object]


class Entry(NamedTuple):
    control: Control
    what: str


def page(sources: Sources, selection: Selection) -> Page:
    controller, words = sources.controller, ("control.who", "what")
    sort = Sort.of(selection, "control.at", (), words)
    force_sort = Sort.of(selection, "control.at", (), words, parameter="in_force")
    log = _entries(controller.log(_MOST_ENTRIES))
    pager = selection.pager(len(log), _PAGE_ROWS)
    shown = {
        "in_force": force_sort.apply(_entries(controller.in_force())),
        "force_sort": force_sort,
        "log": sort.apply(log)[pager.start : pager.stop],
        "cut": len(log) == _MOST_ENTRIES,
        "sort": sort,
        "pager": pager,
    }
    return Page("controls.html", shown)


def confirmation(sources: Sources, selection: Selection, action: str) -> Page:
    if action == "set" and not selection.get("amount"):
        return Page("amount.html", {"target": _budget(selection), "problem": None})
    try:
        proposal = propose(sources, selection, action)
    except BadQuery as error:
        if action != "set":
            raise
        return Page("amount.html", {"target": _budget(selection), "problem": str(error)}, 400)
    return Page("confirm.html", {"proposal": proposal, "problem": None})


def propose(sources: Sources, selection: Selection, action: str) -> Proposal:
    if action not in _PROPOSERS:
        raise BadQuery(f"A control is one of {', '.join(_PROPOSERS)}, not {action!r}.")
    return _PROPOSERS[action](sources, selection)


def _stop(sources: Sources, selection: Selection) -> Proposal:
    reference = selection.get("run")
    run = sources.store.run(reference)
    if run.id != reference:  # `last` could name another run by the time that it is confirmed.
        raise BadQuery("Give the whole id of the run to stop.")
    return Proposal(
        f"Stop {run.name}?",
        f"Run {run.id} has cost {display.cost(run.cost, run)} in "
        f"{display.counted(run.steps, 'step')}. Its next call is refused, and it cannot go on.",
        "Stop the run",
        "/live",
        lambda controller: controller.stop(run.id),
    )


def _pause(sources: Sources, selection: Selection) -> Proposal:
    labels, service = _labels(selection.get("with")), selection.get("of") or None
    length = selection.get("for") or None
    try:
        lasts = f"for {display.duration(values.seconds(length))}" if length else "until you resume"
    except ValueError as error:
        raise BadQuery(f"The length of a pause: {error}.") from None
    live = len(sources.controller.top(RunFilter.of(labels=labels, service=service)))
    everything = not (labels or service)
    return Proposal(
        f"Pause {Target(service=service, labels=labels)}?",
        f"This stops {display.counted(live, 'live run')}, and refuses new ones {lasts}.",
        "Pause",
        "/controls",
        lambda controller: controller.pause(labels, service, all=everything, duration=length),
    )


def _set(sources: Sources, selection: Selection) -> Proposal:
    target, amount = _budget(selection), _dollars(selection.get("amount"))
    rows = [each.row for each in budgets.read(sources).standings if each.row.name == target.budget]
    own = [row for row in rows if row.whose == display.labels(target.labels)]
    effect = "It beats the amount in code, until you unset it."
    if own:
        spent, now = display.cost(own[0].spent), display.cost(own[0].amount)
        effect = f"It is {now} now, of which {spent} is spent. {effect}"
    elif rows and not target.labels:
        effect = f"This is for every {rows[0].by} that has no amount of its own. {effect}"
    return Proposal(
        f"Set {target} to {display.cost(amount)}?",
        effect,
        "Set the amount",
        "/budgets",
        lambda controller: controller.set_budget(str(target.budget), amount, target.labels),
    )


def _resume(sources: Sources, selection: Selection) -> Proposal:
    pause = _in_force(sources, selection, "pause")
    return Proposal(
        f"Resume {pause.target}?",
        "New runs start again, unless another pause covers them. Those that it stopped stay so.",
        "Resume",
        "/controls",
        lambda controller: controller.lift(pause),
    )


def _unset(sources: Sources, selection: Selection) -> Proposal:
    amount = _in_force(sources, selection, "set")
    return Proposal(
        f"Unset {amount.target}?",
        f"The amount of {display.cost(amount.amount)} that {amount.who} set no longer applies.",
        "Unset",
        "/controls",
        lambda controller: controller.lift(amount),
    )


_PROPOSERS = {"stop": _stop, "pause": _pause, "resume": _resume, "set": _set, "unset": _unset}


def _in_force(sources: Sources, selection: Selection, action: str) -> Control:
    for control in sources.controller.in_force():
        if (control.action, control.target.identity) == (action, selection.get("target")):
            return control
    raise Lapsed("It has run out, or somebody else has lifted it. The log says which.")


def _entries(controls: list[Control]) -> list[Entry]:
    return [Entry(control, wording.control(control)) for control in controls]


def _budget(selection: Selection) -> Target:
    if not (name := selection.get("budget")):
        raise BadQuery("Choose a budget on the Budgets page.")
    by, label = selection.get("by"), selection.get("value")
    return Target(budget=name, labels={by: label} if by and label else {})


def _labels(text: str) -> dict[str, str]:
    try:
        return read_labels(text) if text else {}
    except UserError as error:
        raise BadQuery(str(error)) from None


def _dollars(text: str) -> Decimal:
    try:
        return parse_dollars(text)
    except ValueError as error:
        raise BadQuery(f"amount: {error}.") from None
