"""agentguard at the HTTP client: it meters each request to a model, whatever library sends it.

Building a Guard loads this package, and so does `AGENTGUARD=1`. Nobody needs to import it.
"""

from functools import partial
from importlib import import_module

import _agentguard_boot

# The module to wait for, and ours that hooks it.
_CLIENTS = {
    "httpx": "httpx",
    "httpx2": "httpx",
    "aiohttp": "aiohttp",
    "requests": "requests",
    "botocore.endpoint": "botocore",
}


def _hook(module: str) -> None:
    import_module(f"agentguard_http._internals.{_CLIENTS[module]}").hook(import_module(module))


def _register() -> None:
    """Hook each client that is imported, now or later."""
    for module in _CLIENTS:
        _agentguard_boot.when_imported(module, partial(_hook, module))


_register()
