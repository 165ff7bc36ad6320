"""`agentguard show`."""

from collections.abc import Mapping

import click
from msgspec.structs import asdict
from rich.text import Text

from agentguard.cli.options import demo_option, open_runs
from agentguard.cli.output import (
    Cell,
    Column,
    console,
    json_option,
    print_json,
    print_table,
    safe,
    say,
    say_indented,
    styled,
)
from agentguard.cli.runs import OUTCOME_STYLES, outcome
from agentguard.db.location import Location
from agentguard.db.protocol import ERRORS
from agentguard.engine.messages import Message, PromptChange
from agentguard.engine.money import to_dollars
from agentguard.payloads.texts import Texts
from agentguard.payloads.transcript import RunText
from agentguard.store.rows import Branch, RunRow, Trace
from agentguard.views import display, wording
from agentguard.views.projection import project

_COLUMNS = (
    Column("#", numeric=True),
    Column("Span"),
    Column("Outcome", optional=1),
    Column("Step", numeric=True, optional=3),
    Column("Tokens in", numeric=True, optional=2),
    Column("Out", numeric=True, optional=2),
    Column("Cost", numeric=True),
    Column("Time", numeric=True),
)
_FIRST_SPANS, _LAST_SPANS = 100, 300
_DEEPEST_INDENT = 10
_PREVIEW_CHARS = 400
_PREVIEW_LINES = 6
_LOOP_MARK = "> "


@click.command("show")
@click.argument("run", default="last")
@click.option("--span", "span_id", type=int, help="Show all of one span's text, and no other's.")
@click.option("--full", is_flag=True, help="Do not shorten long text, or a tree of over 400 spans.")
@click.option("--no-text", is_flag=True, help="Show metadata only.")
@demo_option
@json_option
def command(
    run: str, span_id: int | None, full: bool, no_text: bool, demo: bool, as_json: bool
) -> None:
    """Show a run's call tree, costs and scrubbed text.

    RUN is an id, the start of one, or `last`, which is the default.
    """
    store = open_runs(demo, as_json)
    trace = store.trace(run)
    tree = [branch for branch in trace.tree() if span_id in (None, branch.span.id)]
    if span_id is not None and not tree:
        raise click.ClickException(f"Run {trace.run.id} has no span {span_id}.")
    text = None if no_text else _read_text(store.location, trace.run.id)
    if as_json:
        spans = [_as_json(branch, text) for branch in tree]
        notice = text and text.notice
        return print_json(
            trace.run.to_dict()
            | {"projection": project(trace), "text_notice": notice, "spans": spans}
        )
    print_run(trace, tree, full=full)
    if text:
        _print_text(tree, text, full=full or span_id is not None, whole_prompt=span_id is not None)
    return None


def print_run(trace: Trace, tree: list[Branch], *, full: bool = False) -> None:
    """Print the summary and the call tree. Unless `full`, a long `tree` loses its middle."""
    _print_summary(trace.run)
    if projection := project(trace):
        say(display.projected(projection))
    left_out = 0 if full else max(0, len(tree) - _FIRST_SPANS - _LAST_SPANS)
    del tree[_FIRST_SPANS : _FIRST_SPANS + left_out]
    _print_tree(tree, left_out)
    for line in display.legend([trace.run, *tree]):
        say(line, "dim")


def _read_text(location: Location, run_id: str) -> RunText | None:
    try:
        return Texts(location).read(run_id)
    except ERRORS as error:  # The metadata is in another file, and still worth showing.
        say(f"The text cannot be read: {error}", "yellow", stderr=True)
        return None


