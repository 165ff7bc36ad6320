"""`agentguard replay`."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from agentguard.cli.options import no_runs
from agentguard.cli.output import Column, json_option, print_json, print_table, say
from agentguard.engine.rules import LoopLimits
from agentguard.replay.files import read_runs
from agentguard.replay.report import HEADROOM, PERCENTILE, Report, Suggestion, replay, suggest
from agentguard.replay.stops import Limits, PastRun
from agentguard.replay.stored import output_rate, stored_runs
from agentguard.runtime.errors import UserError
from agentguard.settings import Settings, load
from agentguard.store.filters import ALL_RUNS, RunFilter, parse_labels
from agentguard.store.queries import Store
from agentguard.views import display

_LIMITS = {
    "max_repeats": "Identical calls in a row.",
    "max_cycles": "Laps of the same 2-20 turns.",
    "max_error_streak": "Turns in a row in which every call failed.",
    "max_no_progress": "Strikes for attempts that bring nothing new.",
    "max_polls": "Identical calls in a row whose results show progress.",
    "max_steps": "Steps in one line of work.",
    "max_cost": "Dollars in a run (stored runs only).",
    "max_seconds": "Wall time of a run (stored runs only).",
}
_OUTCOMES = {True: "successful", False: "failed", None: "unlabelled"}
_FEW_RUNS = 20


def _limit_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, text in reversed(_LIMITS.items()):
        click.option("--" + name.replace("_", "-"), metavar="N|none", help=text)(command)
    return command


@click.command("replay")
@click.argument("file", required=False, type=click.Path(path_type=Path))
@_limit_options
@click.option("--polls", multiple=True, metavar="TOOL", help="Treat this tool as polling.")
@click.option("--ignore", multiple=True, metavar="TOOL:ARG", help="Leave out this argument.")
@click.option("--land", is_flag=True, help="Refuse looping calls and land, as the middleware does.")
@click.option("--suggest", "suggesting", is_flag=True, help="Propose max_steps and max_cost.")
@click.option("--since", metavar="WHEN", help="Stored runs from this age (24h, 7d) or UTC date.")
@click.option("--until", metavar="WHEN", help="Likewise. A date includes that day.")
@click.option("--name", metavar="NAME", help="Stored runs with this name.")
@click.option("--label", multiple=True, metavar="KEY=VALUE", help="Stored runs with this label.")
@click.option("-n", "--limit", type=click.IntRange(min=0), default=20, help="Stops to list [20].")
@json_option
def command(file: Path | None, suggesting: bool, limit: int, as_json: bool, **given: Any) -> None:
    """Show what limits would have done to the stored runs, or to those in a JSON Lines FILE.

    A limit that is not given here has its current setting.
    """
    settings = load(**{name: given[name] for name in _LIMITS if given[name] is not None})
    loops = _with_tool_options(settings.loop_limits, given["polls"], given["ignore"])
    limits = Limits(loops, settings.max_steps, settings.max_cost, given["land"])
    selection = {name: given[name] for name in ("since", "until", "name")}
    where = RunFilter.of(labels=parse_labels(given["label"]), **selection)
    store = Store(settings.location)
    if file:
        _check_file_options(where, given)

    def runs() -> Iterator[PastRun]:
        if file:
            return read_runs(file, loops)
        return stored_runs(store, where, loops, settings.max_seconds)

    suggestion = None
    if suggesting and (suggestion := suggest(runs(), 0 if file else output_rate(store, where))):
        max_cost = suggestion.max_cost or limits.max_cost
        limits = limits._replace(max_steps=suggestion.max_steps, max_cost=max_cost)
    report = replay(runs(), limits)
    if suggesting and report.runs and not suggestion:
        raise UserError("No run succeeded, so there is nothing to base a suggestion on.")
    used = _limits_used(settings, limits, costed=not file)
    if as_json:
        print_json(_as_json(report, used, suggestion))
    elif not report.runs:
        say(f"{file} holds no runs." if file else no_runs(store))
    else:
        _print(report, used, limit)
        if suggestion:
            _print_suggestion(suggestion)


def _with_tool_options(loops: LoopLimits, polls: list[str], ignore: list[str]) -> LoopLimits:
    for tool in polls:
        loops = replace(loops, tools={**loops.tools, tool: replace(loops.rule(tool), polls=True)})
    for pair in ignore:
        tool, _, argument = pair.rpartition(":")
        if not tool or not argument:
            raise UserError(f"--ignore takes TOOL:ARG, such as search:request_id, not {pair!r}.")
        rule = replace(loops.rule(tool), ignore=(*loops.rule(tool).ignore, argument))
        loops = replace(loops, tools={**loops.tools, tool: rule})
    return loops


def _check_file_options(where: RunFilter, given: dict[str, Any]) -> None:
    if where != ALL_RUNS:
        raise UserError("--since, --until, --name and --label select stored runs, not a file's.")
    for name in "max_cost", "max_seconds":
        if (given[name] or "none").lower() != "none":
            raise UserError(f"A file has no costs or times, so {name} needs stored runs.")


def _limits_used(settings: Settings, limits: Limits, *, costed: bool) -> dict[str, object]:
    used = {name: getattr(settings, name) for name in _LIMITS}
    used |= {"max_steps": limits.max_steps, "max_cost": limits.max_cost}
    if limits.land:
        used["land"] = True
    if not costed:
        del used["max_cost"], used["max_seconds"]
    return used


def _as_json(report: Report, used: dict[str, object], suggestion: Suggestion | None) -> object:
    groups = {
        outcome: {
            **asdict(group),
            "share_stopped": group.share_stopped,
            "share_of_calls_saved": group.share_of_calls_saved,
        }
        for outcome, group in report.groups.items()
    }
    head = {"runs": report.runs, "limits": used, "suggestion": suggestion}
    return {**head, **groups, "stops": report.stops}


def _print(report: Report, used: dict[str, object], limit: int) -> None:
    spelt = ", ".join(f"{name}={str(value).lower()}" for name, value in used.items())
    say(f"Replayed {display.counted(report.runs, 'run')} with {spelt}.\n")
    if went_on := sum(group.went_on.runs for group in report.groups.values()):
        say(f"{display.counted(went_on, 'run')} would have had a call refused, and gone on.\n")
    if not report.stops:
        return say("No run would have been stopped.")
    costed = "max_cost" in used
    if limit:
        _print_stops(report, limit, costed)
    columns = [Column("Runs"), Column("Landed by" if "land" in used else "Stopped by")] + [
        Column(title, numeric=True)
        for title in ("Stopped", "Steps saved", "Tool calls saved", "Cost saved")
    ]
    rows = [
        [outcome, reason, f"{t.runs:,}", f"{t.steps:,}", f"{t.tool_calls:,}", display.cost(t.cost)]
        for outcome, group in report.groups.items()
        for reason, t in sorted(group.by_reason.items(), key=lambda item: -item[1].runs)
    ]
    _print_table(columns, rows, costed)
    return _print_totals(report, "Landed early" if "land" in used else "Lost")


def _print_table(columns: list[Column], rows: list[list[str]], costed: bool) -> None:
    """The last column is a cost, which runs from a file lack."""
    shown = slice(None if costed else -1)
    print_table(columns[shown], [row[shown] for row in rows])


def _print_stops(report: Report, limit: int, costed: bool) -> None:
    stops = sorted(report.stops, key=lambda stop: (not stop.success, -stop.steps_saved))[:limit]
    columns = [
        Column("Run"),
        Column("Outcome"),
        Column("After step", numeric=True),
        Column("Reason", wraps=False),
        Column("Why", optional=2),
        Column("Cost saved", numeric=True, optional=1),
    ]
    rows = [
        [
            stop.run,
            _OUTCOMES[stop.success],
            f"{stop.after_step} of {stop.after_step + stop.steps_saved}",
            stop.reason,
            stop.why,
            display.cost(stop.cost_saved),
        ]
        for stop in stops
    ]
    _print_table(columns, rows, costed)
    if hidden := len(report.stops) - len(stops):
        say(f"And {hidden:,} more: see --limit or --json.", "dim")
    say()


def _print_totals(report: Report, harm: str) -> None:
    good, bad = report.successful, report.failed
    say()
    if good.total.runs:
        lost = f"{good.stopped.runs:,} of {display.counted(good.total.runs, 'successful run')}"
        say(f"{harm}: {lost} ({good.share_stopped:.2%}).", "bold")
    if bad.total.runs:
        calls = f"{bad.calls_saved:,} of {display.counted(bad.total.tool_calls, 'tool call')}"
        calls += f" ({bad.share_of_calls_saved or 0:.1%})"
        cost = "" if bad.stopped.cost is None else f", {display.cost(bad.stopped.cost)}"
        steps = display.counted(bad.stopped.steps, "step")
        say(f"Saved in failed runs: {calls}, {steps}{cost}.", "bold")


def _print_suggestion(suggestion: Suggestion) -> None:
    basis = display.counted(suggestion.successful_runs, "successful run")
    say(f"\nSuggested for agentguard.toml, at {HEADROOM} times the P{PERCENTILE} of {basis}:\n")
    say(f"max_steps = {suggestion.max_steps}")
    if suggestion.max_cost is not None:
        say(f"max_cost = {suggestion.max_cost}  # with room for what a call reserves")
    if suggestion.successful_runs < _FEW_RUNS:
        say("\nThat is few runs: a healthy one may well need more.", "yellow")
