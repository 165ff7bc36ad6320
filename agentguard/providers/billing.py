"""Whether a provider charges for a call that failed."""

import re
from collections.abc import Iterator
from itertools import islice

from agentguard.engine.trips import TRIPS

# By class name, since each SDK brings its own HTTP library and its own exceptions.
_NEVER_SENT = {
    "ConnectionRefusedError",
    *("ConnectError", "ConnectTimeout", "PoolTimeout"),  # httpx and requests.
    *("ClientConnectorError", "ConnectionTimeoutError"),  # aiohttp.
    *("ConnectTimeoutError", "NewConnectionError"),  # urllib3 and botocore.
}
_LOST_AFTER_SENDING = re.compile(
    r"Read(Timeout|Error)|RemoteProtocolError|Disconnected|ConnectionClosed"
    r"|IncompleteRead|ChunkedEncoding|ContentDecoding|ClientPayload"
)
_MAYBE_LOST = re.compile("Timeout|Reset")  # A cause may yet show that it was never sent.
# Clients raise these plain errors on a reply that came, and was billed.
_RAISED_ON_A_REPLY = ("Response was terminated early", "due to a content filter being triggered")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def may_be_billed(error: BaseException) -> bool:
    """True if the provider answered, or may have gone on to after we stopped waiting."""
    if not isinstance(error, Exception):
        return not isinstance(error, TRIPS)
    if isinstance(getattr(error, "status_code", None), int):
        return False
    if type(error) in (RuntimeError, ValueError) and any(
        s in str(error) for s in _RAISED_ON_A_REPLY
    ):
        return True
    names = [type(cause).__name__ for cause in islice(_causes(error), 8)]
    for name in names:  # The later ones may be an earlier call's, whose handler made this one.
        if name in _NEVER_SENT or _LOST_AFTER_SENDING.search(name):
            return name not in _NEVER_SENT
    return any(map(_MAYBE_LOST.search, names))
