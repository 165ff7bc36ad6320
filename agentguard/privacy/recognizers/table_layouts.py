"""Where a table's cells are: between delimiters, under aligned titles, in HTML or in lists."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.recognizers.base import QUOTED, before

Cell = tuple[int, int]
Row = list[Cell]

_BARS = "|│┃║┆"
_DELIMITERS = f"{_BARS}\t;,"
_RULE = r"[-=+:~ |\u2500-\u257f]"

NEEDS_LINES = rf"[{_BARS}\t]|\S  +\S|[,;].*\n|\n *-+ -"
# A line that opens with a title and has more to come. It may also open a string or an element.
FIRST_LINE = re.compile(
    r"""(?<![^\n"'>])"""
    rf"""(?:\A|(?<=\n)|(?<=[\[ :(=]["'])(?=[^"'\n]{{0,2000}}+\n)"""
    r"|(?<=[a-z]>)(?=[^<\n]{0,2000}+\n))"
    rf"(?=[ #*`\"”{_DELIMITERS}]{{0,200}}+(?:\(i|[^\W\d])"
    r"(?:[\w\"”'().#/*`-]|:(?=[A-Z])| (?! )){0,200}+"
    rf"(?:[{_DELIMITERS}]|  |\r?\n *-+ -))[^\n]{{1,4000}}+"
)
_HEADER = re.compile(rf"[\w \"”'().:#/*`%$€£?&@\[\]\r{_DELIMITERS}-]++")
_CODE = re.compile(
    r"\A\s*(?:SELECT|select|import|return) |[_.]\w++\(|\w\([^()]*+(?:\(|\Z)|\w\(\w*, |, [^,]*+,\Z"
)
_PUNCTUATION = re.compile(r"\s*+(?:[^\s,;]| (?! ))++(?:[,;] |(?<=[a-z]{3}\.))")
_CLAUSE = re.compile(r"(?: [^\s,;]++){10}")
UNDER_TITLES = re.compile(rf"\n(?={_RULE}*?[-=─━═]{{2}}){_RULE}++\r?(?=\n)|\s*</th>")
_RECORD = re.compile(r"\[ RECORD \d+ \][-+]*\r?\n *\Z")
# Blank lines and rules are passed over, and a quoted cell may hold line breaks.
_ROW = re.compile(
    rf"(?P<skipped>(?:\n{_RULE}*+\r?(?=\n))*+)"
    r'\n((?:(?<=[,;\t\n])["”][^"”]{0,4000}+["”]|[^\n])++)'
)
_NEXT_ROW_AT = re.compile(r"\n(?:[^\n]{1,400}+\n)?")
_GAP = re.compile(r"\n[ \r]*(?:\n|\Z)|\n.*\n")
COPY = re.compile(r"\bCOPY \S{1,200}+ \(([^()\n]{1,4000}+)\) FROM stdin;")
_PHRASE = re.compile(r"[^\s\"]++(?: [^\s\"]++)*+")
_WORD = re.compile(r"[^\s\"]++")


def delimiter_of(line: re.Match[str]) -> str | None:
    bare = line[0].strip()
    return max(filter(bare.__contains__, _DELIMITERS), key=bare.count, default=None)


def is_header(line: re.Match[str]) -> bool:
    """Not a line of code, such as one that lists a function's arguments."""
    return bool(_HEADER.fullmatch(line[0])) and not _CODE.search(line[0])


def is_sentence(line: re.Match[str]) -> bool:
    """Whether its two cells are parted by no more than punctuation, as words and variables are."""
    return delimiter_of(line) in (",", ";", None) and bool(_PUNCTUATION.match(line[0]))


def is_prose(line: re.Match[str]) -> bool:
    """Whether it has a clause that is too long for any title."""
    return bool(_CLAUSE.search(line[0])) and is_sentence(line)


def continues(line: re.Match[str], earlier: re.Match[str] | None) -> bool:
    """Whether it is the next row after an `earlier` one, or opens psql's expanded display."""
    if _RECORD.search(before(line, 200)):
        return True
    if earlier is None or not _NEXT_ROW_AT.fullmatch(line.string, earlier.end(), line.start()):
        return False
    return delimiter_of(line) == delimiter_of(earlier) and len(titles(line)) == len(titles(earlier))


def titles(line: re.Match[str]) -> Row:
    text = line.string
    if delimiter := delimiter_of(line):
        cells = _delimited(delimiter, text, *line.span())
        return cells[::2] if line[0].startswith("||") else cells  # Jira doubles a header's bars.
    rule = UNDER_TITLES.match(text, line.end())
    gaps = rule[0][1:] if rule else ""
    cells = []
    for phrase in _PHRASE.finditer(text, *line.span()):
        first, last = (at - line.start() for at in phrase.span())
        # One space parts two titles where each is as wide as its column.
        if " " in gaps[first:last].strip() or "_" in phrase[0]:
            cells += [word.span() for word in _WORD.finditer(text, *phrase.span())]
        else:
            cells.append(phrase.span())
    return cells


def rows_under(
    header: re.Match[str],
    titles: Row,
    delimiter: str | None,
    is_titles: Callable[[Row, bool], bool],
) -> tuple[list[Row], int]:
    """The rows of the table that `header` opens, and where they end.

    `is_titles` tells the header of the next table, given whether a gap sets the row apart.
    """
    text = header.string
    rows: list[Row] = []
    end = header.end()
    while line := _ROW.match(text, end):
        apart = bool(rows and _GAP.match(line["skipped"]))
        if delimiter:
            row = _delimited(delimiter, text, *line.span(2))
            fits = len(row) == len(titles) or (len(row) > 1 and bool(rows))
        else:
            row = _aligned(header.start(), titles, text, *line.span(2))
            fits = bool(row) and not apart
        if not fits or is_titles(row, apart) or (apart and UNDER_TITLES.match(text, line.end())):
            break
        rows.append(row)
        end = line.end()
    return rows, end


def names_in(text: str, start: int, end: int) -> Row:
    return [title.span() for title in _LISTED_TITLE.finditer(text, start, end)]


def _delimited(delimiter: str, text: str, start: int, end: int) -> Row:
    pattern = _cell_pattern(delimiter)
    cells = []
    while start <= end and (cell := pattern.match(text, start, end)):
        cells.append(cell.span(cell.lastindex or 0))
        start = cell.end() + 1
    return cells


@cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    ends = _BARS if delimiter in _BARS else delimiter
    return re.compile(rf' *+(?:["”]((?:[^"”]|""|””)*+)["”]|([^{ends}\r"]*+))[^{ends}]*+')


def _aligned(header: int, titles: Row, text: str, start: int, end: int) -> Row:
    """The line's cells, or none if it is not laid out as a row."""
    if (quote := text.find('"', start, end)) > 0:
        end = quote  # The string that holds the table ends here.
    phrases = [phrase.span() for phrase in _PHRASE.finditer(text, start, end)]
    columns = [(first - header + start, last - header + start) for first, last in titles]
    if phrases and phrases[0][1] <= columns[0][0]:
        del phrases[0]  # A data frame's index has no title.
    if len(phrases) == len(titles):
        return phrases
    cells = _under(columns, _WORD.finditer(text, phrases[0][0] if phrases else end, end))
    lined_up = sum(
        min(abs(first - columns[at][0]), abs(last - columns[at][1])) <= 1  # As line 9 and line 10.
        for at, (first, last) in cells.items()
    )
    return [cells.get(at, (end, end)) for at in range(len(titles))] if lined_up > 1 else []


def _under(columns: Row, words: Iterable[re.Match[str]]) -> dict[int, Cell]:
    """Each column's words. One that is under no title belongs with its neighbour."""
    ends = [last for _, last in columns]
    cells: dict[int, Cell] = {}
    for word in words:
        first, last = word.span()
        at = min(bisect_right(ends, first), len(columns) - 1)
        left = cells.get(at - 1)
        if last <= columns[at][0] and left and at not in cells and first == left[1] + 1:
            set_right = left[1] == ends[at - 1] and left[0] != columns[at - 1][0]
            at -= not set_right
        cells[at] = (cells.get(at, (first,))[0], last)
    return cells


# Tables that are marked up otherwise, by what gives each away. Where a group matched, it is a bar.
_MARKUP = {
    # LaTeX. Decoding has taken the \t of \textbf for a tab.
    r" & [^&\n]*\\\\": re.compile(r"(?<= )(&)(?= )|\\\\|[\\\t][a-z]++\{?|\}"),
    # MediaWiki.
    r"\n!.*!!": re.compile(r"(!!|\|\||(?<=\n)!)"),
    # ClickHouse, which writes the titles into the top rule.
    r"[┌┬]─+[A-Za-z]": re.compile(r"([┌┬┐])|─"),
}
# Any other mark is a delimiter if it parts three plain titles, and the next line has as many.
_OTHER_MARK = r"[:^~!#*¦·•‖∣┊╎\x1f]"
_OTHER_TITLES = re.compile(
    rf"(?m)^ *+\w[\w ]{{0,40}}+({_OTHER_MARK})(?:[A-Za-z_ ]{{2,40}}+\1){{1,40}}+"
    r"[\w ]{2,40}+\r?\n(?=(.*))"
)
NEEDS_MARKUP = "|".join((*_MARKUP, rf"(?m:^)[\w ]+({_OTHER_MARK}[A-Za-z_ ]+){{2,}}\d?\r?\n"))


def with_bars(text: str) -> Iterator[str]:
    """For each markup in the text, a copy of the same length in which bars part the cells."""
    for sign, marks in _MARKUP.items():
        if re.search(sign, text):
            yield marks.sub(lambda mark: ("|" if mark[1] else "").ljust(len(mark[0])), text)
    tables = (t for t in _OTHER_TITLES.finditer(text) if t[0].count(t[1]) <= t[2].count(t[1]))
    for mark in sorted({table[1] for table in tables}):
        yield text.replace(mark, "|")


_HTML_PART = re.compile(
    r"(?i)<(?:(?P<table>table)|(?P<row>tr)|t[dh])\b[^<>]{0,2000}+>"
    r"(?:\s*+<(?!/?t(?:able|[dhr])\b)[^<>]{0,2000}+>)*+(?P<content>[^<]*+)"
)


def html_tables(text: str) -> Iterator[list[Row]]:
    tables: list[list[Row]] = [[]]
    for part in _HTML_PART.finditer(text):
        if part["table"]:
            tables.append([])
        elif part["row"]:
            tables[-1].append([])
        elif tables[-1]:
            tables[-1][-1].append(part.span("content"))
    # A row of one cell is a caption.
    return filter(None, ([row for row in rows if len(row) > 1] for rows in tables))


# Columns that are named before their rows: SQL's INSERT, a query's result or a sheet as JSON.
_QUOTE = f"[{QUOTES}]"
_ROWS_KEY = rf"{_QUOTE}(?:rows|data|values|records){_QUOTE}: ?\["
NEEDS_LISTS = rf"[)\]]\s*((?i:values)|,\s*{_ROWS_KEY}|,)\s*[(\[]|(?is:select .* from .*)\[\("
_INDEX = rf"(?:{_QUOTE}index{_QUOTE}: ?\[[^\]]{{0,2000}}+\],\s{{0,80}}+)?"
# A statement's values may follow it, as parameters.
_PARAMETERS = (
    r"(?:\s?\((?:[?%$:]\w{0,40}+,? ?){1,64}+\)[^(\[]{0,40}+(?:\[parameters: )?(?:\[(?=\())?)?"
)
_TITLE = rf"[\w\s.`{QUOTES}]{{1,80}}+"
_COLUMNS = re.compile(
    rf"(?P<sheet>\[\s{{0,80}}+)?[(\[](?P<titles>(?:{_TITLE},){{0,64}}+{_TITLE})[)\]]"
    rf"(?:\s{{0,80}}+(?i:values){_PARAMETERS}|,\s{{0,80}}+{_INDEX}{_ROWS_KEY}"
    r"|(?(sheet)(?P<first_row>,)|(?!)))\s{0,80}+[(\[]"
    # A query, and then its rows as Python prints them.
    r"|\b(?i:select) (?P<selected>(?:[\w. ]{1,80}+,){1,64}+ ?[\w.]{1,80}+)"
    r" (?i:from) [^\[]{1,400}+\[\("
)
_LISTED_TITLE = re.compile("[^,]+")
# A string, a number, or what is no value: NULL, a parameter, NOW().
_LISTED_CELL = re.compile(
    rf"\s{{0,80}}+(?:(?:DATE |N)?{QUOTED}|(-?\d[\d.]{{0,40}}+)|[\w$?:%]{{1,40}}+(?:\(\))?())"
    r"\s{0,80}+(?=[,)\]])"
)
_NEXT_ROW = re.compile(r"[)\]],\s{0,80}+[(\[]")


def listed_tables(text: str) -> Iterator[tuple[Row, list[Row], bool]]:
    """Titles, rows, and whether the titles are declared as such and not merely the first row."""
    position = 0
    while columns := _COLUMNS.search(text, position):
        names = names_in(text, *columns.span("titles" if columns["titles"] else "selected"))
        rows: list[Row] = [[]]
        position = columns.end()
        while len(rows[-1]) < len(names) and (cell := _LISTED_CELL.match(text, position)):
            rows[-1].append(cell.span(cell.lastindex or 0))
            position = cell.end() + 1
            if row := _NEXT_ROW.match(text, cell.end()):
                position = row.end()
                rows.append([])
        yield names, rows, not columns["first_row"]
