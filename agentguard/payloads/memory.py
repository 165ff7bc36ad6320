"""What the worker remembers of each run: its placeholders, and the text it has already scrubbed."""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import orjson

from agentguard.payloads.payload import Payload, check_names, map_leaves, share_results
from agentguard.payloads.texts import Texts
from agentguard.privacy.options import ScrubOptions
from agentguard.privacy.schemas import scrub_schema
from agentguard.store.schema import STORE_ERRORS

if TYPE_CHECKING:
    from agentguard.privacy.placeholders import Placeholders
    from agentguard.privacy.scrubber import Scrubber

RUN_MEMORY_SECONDS = 30 * 60.0

_MAX_BYTES = 12 << 20
_BYTES_PER_ENTRY = 200
_BYTES_PER_RUN = 2000
_MAX_SCRUBBERS = 8
_RETRY_LOAD_SECONDS = 30.0
_PLACEHOLDER = re.compile(rb"<([A-Z][A-Z0-9_]{0,39})_(\d{1,4})>")


@dataclass(slots=True)
class _Run:
    placeholders: "Placeholders"
    scrubbed: dict[tuple[ScrubOptions, bytes], bytes] = field(default_factory=dict)
    scrubbed_bytes: int = 0
    tools: set[str] = field(default_factory=set)
    size: int = 0
    seen_at: float = 0.0


class RunScrubber:
    """Scrubs each distinct text of a run once: a result comes again in the next prompt."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._scrubbers: dict[ScrubOptions, Scrubber] = {}
        self._failures: dict[ScrubOptions, tuple[float, Exception]] = {}
        self._runs: dict[str, _Run] = {}  # The least recently seen comes first.
        self._size = 0

    def load(self, options: ScrubOptions) -> None:
        if options in self._scrubbers:
            return
        if (failure := self._failures.get(options)) and time.monotonic() < failure[0]:
            raise failure[1].with_traceback(None)
        try:
            from agentguard.privacy.scrubber import Scrubber

            if len(self._scrubbers) >= _MAX_SCRUBBERS:
                del self._scrubbers[next(iter(self._scrubbers))]
            self._scrubbers[options] = Scrubber(options)
        except Exception as error:
            self._failures[options] = (time.monotonic() + _RETRY_LOAD_SECONDS, error)
            raise

    def scrub(self, options: ScrubOptions, run_id: str, payload: bytes) -> Payload:
        run = self._runs.pop(run_id, None) or _Run(self._placeholders(run_id))
        self._runs[run_id] = run

        scrub = partial(self._scrubbers[options].scrub, placeholders=run.placeholders)

        def key_of(value: object, schema: bool = False) -> tuple[ScrubOptions, bytes]:
            json = orjson.dumps([value, schema], option=orjson.OPT_SORT_KEYS)
            return options, hashlib.sha256(json).digest()

        def leaf(value: object, schema: bool = False) -> bytes:
            if (key := key_of(value, schema)) not in run.scrubbed:
                clean = scrub_schema(value, scrub) if schema else scrub(value)
                # A copy, since orjson's own buffer is several times the size of what it holds.
                run.scrubbed[key] = json = bytes(memoryview(orjson.dumps(clean)))
                run.scrubbed_bytes += len(json) + _BYTES_PER_ENTRY
            return run.scrubbed[key]

        try:
            checked = check_names(orjson.loads(payload), run.tools)
            shared = share_results(checked, lambda value: key_of(value) in run.scrubbed)
            return map_leaves(shared, leaf, partial(leaf, schema=True))
        finally:
            self._weigh(run)

    def forget(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            if run := self._runs.pop(run_id, None):
                self._size -= run.size

    def forget_old_runs(self) -> None:
        for _ in range(len(self._runs)):
            run_id, run = next(iter(self._runs.items()))
            if self._size <= _MAX_BYTES and time.monotonic() - run.seen_at < RUN_MEMORY_SECONDS:
                return
            self.forget([run_id])

    def _weigh(self, run: _Run) -> None:
        if run.scrubbed_bytes > _MAX_BYTES // 2:
            run.scrubbed.clear()
            run.scrubbed_bytes = 0
        size = _BYTES_PER_RUN + run.scrubbed_bytes + len(run.placeholders) * _BYTES_PER_ENTRY
        self._size += size - run.size
        run.size, run.seen_at = size, time.monotonic()

    def _placeholders(self, run_id: str) -> "Placeholders":
        """A run that we have forgotten goes on from its last numbers, so none has two meanings."""
        from agentguard.privacy.placeholders import Placeholders

        highest = Counter[str]()
        with suppress(*STORE_ERRORS):  # Writing will fail too, and say why.
            for json in self._texts.contents(run_id):
                for name, number in _PLACEHOLDER.findall(json):
                    highest[name.decode()] = max(highest[name.decode()], int(number))
        return Placeholders(highest)
