"""What the worker remembers of each run: its placeholders, and the text it has already scrubbed."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import orjson

from agentguard.db.protocol import ERRORS
from agentguard.payloads.files import without_files
from agentguard.payloads.payload import Payload, check_names, map_leaves, share_results
from agentguard.payloads.texts import Texts
from agentguard.privacy.options import ScrubOptions
from agentguard.privacy.schemas import scrub_schema
from agentguard.privacy.spelling import PLACEHOLDER

if TYPE_CHECKING:
    from agentguard.privacy.placeholders import Placeholders
    from agentguard.privacy.scrubber import Scrubber

RUN_MEMORY_SECONDS = 30 * 60.0

_MAX_BYTES = 12 << 20
_BYTES_PER_ENTRY = 200
_BYTES_PER_RUN = 2000
_MAX_SCRUBBERS = 8
_RETRY_LOAD_SECONDS = 30.0
_MOST_CLUES = 64  # With more, to search for each is slower than to read everything again.


@dataclass(slots=True)
class _Run:
    placeholders: "Placeholders"
    scrubber: "Scrubber"
    remembers_all: bool
    """Whether `scrubbed` holds every text that is stored."""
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
        self._clues: dict[str, set[str]] = {}
        """For each run, what to search its stored text for."""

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
        run = self._runs.pop(run_id, None) or self._resume(run_id, options)
        self._runs[run_id] = run

        scrub = partial(self._scrubbers[options].scrub, placeholders=run.placeholders)

        def key_of(value: object, schema: bool = False) -> tuple[ScrubOptions, bytes]:
            json = orjson.dumps([value, schema], option=orjson.OPT_SORT_KEYS)
            return options, hashlib.sha256(json).digest()

        def leaf(value: object, schema: bool = False) -> bytes:
            if (json := run.scrubbed.get(key := key_of(value, schema))) is None:
                clean = scrub_schema(value, scrub) if schema else scrub(without_files(value))
                run.scrubbed[key] = json = _as_json(clean)
                run.scrubbed_bytes += len(json) + _BYTES_PER_ENTRY
            return json

        try:
            checked = check_names(orjson.loads(payload), run.tools)
            shared = share_results(checked, lambda value: key_of(value) in run.scrubbed)
            return map_leaves(shared, leaf, partial(leaf, schema=True))
        finally:
            self._weigh(run)
            if news := run.placeholders.take_news():
                self._clues.setdefault(run_id, set()).update(news)

    def look_back(self) -> None:
        """Take what each run has newly found out of its earlier text. All of that must be stored.

        A user types a password with nothing to mark it, and the model then passes it as one.
        """
        for run_id, clues in list(self._clues.items()):
            run = self._runs[run_id]
            earlier = run.scrubbed.values() if run.remembers_all else self._texts.contents(run_id)
            suspects = [json for json in earlier if _may_hold(json, clues)]
            if changes := _without_repeats(run, suspects):
                self._texts.replace(run_id, changes)
                run.scrubbed = {key: changes.get(json, json) for key, json in run.scrubbed.items()}
            del self._clues[run_id]

    def forget(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            self._clues.pop(run_id, None)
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
            run.scrubbed_bytes, run.remembers_all = 0, False
        size = _BYTES_PER_RUN + run.scrubbed_bytes + len(run.placeholders) * _BYTES_PER_ENTRY
        self._size += size - run.size
        run.size, run.seen_at = size, time.monotonic()

    def _resume(self, run_id: str, options: ScrubOptions) -> _Run:
        """A run that we have forgotten goes on from its last numbers, so none has two meanings."""
        from agentguard.privacy.placeholders import Placeholders

        highest, is_new = Counter[str](), True
        with suppress(*ERRORS):  # Writing will fail too, and say why.
            for json in self._texts.contents(run_id):
                is_new = False
                for kind, number in PLACEHOLDER.findall(json.decode()):
                    if len(number) < 5:  # A longer one is no placeholder of ours.
                        highest[kind] = max(highest[kind], int(number))
        return _Run(Placeholders(highest), self._scrubbers[options], remembers_all=is_new)


def _without_repeats(run: _Run, texts: list[bytes]) -> dict[bytes, bytes]:
    scrub = partial(run.scrubber.scrub_repeats, placeholders=run.placeholders)
    return {old: new for old in texts if (new := _as_json(scrub(orjson.loads(old)))) != old}


def _as_json(value: object) -> bytes:
    # A copy, since orjson's own buffer is several times the size of what it holds.
    return bytes(memoryview(orjson.dumps(value)))


def _may_hold(json: bytes, clues: set[str]) -> bool:
    if len(clues) > _MOST_CLUES:
        return True
    lower = (text := json.decode()).lower()
    return any(clue in (lower if clue.islower() else text) for clue in clues)
