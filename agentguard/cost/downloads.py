"""Fetching a file into `home`, which only a command does and never an agent's process."""

import os
from pathlib import Path

from agentguard.runtime.errors import UserError
from agentguard.runtime.home import private_file

_SECONDS = 30


def download(url: str) -> bytes:
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    try:
        request = Request(url, headers={"User-Agent": "agentguard"})  # CDNs refuse urllib's own.
        with urlopen(request, timeout=_SECONDS) as response:
            content: bytes = response.read()
    except (OSError, ValueError, HTTPException) as error:
        raise UserError(f"Could not download {url}: {error}") from None
    return content


def keep(path: Path, content: bytes) -> None:
    """A process that reads `path` meanwhile gets the old content or the new, whole."""
    partial = private_file(path.with_name(f"{path.name}.{os.getpid()}"))
    partial.write_bytes(content)
    partial.replace(path)
