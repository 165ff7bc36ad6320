"""What a query string asks for, and links that keep it."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import starmap
from urllib.parse import quote, urlencode

from agentguard.runtime.errors import UserError
from agentguard.store.filters import PLAIN_FILTERS, RunFilter, parse_labels

FILTERS = (*PLAIN_FILTERS, "label")

_MOST_LABELS = 64  # As many as a run can have.


class BadQuery(UserError):
    """The query string cannot be read."""


class Selection:
    def __init__(self, path: str, query: Iterable[tuple[str, str]]) -> None:
        self.path = path
        # A form sends its empty fields too.
        self._query = list(dict.fromkeys((key, v.strip()) for key, v in query if v.strip()))

    def get(self, key: str, default: str = "") -> str:
        return next(reversed(self.all(key)), default)

    def all(self, key: str) -> list[str]:
        return [value for name, value in self._query if name == key]

    @cached_property
    def filters(self) -> list[tuple[str, str]]:
        return [(key, value) for key, value in self._query if key in FILTERS]

    @property
    def view(self) -> list[tuple[str, str]]:
        """How the page is arranged, which outlasts a change of filters."""
        return [pair for pair in self._query if pair[0] not in (*FILTERS, "page", "asof")]

    @property
    def unfiltered(self) -> str:
        return _link(self.path, self.view, {})

    @property
    def address(self) -> str:
        return _link(self.path, self._query, {})

    @cached_property
    def where(self) -> RunFilter:
        try:
            if len(labels := parse_labels(self.all("label"))) > _MOST_LABELS:
                raise UserError(f"Give at most {_MOST_LABELS} labels.")
            return RunFilter.of(labels=labels, **{key: self.get(key) for key in PLAIN_FILTERS})
        except UserError as error:
            raise BadQuery(str(error)) from None

    def number(self, key: str, default: int) -> int:
        text = self.get(key, str(default))
        if not (text.isascii() and text.isdecimal() and len(text) < 20 and 0 < int(text) < 2**63):
            raise BadQuery(f"{key} must be a whole number from 1 up, not {text!r}.")
        return int(text)

    def pager(self, total: int, size: int) -> "Pager":
        """A page past the end is the last: runs leave a filter such as `since=1h` as it is read."""
        pages = max(1, -(-total // size))
        return Pager(min(self.number("page", 1), pages), pages, size, total)

    def here(self, **changes: Hashable) -> str:
        """This address, from its first page, with some values changed. None removes one."""
        kept = [pair for pair in self._query if pair[0] not in ("page", "asof")]
        return _link(self.path, kept, changes)

    def to(self, path: str, **changes: Hashable) -> str:
        """Another page, with the same filters."""
        return _link(path, self.filters, changes)

    def without(self, key: str, value: str) -> str:
        return Selection(self.path, (pair for pair in self._query if pair != (key, value))).here()

    def labelled(self, wanted: Mapping[str, str]) -> str:
        """The list of those selected runs that have these labels."""
        labels = {**self.where.labels, **wanted}
        return self.to("/runs", label=tuple(f"{name}={each}" for name, each in labels.items()))


@dataclass(frozen=True, slots=True)
class Pager:
    page: int
    pages: int
    size: int
    total: int

    @property
    def start(self) -> int:
        return (self.page - 1) * self.size

    @property
    def stop(self) -> int:
        return min(self.start + self.size, self.total)


def _link(path: str, query: list[tuple[str, str]], changes: dict[str, Hashable]) -> str:
    kept = [pair for pair in query if pair[0] not in changes]
    added = [(key, value) for key, value in changes.items() if value is not None]
    text = "&".join(filter(None, starmap(_encoded, [*kept, *added])))
    return f"{quote(path)}?{text}" if text else quote(path)


@lru_cache(maxsize=1024)  # A page of runs has hundreds of links, made of the same few parts.
def _encoded(key: str, value: Hashable) -> str:
    return urlencode({key: value}, doseq=True)
