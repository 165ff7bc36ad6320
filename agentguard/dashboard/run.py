"""One run, and one of its spans. Both come in pages, so any size stays usable."""

from collections.abc import Iterable
from typing import NamedTuple

from agentguard.dashboard import charts
from agentguard.dashboard.rendering import Page
from agentguard.dashboard.selection import Selection
from agentguard.dashboard.sources import Sources
from agentguard.store.queries import RunNotFound
from agentguard.store.rows import Branch, Trace
from agentguard.views import wording
from agentguard.views.projection import project
from agentguard.views.waterfall import waterfall

_PAGE_SPANS = 200
_PREVIEW_PASSAGES = 6
_PREVIEW_CHARS = 800
_PAGE_CHARS = 100_000
_PASSAGE_CHARS = 400  # What its frame counts as, so that a page holds at most 250 short ones.


class Passage(NamedTuple):
    speaker: str
    words: str
    before: int
    after: int
    """How many of its characters are left out on each side."""


class Preview(NamedTuple):
    passages: list[Passage]
    left_out: int


def page(sources: Sources, selection: Selection, reference: str) -> Page:
    trace = sources.store.trace(reference)
    tree = list(trace.tree())
    pager = selection.pager(len(tree), _PAGE_SPANS)
    shown = tree[pager.start : pager.stop]
    absent = "No text is stored for these spans." if pager.pages > 1 else None
    text, notice = sources.text(trace.run.id, [each.span.id for each in shown], absent)
    seen: set[str] = set()
    projection = project(trace)
    looped = next((index for index, each in enumerate(tree) if each.looped), None)
    values = {
        "run": trace.run,
        "pager": pager,
        "waterfall": waterfall(trace.run, shown),
        "metered": [wording.metered(each) for each in shown],
        "previews": {
            each.span.id: _preview(list(wording.passages(each.span, text, False, seen)))
            for each in shown
        },
        "notice": notice,
        "culprits": None if looped is None else _link(selection, trace, looped, tree[looped]),
        "curve": charts.cost_curve(tree),
        "projection": projection,
        "projected": projection and charts.projection_curve(projection),
    }
    return Page("run.html", values)


def span_page(sources: Sources, selection: Selection, reference: str, span_id: str) -> Page:
    trace = sources.store.trace(reference)
    found = [pair for pair in enumerate(trace.tree()) if str(pair[1].span.id) == span_id]
    if not found:
        raise RunNotFound(f"Run {trace.run.id} has no span {span_id!r}.")
    index, branch = found[0]
    span = branch.span
    # A prompt is stored as what it added to the one before.
    needed = [each.id for each in trace.spans[: span.id] if each.kind == span.kind and each.step]
    text, notice = sources.text(
        trace.run.id, [*needed, span.id], "No text is stored for this span."
    )
    pages = _paginate(wording.passages(span, text, True, set()))
    pager = selection.pager(len(pages), 1)
    values = {
        "run": trace.run,
        "branch": branch,
        "back": _link(selection, trace, index, branch),
        "pager": pager,
        "passages": pages[pager.start],
        "notice": notice,
    }
    return Page("span.html", values)


def _link(selection: Selection, trace: Trace, index: int, branch: Branch) -> str:
    """Where the run's page shows the span at this index of the tree."""
    number = index // _PAGE_SPANS + 1
    address = selection.to(f"/runs/{trace.run.id}", page=number if number > 1 else None)
    return f"{address}#span-{branch.span.id}"


def _preview(said: list[tuple[str, str]]) -> Preview:
    """The end is what a step added: the question, the reply or the result."""
    passages = [
        Passage(speaker, words[:_PREVIEW_CHARS], 0, max(0, len(words) - _PREVIEW_CHARS))
        for speaker, words in said[-_PREVIEW_PASSAGES:]
    ]
    return Preview(passages, len(said) - len(passages))


def _paginate(said: Iterable[tuple[str, str]]) -> list[list[Passage]]:
    pages: list[list[Passage]] = [[]]
    room = _PAGE_CHARS
    for speaker, words in said:
        for start in range(0, len(words) or 1, _PAGE_CHARS):
            if room <= 0:
                pages.append([])
                room = _PAGE_CHARS
            piece = words[start : start + _PAGE_CHARS]
            pages[-1].append(Passage(speaker, piece, start, len(words) - start - len(piece)))
            room -= len(piece) + _PASSAGE_CHARS
    return pages
