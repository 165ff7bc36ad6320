"""The run of a `guard.run()` block, from memory: it shows while it runs, and with no store."""

import time
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from agentguard.engine.records import RunRecord, Usage
from agentguard.store.rows import Branch, RunRow, SpanRow, Trace
from agentguard.views import columns, display, wording
from agentguard.views.notebook.frames import frame
from agentguard.views.notebook.markup import Html, block, legend, shorten, table, tag
from agentguard.views.projection import project
from agentguard.views.waterfall import Bar, waterfall

if TYPE_CHECKING:
    from pandas import DataFrame

_TITLES = ("Span", "Outcome", "", "Tokens in", "Out", "Time", "Cost")
_COLOURS = {"model": "#5474ee", "tool": "#12a594"}
_PLAIN, _ALARM = "#949cab", "#e5484d"
_DEEPEST_INDENT = 8


def run_html(record: RunRecord) -> str:
    trace = _trace(record)
    run = trace.run
    facts = [
        wording.outcome(run),
        display.counted(run.steps, "step"),
        *([] if run.latency is None else [display.duration(run.latency)]),
        display.cost(run.cost, run),
        *([display.labels(run.labels)] if run.labels else []),
    ]
    parts = [
        tag("div", tag("strong", run.name), " · ", " · ".join(facts), " ", tag("code", run.id))
    ]
    if run.trip:
        style = f"border-left:3px solid {_ALARM};padding-left:.7em;margin:.5em 0"
        parts += [tag("p", run.trip.message, style=style)]
    if projection := project(trace):
        parts += [tag("p", display.projected(projection))]
    if bars := waterfall(run, list(trace.tree())).bars:
        parts += [table(_TITLES, _rows(shorten(bars), wording.culprit(run)), 3, len(bars))]
    return block(*parts, *legend([run]))


def span_frame(record: RunRecord) -> "DataFrame":
    spans = (span.to_dict() for span in _trace(record).spans)
    return frame(spans, [*SpanRow.FIELDS.split(), *Usage._fields])


def _rows(bars: list[Bar], culprit: str) -> list[list[object]]:
    metered = [wording.metered(bar.branch) for bar in bars]
    costs = columns.aligned(cost for _, _, cost in metered)
    return [
        [
            _title(bar.branch, culprit),
            wording.span_outcome(bar.branch.span),
            _bar(bar),
            tokens_in,
            tokens_out,
            display.duration(bar.branch.span.latency),
            cost,
        ]
        for bar, (tokens_in, tokens_out, _), cost in zip(bars, metered, costs, strict=True)
    ]


def _title(branch: Branch, culprit: str) -> Html:
    span = branch.span
    return tag(
        "span",
        "\N{EM SPACE}" * min(branch.depth, _DEEPEST_INDENT),
        tag("small", span.kind),
        f" {span.name}",
        f" → {wording.proposals(span.proposed)}" if span.proposed else "",
        tag("strong", f" {culprit}", style=f"color:{_ALARM}") if branch.looped else "",
    )


def _bar(bar: Bar) -> Html:
    colour = _ALARM if bar.branch.looped else _COLOURS.get(bar.branch.span.kind, _PLAIN)
    style = f"margin-left:{bar.left}%;width:{bar.width}%;height:.7em;background:{colour}"
    return tag("div", tag("div", style=style), style="width:14em")


def _trace(record: RunRecord) -> Trace:
    """The run as the store would give it back, so that readers' code serves for both."""
    spans = tuple(
        SpanRow(**_values(SpanRow, span, carried=span.carried or {})) for span in list(record.spans)
    )
    values = _values(
        RunRow,
        record,
        input_tokens=sum(span.usage.input_tokens for span in spans),
        output_tokens=sum(span.usage.output_tokens for span in spans),
        succeeded=record.outcome == "ok" if record.success is None else record.success,
        live=record.ended_ns is None,
        seen_ns=time.time_ns(),
        host=None,
    )
    return Trace(RunRow(**values), spans)


def _values(row: type[RunRow | SpanRow], source: object, **derived: object) -> dict[str, Any]:
    shared = (field.name for field in fields(row) if field.name not in derived)
    return {name: getattr(source, name) for name in shared} | derived
