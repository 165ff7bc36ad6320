"""What `agentguard.stats()` and `agentguard.runs()` return."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agentguard.store.figures import StatRow, TaskRow, ToolRow
from agentguard.store.rows import Exported, RunRow
from agentguard.views import columns, display, wording
from agentguard.views.columns import Figure
from agentguard.views.notebook.frames import frame
from agentguard.views.notebook.markup import Html, block, legend, note, shorten, table

if TYPE_CHECKING:
    from pandas import DataFrame

_KINDS: dict[str, type[Exported]] = {"run": RunRow, "tool": ToolRow, "task": TaskRow}
_RUN_WORDS = [
    Figure("Run", 0, lambda run: run.id),
    Figure("Name", 0, lambda run: run.name),
    Figure("Outcome", 0, wording.outcome),
    Figure("Started (UTC)", 0, lambda run: display.moment(run.started_at)),
    Figure("Labels", 0, lambda run: display.labels(run.labels)),
]
_RUN_FIGURES = [
    Figure("Steps", 0, lambda run: display.count(run.steps)),
    Figure("Time", 0, lambda run: display.duration(run.latency)),
    Figure("Cost", 0, lambda run: display.cost(run.cost, run)),
]


def rows_html(rows: Sequence[Any], grouping: str, key: str | None) -> str:
    if not rows:
        what = "runs" if grouping == "run" else f"figures by {key or grouping}"
        return block(note(f"No {what} are stored for these filters."))
    shown = shorten(rows)
    name = [Figure(columns.heading(grouping, key), 0, lambda row: row.name)]

    def tabulate(words: list[Figure], figures: list[Figure]) -> Html:
        lines = (
            [*(word.cell(row) for word in words), *cells]
            for row, cells in zip(shown, columns.cells(shown, figures), strict=True)
        )
        return table([each.title for each in (*words, *figures)], lines, len(words), len(rows))

    if grouping == "run":
        return block(tabulate(_RUN_WORDS, _RUN_FIGURES), *legend(shown))
    parts = [tabulate(name, columns.figures(grouping))]
    if grouping == "tool":
        parts += [tabulate(name, columns.TOOL_COSTS), *map(note, columns.TOOL_NOTE.splitlines())]
    return block(*parts, *legend(shown))


def row_frame(rows: Sequence[Any], grouping: str) -> "DataFrame":
    """Of runs, `trip` is the reason, and each label has a column `label.KEY`."""
    fields = _KINDS.get(grouping, StatRow).FIELDS.split()
    if grouping != "run":
        return frame((row.to_dict() for row in rows), fields)
    fields.remove("labels")
    labels = [{f"label.{key}": value for key, value in run.labels.items()} for run in rows]
    records = (
        run.to_dict() | {"trip": run.trip and run.trip.reason} | own
        for run, own in zip(rows, labels, strict=True)
    )
    return frame(records, [*fields, *sorted({key for own in labels for key in own})])
