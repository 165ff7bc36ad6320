"""A comparison in words, the same in every reader."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from agentguard.store.comparison import Comparison, Difference, Side
from agentguard.views import display
from agentguard.views.columns import Figure

SHOWN_TOOLS = 10
NOISE_NOTE = "Within the noise: at 95% confidence, chance could explain it. More runs would tell."

Verdict = Literal["better", "worse", "within the noise", "no change", ""]


class Line(NamedTuple):
    name: str
    before: str
    after: str
    change: str
    verdict: Verdict


def title(side: Side) -> str:
    return display.labels(side.labels)


def lines(found: Comparison) -> list[Line]:
    sides = found.before, found.after

    def money(name: str, each: Difference) -> Line:
        old, new = map(display.cost, (each.before, each.after), sides)
        return Line(name, old, new, _relative(each), _verdict(each))

    def plain(name: str, each: Difference, show: Callable[[Any], str]) -> Line:
        return Line(name, show(each.before), show(each.after), _relative(each), _verdict(each))

    def rate(name: str, each: Difference, *, wanted: bool = False) -> Line:
        old, new = map(display.percent, (each.before, each.after))
        points = f"{100 * (each.after - each.before):+.1f} points"
        return Line(name, old, new, points, _verdict(each, wanted=wanted))

    return [
        Line("Runs", f"{found.before.runs:,}", f"{found.after.runs:,}", "", ""),
        rate("Success rate", found.success_rate, wanted=True),
        money("Cost per run", found.cost_per_run),
        money("Cost per success", found.cost_per_success),
        plain("Steps per run", found.steps, "{:,.1f}".format),
        plain("P95 latency", found.p95, display.duration),
        rate("Trips", found.trip_rate),
    ]


def notes(found: Comparison) -> list[str]:
    sides = found.before, found.after
    left_out = [
        f"{title(side)} leaves out {display.counted(side.unfinished, 'unfinished run')}."
        for side in sides
        if side.unfinished
    ]
    noisy = any(line.verdict == "within the noise" for line in lines(found))
    return [*[NOISE_NOTE] * noisy, *left_out, *display.legend(sides)]


def _both(each: Difference, show: Callable[[Any], str]) -> str:
    return f"{show(each.before)} → {show(each.after)}"


def _signed(each: Difference) -> str:
    return f"{'+' * (each.after > each.before)}{display.cost(each.after - each.before)}"


TOOL_FIGURES = [
    Figure(
        "Calls per run",
        1,
        lambda tool: _both(tool.calls_per_run, "{:,.2f}".format),
        "calls_per_run.after",
    ),
    Figure("P95", 2, lambda tool: _both(tool.p95, display.duration), "p95.after"),
    Figure(
        "Cost per run", 3, lambda tool: _both(tool.cost_per_run, display.cost), "cost_per_run.after"
    ),
    Figure("Change", 0, lambda tool: _signed(tool.cost_per_run), "shift"),
]


def _relative(each: Difference) -> str:
    return display.NOTHING if each.change is None else f"{each.change:+,.1%}"


def _verdict(each: Difference, *, wanted: bool = False) -> Verdict:
    """`wanted` says that more is better."""
    if each.before is None or each.after is None:
        return ""
    if each.before == each.after:
        return "no change"
    if each.within_noise:
        return "within the noise"
    return "better" if (each.after > each.before) == wanted else "worse"
