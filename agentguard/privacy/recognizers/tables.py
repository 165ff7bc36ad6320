"""A column's title marks its cells, however the table is drawn."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

from agentguard.privacy.lexicon import Lexicon, Sort
from agentguard.privacy.recognizers import table_layouts as layouts
from agentguard.privacy.recognizers.base import CAPITALISED, Finding, Search
from agentguard.privacy.recognizers.keys import (
    THING,
    Hint,
    are_titles,
    hint_of_label,
    is_label_key,
    is_value_key,
)
from agentguard.privacy.recognizers.table_layouts import Cell, Row
from agentguard.privacy.recognizers.values import keyed_value, kind_of_name
from agentguard.privacy.spelling import parts_of

_Column = dict[Cell, list[Finding]]

_LONGEST_TITLE = 5
_TITLE = re.compile(r"[^\W\d](?:[^\W\d]|[ .#()/%$€£-]){0,60}+\d?")
_DESCRIPTION = re.compile(
    r"(?=.{0,80}\b(?i:the|an?|of|to|for|when|your)\b)[A-Z][a-z]*+ (?:\S++ ){2}\w"
    r"|character varying|varchar\("
)
_IMPERSONAL = re.compile(
    r"(?:\b(?:id|order|invoice|ref|sku|ticket|at|on|since|size|bytes|total)|[a-z]{3}ed)\b"
    r"|(?:hire|start|end|release) ?date"
)
_FIGURE = re.compile(r"\s*[A-Z]?\d[\d/.-]*\s*")
_NAME = re.compile(rf" *+({CAPITALISED}(?:,? {CAPITALISED}){{0,3}}) *+")
_EMPHASIS = re.compile(r"\s*+(\*\*|[`'])(.+)\1\s*")

# HL7 version 2 has no titles: its standard numbers the fields of each segment.
_SEGMENTS = {
    "PID": {
        **dict.fromkeys((2, 3, 4, 18, 20), "GOVERNMENT_ID"),
        **dict.fromkeys((5, 6, 9), "PERSON"),
        **dict.fromkeys((13, 14), "PHONE"),
        7: "BIRTH_DATE",
        11: "ADDRESS",
        19: "SSN",
    },
    "NK1": {2: "PERSON", 4: "ADDRESS", 5: "PHONE", 6: "PHONE"},
    "GT1": {3: "PERSON", 5: "ADDRESS", 6: "PHONE", 7: "PHONE", 8: "BIRTH_DATE", 12: "SSN"},
    "IN1": {16: "PERSON", 18: "BIRTH_DATE", 19: "ADDRESS", 36: "GOVERNMENT_ID"},
}
_SEGMENT = re.compile(rf'\b({"|".join(_SEGMENTS)})\|\d?\|[^\r\n"]*')
_FIELD = re.compile(r"\|([^|]*)")


class Tables:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def searches(self) -> list[Search]:
        return [
            Search(layouts.NEEDS_LINES, self._drawn),
            Search("FROM stdin;", self._dumped),
            Search("(?i)<tr[ >]", self._html),
            Search(layouts.NEEDS_LISTS, self._listed),
            Search(_SEGMENT.pattern, self._segments),
            Search(layouts.NEEDS_MARKUP, self._marked_up),
        ]

    def _drawn(self, text: str) -> Iterator[Finding]:
        """Tables in lines of text. A line of two cells may instead hold a field and its value."""
        position, previous = 0, None
        while line := layouts.FIRST_LINE.search(text, position):
            position = line.end()
            if layouts.is_prose(line):
                previous = None
                continue
            titles = layouts.titles(line)
            filled = [cell for cell in titles if _text(text, cell)]
            if len(filled) < 2:
                continue
            earlier, sentence = previous, layouts.is_sentence(line)
            previous = None if sentence else line
            if not _tell(text, titles):
                continue
            among_rows = layouts.continues(line, earlier)
            if len(filled) == 2:
                heads = self._heads_columns(text, filled[1], position, among_rows)
                if not (heads or sentence):
                    yield from self._pair(text, *filled)
            else:
                heads = not among_rows or _opens_table(text, filled, apart=False)
            if heads and layouts.is_header(line):
                delimiter, opens_next = layouts.delimiter_of(line), partial(_opens_table, text)
                rows, position = layouts.rows_under(line, titles, delimiter, opens_next)
                yield from self._columns(text, titles, rows)

    def _marked_up(self, text: str) -> Iterator[Finding]:
        return chain.from_iterable(map(self._drawn, layouts.with_bars(text)))

    def _segments(self, text: str) -> Iterator[Finding]:
        for segment in _SEGMENT.finditer(text):
            kinds = _SEGMENTS[segment[1]]
            for number, field in enumerate(_FIELD.finditer(text, *segment.span()), start=1):
                if number in kinds and field[1].strip("^"):
                    yield Finding(*field.span(1), kinds[number])

    def _dumped(self, text: str) -> Iterator[Finding]:
        """A table as pg_dump writes it."""
        position = 0
        while copy := layouts.COPY.search(text, position):
            titles = layouts.names_in(text, *copy.span(1))
            rows, position = layouts.rows_under(copy, titles, "\t", lambda *_: False)
            yield from self._columns(text, titles, rows)

    def _html(self, text: str) -> Iterator[Finding]:
        for rows in layouts.html_tables(text):
            first = rows[0]
            if len(first) == 2 and not self._heads_columns(text, first[1], first[1][1]):
                pairs = (self._pair(text, *row) for row in rows if len(row) == 2)
                yield from chain.from_iterable(pairs)
            else:
                yield from self._columns(text, first, rows[1:])

    def _listed(self, text: str) -> Iterator[Finding]:
        for titles, rows, declared in layouts.listed_tables(text):
            if declared or are_titles([_hint(text, title) for title in titles]):
                yield from self._columns(text, titles, rows)

    def _heads_columns(self, text: str, second: Cell, end: int, among_rows: bool = False) -> bool:
        """Whether the second of a row's two cells is a title, as in `password | role`."""
        title = _text(text, second)
        # A data frame lists its columns' types as `password  object`.
        if not _TITLE.fullmatch(title) or _DESCRIPTION.match(title) or title == "object":
            return False
        if _hint(text, second) or is_value_key(title):
            return True
        worded = all(self._lexicon.look_up(part).sort <= Sort.POSSIBLE for part in parts_of(title))
        return not among_rows and (worded or bool(layouts.UNDER_TITLES.match(text, end)))

    def _pair(self, text: str, label: Cell, value: Cell) -> Iterable[Finding]:
        hint = _hint(text, label)
        if hint and hint.kind == "SECRET" and _DESCRIPTION.match(_text(text, value)):
            return ()  # A manual's table, which explains the field.
        return self._cell(hint, text, value)

    def _columns(self, text: str, titles: Row, rows: Iterable[Row]) -> Iterator[Finding]:
        rows = list(rows)
        for at, title in enumerate(titles):
            yield from self._column(text, title, [row[at] for row in rows if at < len(row)])
        if fields := _field_columns(text, titles):
            for row in rows:
                if len(row) > max(fields):
                    yield from self._pair(text, row[fields[0]], row[fields[1]])

    def _column(self, text: str, title: Cell, cells: Row) -> Iterator[Finding]:
        hint = _hint(text, title)
        if hint is None and _IMPERSONAL.search(" ".join(parts_of(_text(text, title)))):
            yield from (Finding(*cell, THING) for cell in cells if _FIGURE.fullmatch(text, *cell))
        found = {cell: list(self._cell(hint, text, cell)) for cell in cells}
        if hint in (None, Hint("PERSON", False), Hint(THING, True)):
            found |= self._by_majority(text, found)
        yield from chain.from_iterable(found.values())

    def _by_majority(self, text: str, cells: _Column) -> _Column:
        """Where most cells clearly name people, or things, the doubtful ones do too."""
        names = [name for cell in cells if (name := _NAME.fullmatch(text, *cell))]
        kinds = [
            next((own.kind for own in cells[name.span()]), kind_of_name(self._lexicon, name[1]))
            for name in names
        ]
        for kind, other in (("PERSON", THING), (THING, "PERSON")):
            if kinds.count(kind) > max(1, len(cells) / 2):
                alike = (name for name, own in zip(names, kinds, strict=True) if own != other)
                return {name.span(): [Finding(*name.span(1), kind)] for name in alike}
        return {}

    def _cell(self, hint: Hint | None, text: str, cell: Cell) -> Iterable[Finding]:
        if hint is None:
            return ()
        emphasised = _EMPHASIS.fullmatch(text, *cell)
        return keyed_value(self._lexicon, hint, text, *(emphasised.span(2) if emphasised else cell))


