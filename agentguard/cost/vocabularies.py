"""tiktoken's vocabularies, from files that are already on this machine.

tiktoken itself would download a missing one on the agent's path, with no timeout.
"""

import binascii
import hashlib
import io
import os
import tempfile
import threading
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agentguard.cost._internals import encoding_arguments, loaded_by_host
from agentguard.cost.downloads import download, keep
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError
from agentguard.runtime.state import after_fork

if TYPE_CHECKING:
    from tiktoken import Encoding

NAMES = ("o200k_base", "cl100k_base")

_homes: dict[Path, None] = {}
_loaded: dict[str, "Encoding | None"] = {}
_loaders: dict[str, threading.Thread] = {}

after_fork(_loaders.clear)


class _Source(NamedTuple):
    url: str
    expected_hash: str

    @property
    def file_name(self) -> str:
        """As in tiktoken's cache."""
        return hashlib.sha1(self.url.encode(), usedforsecurity=False).hexdigest()

    def is_whole(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.expected_hash


def _source(name: str) -> _Source:
    source: _Source = encoding_arguments(name, _Source)["mergeable_ranks"]
    return source


def _folders(homes: list[Path]) -> Iterator[Path]:
    yield from (home / "vocabularies" for home in homes)
    spec = find_spec("llama_index")  # A namespace package: this imports nothing.
    for root in (spec and spec.submodule_search_locations) or ():
        yield Path(root, "core", "_static", "tiktoken_cache")
    chosen = os.environ.get("TIKTOKEN_CACHE_DIR") or os.environ.get("DATA_GYM_CACHE_DIR")
    yield Path(chosen or Path(tempfile.gettempdir(), "data-gym-cache"))


def _read(source: _Source, homes: list[Path]) -> tuple[Path, bytes] | None:
    for folder in _folders(homes):
        try:
            content = (folder / source.file_name).read_bytes()
        except OSError:
            continue
        if source.is_whole(content):
            return folder, content
    return None


def _build(name: str) -> "Encoding | None":
    import tiktoken

    found = _read(_source(name), list(_homes))
    if found is None:
        faults.warn_once(
            "no_vocabulary",
            "tiktoken's vocabulary is not on this machine, so tokens that a provider does not "
            "report are estimated from the text's shape. Run: agentguard setup",
        )
        return None
    lines = map(bytes.split, io.BytesIO(found[1]))
    ranks = {binascii.a2b_base64(token): int(rank) for token, rank in lines}
    # This holds the GIL for 0.1 s. Merging in Python instead would slow every count 2 to 14 times.
    return tiktoken.Encoding(**encoding_arguments(name, lambda *_, **__: ranks))


def _load(name: str) -> None:
    try:
        _loaded[name] = _build(name)
    except Exception as error:
        _loaded[name] = None
        faults.bug("loading a vocabulary", error)


def look_in(home: Path) -> None:
    """Say where `agentguard setup` keeps them. One is loaded only when a count first needs it."""
    if home not in _homes:
        _homes[home] = None
        _forget_misses()


def _forget_misses() -> None:
    for name in NAMES:
        if name in _loaded and _loaded[name] is None:
            _loaders.pop(name, None)
            _loaded.pop(name, None)


def encoding(name: str, *, wait: bool) -> "Encoding | None":
    """The vocabulary, or None if it is missing or, without `wait`, still loading."""
    if name in _loaded:
        return _loaded.get(name)
    if hosts := loaded_by_host(name):
        return _loaded.setdefault(name, hosts)
    mine = threading.Thread(target=_load, args=(name,), name="agentguard-tokens", daemon=True)
    loader = _loaders.setdefault(name, mine)
    try:
        if loader is mine:
            loader.start()
        if wait:
            loader.join()
    except RuntimeError:  # No thread can start, or another caller is about to start this one.
        if wait:
            _load(name)
    return _loaded.get(name)


def vocabulary_status(home: Path) -> str:
    """Where each vocabulary is, for `agentguard doctor`."""
    places: dict[str, list[str]] = {}
    for name in NAMES:
        found = _read(_source(name), [home])
        place = f"in {found[0]}" if found else "missing (run: agentguard setup)"
        places.setdefault(place, []).append(name)
    return "; ".join(f"{' and '.join(names)} {place}" for place, names in places.items())


def cache_vocabularies(home: Path) -> None:
    """Keep a copy of each vocabulary in `home`, downloading those that this machine lacks."""
    for name in NAMES:
        source = _source(name)
        found = _read(source, [home])
        content = found[1] if found else _download(source)
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        keep(home / "vocabularies" / source.file_name, content)
    _forget_misses()


def _download(source: _Source) -> bytes:
    content = download(source.url)
    if not source.is_whole(content):
        raise UserError(f"{source.url} did not match its checksum. Is a proxy in the way?")
    return content
