"""Where the leaves of payloads are kept. Each database has its own way to leave no trace."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from agentguard.db.protocol import Connection, Database

LOCK = "texts"
"""Those who write text share it, and one who erases holds it alone."""


class Leaf(NamedTuple):
    run: int
    expires_ns: int
    json: bytes


class PayloadStorage(Protocol):
    """It works inside the text store's transactions, and keeps a text of a run only once."""

    schema: str
    """Its own tables."""

    def stranded(self, *, worker_is_gone: bool) -> str:
        """As SQL, which pending entries will never get their text, given this host's worker."""

    def write(self, db: Connection, leaves: Sequence[Leaf]) -> list[int]:
        """Store the leaves, and return the number by which each is read."""

    def read(
        self, db: Connection, run: int, numbers: Collection[int] | None = None
    ) -> Iterator[tuple[int, bytes]]:
        """These leaves of a run, or all of them, each with its number."""

    def replace(self, db: Connection, run: int, changes: Mapping[int, bytes]) -> dict[int, int]:
        """Give these leaves new text, and return the numbers that this changes."""

    def erase(self, db: Connection, runs: Sequence[int], until_ns: int) -> None:
        """Erase the leaves of these runs that expire by then."""

    def sweep(self, database: Database, *, at_once: bool) -> bool:
        """Clear the files of erased text: of what is due, or all. False if some had to stay."""
