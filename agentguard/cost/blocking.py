"""Whether the caller may be kept waiting."""

import sys


def on_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")  # If it was never imported, no loop is running.
    try:
        return asyncio is not None and asyncio.get_running_loop() is not None
    except RuntimeError:
        return False