def _text(text: str, cell: Cell) -> str:
    return text[cell[0] : cell[1]].strip(" \t\r\n*`\"”'")


def _hint(text: str, title: Cell) -> Hint | None:
    name = _text(text, title)
    return hint_of_label(name) if name.count(" ") < _LONGEST_TITLE else None


def _tell(text: str, titles: Row) -> bool:
    return any(_hint(text, title) for title in titles) or bool(_field_columns(text, titles))


def _opens_table(text: str, row: Row, apart: bool) -> bool:
    """Whether a row amid others is a header. It takes two telling titles, or one after a gap."""
    if not all(_TITLE.fullmatch(name) for cell in row if (name := _text(text, cell))):
        return False
    hints = [hint for cell in row if (hint := _hint(text, cell)) and hint.kind != THING]
    return any(hint.sure for hint in hints) and len(hints) + apart > 1  # "owner" may be a role.


def _field_columns(text: str, titles: Sequence[Cell]) -> tuple[int, int] | None:
    """In a table of settings, the column that names each and the column that holds its value."""
    names = [_text(text, title) for title in titles]
    value = next((at for at, name in enumerate(names) if is_value_key(name)), 0)
    if not value:
        return None
    return max((at for at in range(value) if is_label_key(names[at])), default=value - 1), value
