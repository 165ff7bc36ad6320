"""What a sender and the worker say to each other. It is all JSON: nothing is unpickled.

A request is a batch, or empty to ask for news. A batch is a line `[number, scrub options]`, then a
line for each text: `[run, span, part, expires_ns]`, a tab, and a payload or the reason it has none.
Each request gets one `Reply`: at once or, if it ends in `AWAITED`, when its batch is done or
`AWAIT_SECONDS` have passed.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson

from agentguard.engine.sinks import Part
from agentguard.payloads.transcript import Reason

AWAITED = b"awaited"
AWAIT_SECONDS = 0.25

Place = tuple[str, int, Part, int]


class Reply(NamedTuple):
    done: list[tuple[int, dict[Reason, int]]]
    """The batches finished since the last reply, each with the texts of it that were withheld."""
    problems: dict[Reason, str]
    """What has gone wrong since the last reply, in words that quote no text."""


def write_text(place: Place, payload: bytes) -> bytes:
    """The line is a copy, so it lets go of orjson's buffer, which is many times what it holds."""
    return b"".join((orjson.dumps(place), b"\t", payload, b"\n"))


def write_batch(number: int, options: str, lines: Iterable[bytes]) -> bytes:
    return b"".join([orjson.dumps((number, options)), b"\n", *lines])


def instead(reason: Reason) -> bytes:
    """What stands in the place of a payload that was withheld."""
    return orjson.dumps(reason)


def reason_of(payload: bytes) -> Reason | None:
    return orjson.loads(payload) if payload.startswith(b'"') else None


def count_texts(batch: bytes) -> int:
    """How many of its lines hold text, and not a reason. JSON escapes every other tab."""
    return batch.count(b"\t[")


def read_batch(request: bytes) -> tuple[int, str, Iterator[tuple[Place, bytes]]]:
    first, *lines, _ = request.split(b"\n")
    number, options = orjson.loads(first)
    texts = (text.partition(b"\t") for text in lines)
    return number, options, ((tuple(orjson.loads(place)), payload) for place, _, payload in texts)
