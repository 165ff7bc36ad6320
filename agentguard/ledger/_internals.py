"""What the ledger needs of redis-py that is not public."""

import socket
from collections.abc import Callable
from functools import cache

from agentguard.db.connecting import unattended
from agentguard.ledger.protocol import TIMEOUT_SECONDS


class _ConnectsInTime:
    def _connect(self) -> socket.socket:
        connect: Callable[[], socket.socket] = super()._connect  # type: ignore[misc]
        return unattended(connect).result(2 * TIMEOUT_SECONDS)


@cache
def connect_in_time(connection_class: type) -> type:
    """redis-py's timeouts leave out the look-up of the host's name, which can hang."""
    return type("Connection", (_ConnectsInTime, connection_class), {})
