"""What every command prints: tables that fit the terminal, JSON, and text that stays text."""

import dataclasses
import io
import json
import re
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import click
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")

# Control characters drive the terminal, and direction marks reorder what it shows.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_GAP = 2
_NARROWEST_TEXT = 22
_UNLIMITED = 10_000

Cell = str | int | Text


class Column(NamedTuple):
    title: str
    numeric: bool = False
    """Aligned to the right, and never wrapped."""
    optional: int = 0
    """In a narrow terminal, columns are left out from the highest number down. 0 always stays."""
    wraps: bool = True


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup. Output to a pipe or a file is not wrapped."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _UNLIMITED
    if isinstance(made.file, io.TextIOWrapper):  # A pipe on Windows cannot encode every name.
        made.file.reconfigure(errors="backslashreplace")
    return made


def safe(value: object, *, lines: bool = False) -> str:
    """`value` with control characters spelt out. With `lines`, line breaks and tabs are kept."""
    text = str(value).replace("\r\n", "\n") if lines else str(value)
    kept = "\n\t" if lines else ""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1], text)


def styled(value: object, style: str = "") -> Text:
    return Text(safe(value), style)


def say(message: str | Text = "", style: str = "", *, stderr: bool = False) -> None:
    text = message if isinstance(message, Text) else Text(safe(message, lines=True), style)
    console(stderr=stderr).print(text)


def say_indented(out: Console, text: Text) -> None:
    """Print stored text with every line indented, so that none can pass for one of ours."""
    lines = text.wrap(out, out.width - _GAP) if out.is_terminal else text.split(allow_blank=True)
    out.print(Text("\n").join(Text(" " * _GAP) + line for line in lines), soft_wrap=True)


def print_json(value: object) -> None:
    """Dataclasses become objects, times ISO 8601, and `Decimal` dollars numbers."""
    click.echo(json.dumps(value, indent=2, default=_jsonable))


def _jsonable(value: object) -> object:
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, Decimal):
        return float(value)
    return value.isoformat() if isinstance(value, date) else str(value)


def print_table(
    columns: Sequence[Column | str], rows: Iterable[Sequence[Cell]], *, title: str | None = None
) -> None:
    """Print a table. Plain cells are made safe here; build a coloured one with `styled`."""
    out = console()
    heads = [Column(column) if isinstance(column, str) else column for column in columns]
    cells = [[cell if isinstance(cell, Text) else styled(cell) for cell in row] for row in rows]
    widths = [
        max([cell_len(head.title), *(row[index].cell_len for row in cells)])
        for index, head in enumerate(heads)
    ]
    shown = _fit(heads, widths, out.width)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index in shown:
        head = heads[index]
        table.add_column(
            head.title,
            justify="right" if head.numeric else "left",
            no_wrap=head.numeric or not head.wraps,
            overflow="fold",
        )
    for row in cells:
        table.add_row(*(row[index] for index in shown))
    if title:
        out.print(styled(title, "bold"))
    out.print(table)
    if hidden := [head.title for index, head in enumerate(heads) if index not in shown]:
        say(f"A wider terminal or --json also shows: {', '.join(hidden)}.", "dim")


def _fit(heads: Sequence[Column], widths: Sequence[int], room: int) -> list[int]:
    """The indexes of the columns that there is room for."""
    needs = [
        width if head.numeric or not head.wraps else min(width, _NARROWEST_TEXT)
        for head, width in zip(heads, widths, strict=True)
    ]
    shown = list(range(len(heads)))
    for index in sorted(shown, key=lambda index: (-heads[index].optional, -index)):
        if not heads[index].optional or sum(needs[kept] + _GAP for kept in shown) - _GAP <= room:
            break
        shown.remove(index)
    return shown
