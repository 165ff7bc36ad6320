"""Where the leaves of payloads are kept. Each database has its own way to leave no trace."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

from agentguard.db.protocol import Connection


class Leaf(NamedTuple):
    run: int
    expires_ns: int
    json: bytes


class PayloadStorage(Protocol):
    """It works inside the text store's transactions, and keeps a text of a run only once."""

    def write(self, db: Connection, leaves: Sequence[Leaf]) -> list[int]:
        """Store the leaves, and return the number by which each is read."""

    def read(
        self, db: Connection, run: int, numbers: Collection[int] | None = None
    ) -> Iterator[tuple[int, bytes]]:
        """These leaves of a run, or all of them, each with its number."""

    def erase(self, db: Connection, runs: Sequence[int], until_ns: int) -> None:
        """Erase the leaves of these runs that expire by then."""
