"""A sender's end of the pipe to the worker."""

import socket
import sys
from multiprocessing.connection import Client
from typing import Protocol


class Link(Protocol):
    def send_bytes(self, message: bytes, /) -> None: ...
    def poll(self, timeout: float, /) -> bool: ...
    def recv_bytes(self) -> bytes: ...
    def close(self) -> None: ...


class _SocketLink:
    """Speaks as a `multiprocessing` connection, which fails on a socket of gevent's.

    Such a socket works only in the thread that made it, so each use takes a duplicate.
    """

    def __init__(self, end: socket.socket) -> None:
        self._end = end

    def send_bytes(self, message: bytes, /) -> None:
        with self._end.dup() as end:
            end.sendall(len(message).to_bytes(4) + message)

    def poll(self, timeout: float, /) -> bool:
        with self._end.dup() as end:
            end.settimeout(timeout)
            try:
                end.recv(1, socket.MSG_PEEK)
            except TimeoutError:
                return False
        return True

    def recv_bytes(self, longest: int = 1 << 30) -> bytes:
        with self._end.dup() as end:
            size = int.from_bytes(_read(end, 4))
            if size > longest:
                raise OSError("bad message length")
            return _read(end, size)

    def close(self) -> None:
        self._end.close()

    __del__ = close


def _read(end: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := end.recv(size - len(data))):
            raise EOFError
        data += more
    return data


def open_link(address: str) -> Link:
    if sys.platform == "win32":
        return Client(address)
    link = _SocketLink(end := socket.socket(socket.AF_UNIX))
    end.settimeout(None)  # Whatever default the host has set.
    end.connect(address)
    return link
