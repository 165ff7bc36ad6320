"""Splitting a streamed body into its JSON events, however it is chunked, in linear time."""

import re
import struct
from collections.abc import Iterator
from typing import Protocol

from agentguard.providers.fields import parse_json

DONE = object()
"""What OpenAI's chat sends after its last event."""


class Framing(Protocol):
    def feed(self, data: bytes) -> Iterator[object]:
        """The events that `data` completes. One that cannot be read is None."""


class ServerSentEvents:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[object]:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line = (bytes(self._line) + end).strip()
            self._line.clear()
            if line.startswith(b"data:"):
                if line[5:].lstrip() == b"[DONE]":
                    yield DONE
                elif not self._data and (event := parse_json(line[5:])) is not None:
                    yield event  # At once, as not every server sends a blank line after it.
                else:
                    self._data.append(line[5:])
            elif not line and self._data:
                yield parse_json(b"\n".join(self._data))
                self._data.clear()
        self._line += rest


class JsonObjects:
    """Objects in an array, as Gemini streams without `alt=sse`, or one after another."""

    _MARK = re.compile(rb'["{}]')
    _MARK_IN_STRING = re.compile(rb'["\\]')

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._scanned = self._start = self._depth = 0
        self._in_string = False

    def feed(self, data: bytes) -> Iterator[object]:
        self._buffer += data
        while (at := self._next_mark()) is not None:
            mark, self._scanned = self._buffer[at : at + 1], at + 1
            if mark == b"\\":
                self._scanned += 1
            elif mark == b'"':
                self._in_string = not self._in_string
            elif mark == b"{":
                self._start = self._start if self._depth else at
                self._depth += 1
            elif self._depth:
                self._depth -= 1
                if not self._depth:
                    event = self._buffer[self._start : at + 1]
                    del self._buffer[: at + 1]
                    self._scanned = 0
                    yield parse_json(event)
        self._scanned = max(self._scanned, len(self._buffer))

    def _next_mark(self) -> int | None:
        marks = self._MARK_IN_STRING if self._in_string else self._MARK
        found = marks.search(self._buffer, self._scanned)
        return found.start() if found else None


class AwsEvents:
    """AWS's binary event stream. An event comes as `{its type: its payload}`, as in boto3."""

    _PRELUDE = struct.Struct(">II4x")  # The lengths of the frame and of its headers; a checksum.
    _CHECKSUM = 4
    _EVENT_TYPE = re.compile(rb"\x0b:event-type\x07\x00(.)", re.DOTALL)

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[object]:
        self._buffer += data
        start = self._PRELUDE.size
        while len(self._buffer) >= start:
            length, headers = self._PRELUDE.unpack_from(self._buffer)
            length = max(length, start + self._CHECKSUM)  # So that a bad frame is passed over.
            if len(self._buffer) < length:
                return
            frame = bytes(self._buffer[: length - self._CHECKSUM])
            del self._buffer[:length]
            if header := self._EVENT_TYPE.search(frame, start, start + headers):
                kind = frame[header.end() : header.end() + ord(header[1])].decode("latin-1")
                yield {kind: parse_json(frame[start + headers :])}


def framing_for(first_byte: bytes) -> Framing:
    """By the body itself, since gateways are careless with its content type."""
    if first_byte == b"\0":  # The top byte of a length under 16 MB.
        return AwsEvents()
    return JsonObjects() if first_byte in b"[{" else ServerSentEvents()
