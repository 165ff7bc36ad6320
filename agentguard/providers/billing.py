"""Whether a provider charges for a call that failed."""

from collections.abc import Iterator
from itertools import islice

from agentguard.engine.trips import TRIPS

# By class name, since each SDK brings its own HTTP library and its own exceptions.
_NEVER_SENT = {"ConnectError", "ConnectTimeout", "ConnectionRefusedError", "PoolTimeout"}
_LOST_AFTER_SENDING = ("Timeout", "ReadError", "RemoteProtocolError", "Disconnected", "Reset")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def may_be_billed(error: BaseException) -> bool:
    """True if we stopped waiting for a reply that the provider may have gone on to write."""
    if not isinstance(error, Exception):
        return not isinstance(error, TRIPS)
    if isinstance(getattr(error, "status_code", None), int):
        return False
    names = {type(cause).__name__ for cause in islice(_causes(error), 8)}
    if names & _NEVER_SENT:
        return False
    return any(sign in name for name in names for sign in _LOST_AFTER_SENDING)
