"""What the ledger needs of redis-py that is not public."""

import socket
import threading
from concurrent.futures import Future
from functools import cache

from agentguard.ledger.protocol import TIMEOUT_SECONDS


class _ConnectsInTime:
    def _connect(self) -> socket.socket:
        connect = super()._connect  # type: ignore[misc]
        made: Future[socket.socket] = Future()

        def attempt() -> None:
            try:
                made.set_result(connect())
            except Exception as error:
                made.set_exception(error)

        try:
            threading.Thread(target=attempt, name="agentguard-connect", daemon=True).start()
        except RuntimeError:  # At interpreter exit.
            attempt()
        return made.result(2 * TIMEOUT_SECONDS)


@cache
def connect_in_time(connection_class: type) -> type:
    """redis-py's timeouts leave out the look-up of the host's name, which can hang."""
    return type("Connection", (_ConnectsInTime, connection_class), {})
