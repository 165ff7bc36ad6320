"""Cells that no title explains, but that are private in a row about a person."""

from bisect import bisect_left

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.recognizers.base import MONTH, Search, rule

_REACH = 160
_OPENS = rf"(?:(?<=[,;|│┃║\t>(\[])|(?<=[,|│┃║ ] )|(?<![^\n]))[{QUOTES}]?"
_CLOSES = rf"(?=[{QUOTES}]?(?:[,;\t<)\]\r\n]| ?[|│┃║]| [ (]| ?\Z))"
_YEAR = r"(?:19[2-9]|200)\d"  # A later date is more often an order's than a birth's.
_DATE = rf"{_YEAR}[-/]\d\d[-/]\d\d|\d\d?[-/. ](?:\d\d?|{MONTH})[-/. ]{_YEAR}|{MONTH} \d\d?, {_YEAR}"


def _cell(kind: str, shape: str) -> Search:
    return rule(kind, f"{_OPENS}({shape}){_CLOSES}", needs=rf"(^|[^\w-])({shape})($|[^\w-])")


SEARCHES = (
    _cell("BIRTH_DATE", _DATE),
    rule("BIRTH_DATE", rf"\bdate\(({_YEAR}, \d\d?, \d\d?)\)", needs=rf"date\({_YEAR}"),
    _cell("PHONE", r"1?[2-9]\d\d[2-9]\d{6}|0[1-9]\d{8,9}"),
    _cell("GOVERNMENT_ID", r"[A-Z]\d{7,8}"),
)


def shares_a_row(text: str, position: int, others: list[int]) -> bool:
    """Whether one of the sorted `others` is near, with no line's end between."""
    at = bisect_left(others, position)
    return any(
        abs(other - position) < _REACH and text.find("\n", *sorted((other, position))) < 0
        for other in others[max(0, at - 1) : at + 1]
    )
