"""Plain tables that take the notebook's theme, and still read where GitHub drops their styles."""

import html
from collections.abc import Iterable, Sequence
from typing import TypeVar

from agentguard.views import display

Item = TypeVar("Item")

_FIRST_ROWS, _LAST_ROWS = 40, 20


class Html(str):
    """Markup of our own. Any other string is text."""

    __slots__ = ()


def tag(name: str, *children: object, style: str = "") -> Html:
    opening = f'{name} style="{style}"' if style else name
    return Html(f"<{opening}>{''.join(map(_escape, children))}</{name}>")


def _escape(value: object) -> str:
    if isinstance(value, Html):
        return value
    # A lone surrogate cannot be sent to the browser, and MathJax would typeset what lies between
    # two dollar signs of one element.
    text = str(value).encode(errors="backslashreplace").decode()
    return html.escape(text).replace("$", "<span>$</span>")


def block(*children: Html) -> str:
    return f'<div class="agentguard tex2jax_ignore mathjax_ignore">{"".join(children)}</div>'


def note(text: str) -> Html:
    return tag("div", tag("small", text.replace("`", "")), style="opacity:.75")


def legend(rows: Iterable[display.Marked]) -> list[Html]:
    return [note(line) for line in display.legend(rows)]


def shorten(items: Sequence[Item]) -> list[Item]:
    """Both ends of a long list, so that a notebook's file stays small."""
    if len(items) <= _FIRST_ROWS + _LAST_ROWS:
        return list(items)
    return [*items[:_FIRST_ROWS], *items[-_LAST_ROWS:]]


def table(titles: Sequence[str], rows: Iterable[Sequence[object]], words: int, total: int) -> Html:
    """`rows` are what `shorten` kept of `total`. Columns after the first `words` are numbers."""

    def line(name: str, cells: Sequence[object]) -> Html:
        sides = ("left" if index < words else "right" for index in range(len(cells)))
        made = (
            tag(name, cell, style=f"text-align:{side};white-space:nowrap")
            for cell, side in zip(cells, sides, strict=True)
        )
        return tag("tr", *made)

    body = [line("td", row) for row in rows]
    if total > len(body):
        gap = f"… {total - len(body):,} more: to_dataframe() has them all"
        body.insert(_FIRST_ROWS, Html(f'<tr><td colspan="{len(titles)}">{gap}</td></tr>'))
    parts = tag("thead", line("th", titles)), tag("tbody", *body)
    return tag("table", *parts, style="font-variant-numeric:tabular-nums;margin:.5em 0")
