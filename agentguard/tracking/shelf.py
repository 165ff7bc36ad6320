"""Runs that have ended but may be continued, within bounds on their number, size and age."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from agentguard.tracking.run import Run

T = TypeVar("T")

_MAX_RUNS = 2_000
_MAX_BYTES = 8 * 2**20
_RUN_BYTES = 8_000
_SPAN_BYTES = 700


class _Place(NamedTuple):
    keys: Sequence[Hashable]
    until_ns: int
    size: int


class Shelf(Generic[T]):
    """The oldest go first. Its owner locks it."""

    def __init__(self, keep_ns: int) -> None:
        self._keep_ns = keep_ns
        self._places: OrderedDict[Run, _Place] = OrderedDict()
        self._values: dict[Hashable, tuple[Run, T]] = {}
        self._size = 0

    def get(self, key: Hashable, now_ns: int) -> T | None:
        run, value = self._values.get(key, (None, None))
        return value if run is not None and now_ns < self._places[run].until_ns else None

    def put(self, run: Run, keys: Sequence[Hashable], value: T, now_ns: int) -> None:
        self.remove(run)
        if keys:
            size = _RUN_BYTES + _SPAN_BYTES * len(run.record.spans) + run.lanes.prompt_bytes()
            self._places[run] = _Place(keys, now_ns + self._keep_ns, size)
            self._values.update(dict.fromkeys(keys, (run, value)))
            self._size += size
        while len(self._places) > 1:
            oldest, place = next(iter(self._places.items()))
            crowded = len(self._places) > _MAX_RUNS or self._size > _MAX_BYTES
            if not crowded and now_ns < place.until_ns:
                break
            self.remove(oldest)

    def remove(self, run: Run) -> None:
        if place := self._places.pop(run, None):
            self._size -= place.size
            for key in place.keys:
                if key in self._values and self._values[key][0] is run:
                    del self._values[key]