def _print_summary(run: RunRow) -> None:
    say(Text("  ").join([styled(run.id, "bold"), styled(run.name, "bold"), outcome(run)]))
    facts = [
        f"{display.moment(run.started_at)} UTC",
        *([display.duration(run.latency)] if run.latency is not None else []),
        display.counted(run.steps, "step"),
        f"{run.input_tokens:,} tokens in, {run.output_tokens:,} out",
        display.cost(run.cost, run),
    ]
    if run.revenue is not None:
        facts += [f"revenue {display.cost(run.revenue)}{'' if run.succeeded else ' (not earned)'}"]
    say(" | ".join(facts))
    if run.host:
        say(styled(f"{run.service} on {run.host}" if run.service else f"On {run.host}", "dim"))
    if run.labels:
        say(styled(display.labels(run.labels)))
    if run.error_type:
        say(styled(f"It raised {run.error_type}.", "red"))
    if run.outcome == "abandoned" and run.ended_ns is None:
        say("Its process stopped before the run had ended.", "yellow")
    if run.trip:
        say()
        say(styled(run.trip.message, "red" if run.trip.enforced else "yellow"))


def _print_tree(tree: list[Branch], left_out: int) -> None:
    rows = [_row(branch) for branch in tree]
    if left_out:
        gap = styled(f"... {left_out:,} more (--full shows them)", "dim")
        rows.insert(_FIRST_SPANS, ["", gap, *[""] * (len(_COLUMNS) - 2)])
    if rows:
        say()
        print_table(_COLUMNS, rows)
    if any(branch.looped for branch in tree):
        say(f"{_LOOP_MARK}one of the calls that tripped the run.", "dim")


def _title(branch: Branch, indent: int = 0) -> Text:
    span = branch.span
    title = Text("  " * min(indent, _DEEPEST_INDENT))
    title.append(_LOOP_MARK * branch.looped, "bold red")
    title.append(f"{span.kind} ", "dim")
    return title.append(safe(span.name), "red" if branch.looped else "")


def _row(branch: Branch) -> list[Cell]:
    span = branch.span
    title = _title(branch, branch.depth)
    if span.proposed:
        title.append(
            safe(f" -> {wording.proposals(span.proposed)}"), "red" if branch.looped else "dim"
        )
    return [
        span.id,
        title,
        styled(wording.span_outcome(span), OUTCOME_STYLES.get(span.outcome, "")),
        span.step or "",
        *wording.metered(branch),
        display.duration(span.latency),
    ]


def _print_text(tree: list[Branch], text: RunText, *, full: bool, whole_prompt: bool) -> None:
    out, shortened = console(), False
    seen: set[str] = set()
    for branch in tree:
        passages = list(wording.passages(branch.span, text, whole_prompt, seen))
        if passages:
            out.print(Text.assemble("\n", (f"#{branch.span.id} ", "bold"), _title(branch)))
        for speaker, words in passages:
            shown = words if full else _preview(words)
            line = Text.assemble((f"{safe(speaker)}: ", "cyan"), safe(shown, lines=True))
            if len(shown) < len(words):
                shortened = True
                line.append(f" ... ({len(words) - len(shown):,} more characters)", "dim")
            say_indented(out, line)
    if text.notice or shortened:
        say()
    if text.notice:
        say(text.notice, "yellow")
    if shortened:
        say("For all of the text, add --full, or --span NUMBER.", "dim")


def _preview(words: str) -> str:
    return "\n".join(words[:_PREVIEW_CHARS].split("\n")[:_PREVIEW_LINES])


def _as_json(branch: Branch, text: RunText | None) -> Mapping[str, object]:
    fields = branch.span.to_dict()
    fields |= {"total_cost": to_dollars(branch.total_nanos), "tripped_the_run": branch.looped}
    if text:
        fields |= {part: _plain(text.value(branch.span.id, part)) for part in wording.PARTS}
    return fields


def _plain(value: object) -> object:
    if isinstance(value, PromptChange):
        return asdict(value) | {"added": [_plain(message) for message in value.added]}
    if isinstance(value, Message):
        calls = [{"id": call.id, "name": call.name, "args": call.args} for call in value.calls]
        said = {"role": value.role, "text": value.text, "calls": calls, "call_id": value.call_id}
        return said | ({"reasoning": value.reasoning} if value.reasoning else {})
    return value
