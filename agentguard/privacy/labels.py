"""Metadata is kept for good, so a label or name that may be private becomes a pseudonym."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from agentguard.db.location import Location
from agentguard.engine.records import RunRecord
from agentguard.engine.trips import Trip
from agentguard.privacy.keys import store_key
from agentguard.privacy.shapes import PSEUDONYM_PREFIX, is_pseudonym, is_safe_unchosen, is_sensitive

_MAX_CACHED = 4096
_MAX_CACHED_LENGTH = 256

_PROCESS_KEY = os.urandom(32)


class Unchosen(str):
    """A label's value that came from a framework's metadata, where a program may put anything.

    Budgets use it as it is. It leaves the process as a pseudonym, unless its key is a safe one.
    """

    __slots__ = ()


def choose(labels: dict[str, str], keys: Iterable[str]) -> None:
    """Treat the values under `keys` as if the user had given them as labels."""
    for key in keys:
        if key in labels:
            labels[key] = str(labels[key])


def pseudonym(key: bytes, text: str) -> str:
    # An erasure request finds the value however it is capitalised or padded.
    plain = text.strip().casefold().encode(errors="surrogatepass")
    return PSEUDONYM_PREFIX + hashlib.blake2b(plain, key=key, digest_size=8).hexdigest()


class Pseudonyms:
    """Gives names and labels as metadata may hold them, under one key."""

    def __init__(self, key: bytes) -> None:
        self.key = key
        self._known: dict[str | tuple[str, str], str] = {}

    def name(self, text: str) -> str:
        """The name of a run, span, tool or model, or a label's key."""
        return self._known.get(text) or self._judge(text, str(text), None)

    def value(self, key: str, value: object) -> str:
        """A label's value. Its key may tell what it is."""
        text = str(value)
        unchosen = isinstance(value, Unchosen) and text and not is_pseudonym(text)
        if unchosen and not is_safe_unchosen(key, text):
            return pseudonym(self.key, text)
        return self._known.get((key, text)) or self._judge((key, text), text, key)

    def labels(self, labels: Mapping[str, object]) -> dict[str, str]:
        # The copy is atomic, and the run's own thread may be adding a label.
        pairs = dict(labels).items()
        return {self.name(key): self.value(str(key), value) for key, value in pairs}

    def trip_message(self, run: RunRecord, trip: Trip) -> str:
        """It may quote any tool of the turns that make up the loop."""
        spans = (run.spans[id_] for id_ in trip.span_ids if id_ < len(run.spans))
        quoted = {trip.tool or "", *(name for s in spans for name in (s.name, *s.proposed))}
        message = trip.message
        for name in sorted(quoted, key=len, reverse=True):  # One name may hold another.
            if (shown := self.name(name)) != name:
                message = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", shown, message)
        return message

    def _judge(self, entry: str | tuple[str, str], text: str, key: str | None) -> str:
        shown = pseudonym(self.key, text) if is_sensitive(text, key) else text
        if len(text) + len(key or "") <= _MAX_CACHED_LENGTH:
            if len(self._known) >= _MAX_CACHED:
                self._known.clear()
            self._known[entry] = shown
        return shown


@lru_cache(maxsize=16)
def pseudonyms_under(key: bytes) -> Pseudonyms:
    return Pseudonyms(key)


def pseudonyms_for(location: Location) -> Pseudonyms:
    """The pseudonyms that a store uses. Reads a file, so call it once for a batch.

    Where a home cannot keep a key, they are stable only within this process.
    """
    try:
        return pseudonyms_under(store_key(location))
    except OSError:
        return pseudonyms_under(_PROCESS_KEY)
