"""Fetching a file into `home`, which only a command does and never an agent's process."""

import os
from pathlib import Path

from agentguard.runtime.errors import UserError
from agentguard.runtime.home import private_file

_SECONDS = 30


def download(url: str) -> bytes:
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    if "@" in url.partition("://")[2].partition("/")[0]:
        raise UserError("The address must not hold a user or a password.")
    try:
        request = Request(url, headers={"User-Agent": "agentguard"})  # CDNs refuse urllib's own.
        with urlopen(request, timeout=_SECONDS) as response:
            content: bytes = response.read()
    except (OSError, ValueError, HTTPException) as error:
        cause = str(error).replace(url, shown(url))
        raise UserError(f"Could not download {shown(url)}: {cause}") from None
    return content


def shown(url: str) -> str:
    """Its query may hold a token."""
    return url.partition("?")[0]


def keep(path: Path, content: bytes) -> None:
    """A process that reads `path` meanwhile gets the old content or the new, whole."""
    partial = private_file(path.with_name(f"{path.name}.{os.getpid()}"))
    partial.write_bytes(content)
    partial.replace(path)
