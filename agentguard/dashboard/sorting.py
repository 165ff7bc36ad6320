"""The order of one table, which its headings change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import nlargest, nsmallest
from operator import attrgetter
from typing import Any, Self, TypeVar

from agentguard.dashboard.selection import BadQuery, Selection

Row = TypeVar("Row")


@dataclass(frozen=True, slots=True)
class Sort:
    """`sort=p95` puts the largest first, or words from A to Z. `sort=-p95` is the other way."""

    selection: Selection
    parameter: str
    field: str
    reverse: bool
    words: Sequence[str]

    @classmethod
    def of(
        cls,
        selection: Selection,
        default: str,
        numbers: Iterable[str],
        words: Sequence[str] = ("name",),
        *,
        parameter: str = "sort",
    ) -> Self:
        asked = selection.get(parameter, default).lower()
        field, fields = asked.removeprefix("-"), dict.fromkeys([default, *words, *numbers])
        if field not in fields:
            raise BadQuery(f"{parameter} must be one of {', '.join(fields)}, not {asked!r}.")
        return cls(selection, parameter, field, asked != field, words)

    @property
    def descending(self) -> bool:
        return (self.field in self.words) == self.reverse

    def is_by(self, field: str) -> bool:
        """In that field's usual direction."""
        return self.field == field and not self.reverse

    def link(self, field: str) -> str:
        return self.selection.here(**{self.parameter: f"-{field}" if self.is_by(field) else field})

    def apply(self, rows: Iterable[Row], most: int | None = None) -> list[Row]:
        """Ties keep their order, and rows without a value come last."""
        read, descending, is_word = (
            attrgetter(self.field),
            self.descending,
            self.field in self.words,
        )

        def rank(row: Row) -> tuple[bool, Any]:
            if (value := read(row)) is None:
                return not descending, 0
            return descending, value.casefold() if is_word else value

        if most is None:
            return sorted(rows, key=rank, reverse=descending)
        return (nlargest if descending else nsmallest)(most, rows, key=rank)
