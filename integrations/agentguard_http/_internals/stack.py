"""A cancellation looks the same before and after a request is sent. Its traceback does not."""

import traceback

_CLIENTS = ("httpcore", "aiohttp.connector", "urllib3")
_CONNECTING = {"wait_for_connection", "connect", "_connect", "_new_conn", "_get_conn"}


def was_connecting(error: BaseException) -> bool:
    """Whether `error` came while a client opened a connection, or waited for one of its pool's."""
    return any(
        frame.f_code.co_name in _CONNECTING
        and frame.f_globals.get("__name__", "").startswith(_CLIENTS)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )
