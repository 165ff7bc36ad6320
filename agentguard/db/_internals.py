"""What reaches into psycopg.

It has no setting for how long to wait for an answer, and a server that is frozen, or whose host
has gone, raises nothing. Every wait of a connection passes through `wait`, so that is replaced.
psycopg's own also spends up to ten seconds cancelling on Ctrl-C; we close the connection instead.
"""

from typing import Any

import psycopg
from psycopg import waiting
from psycopg.errors import _WaitTimeout


class TimedConnection(psycopg.Connection[Any]):
    seconds = 10.0
    """The longest wait for one answer."""
    idle_since = 0.0

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return waiting.wait(gen, self.pgconn.socket, interval=interval, timeout=self.seconds)
        except _WaitTimeout:
            self.close()
            raise psycopg.OperationalError(f"no answer within {self.seconds:.1f} s") from None
