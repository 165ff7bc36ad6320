"""The worker's side of the pipe. It takes text at once, however far behind the scrubbing is."""

import importlib
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Listener, answer_challenge, deliver_challenge

import orjson

from agentguard.payloads import protocol
from agentguard.payloads.endpoint import BROKEN
from agentguard.payloads.transcript import Reason
from agentguard.privacy.options import ScrubOptions, find_model, model_missing

MAX_HELD_BYTES = 32 << 20
_NOTE_BYTES = 4 << 20  # Past the limit, room to say which texts were dropped.
_BYTES_PER_TEXT = 300  # What Python's objects add.


@dataclass(eq=False)
class Client:
    done: deque[tuple[int, dict[Reason, int]]] = field(default_factory=deque)
    problems: dict[Reason, str] = field(default_factory=dict)
    has_model: set[ScrubOptions] = field(default_factory=set)

    def news(self) -> protocol.Reply:
        """Each thing is told once. The scrubbing thread may be adding more."""
        done = [self.done.popleft() for _ in range(len(self.done))]
        return protocol.Reply(done, {why: self.problems.pop(why) for why in list(self.problems)})


@dataclass(eq=False)
class Batch:
    client: Client
    number: int
    options: ScrubOptions
    texts: list[tuple[protocol.Place, bytes]]
    withheld: Counter[Reason] = field(default_factory=Counter)
    size: int = 0
    done: threading.Event = field(default_factory=threading.Event)

    def withhold(self, reason: Reason) -> None:
        note = protocol.instead(reason)
        self.withheld[reason] += sum(not protocol.reason_of(payload) for _, payload in self.texts)
        self.texts = [(place, note) for place, _ in self.texts]

    def weigh(self) -> int:
        return sum(len(payload) + _BYTES_PER_TEXT for _, payload in self.texts)


class Inbox:
    def __init__(self, listener: Listener, key: str) -> None:
        self._listener = listener
        self._key = key.encode()
        self._changed = threading.Condition()
        self._arrived: list[Batch] = []
        self._held = 0
        self._closed = False
        self.clients: set[Client] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def take(self, timeout: float) -> list[Batch]:
        """The batches that came since the last call."""
        with self._changed:
            self._changed.wait_for(lambda: self._arrived, timeout)
            arrived, self._arrived = self._arrived, []
        return arrived

    def finish(self, batch: Batch) -> None:
        with self._changed:
            self._held -= batch.size
        batch.client.done.append((batch.number, dict(+batch.withheld)))
        batch.done.set()

    def close(self) -> bool:
        """Take no more, unless something has just come. A refused sender starts a new worker."""
        with self._changed:
            self._closed = not self._arrived
            return self._closed

    def _accept(self) -> None:
        while not self._closed:
            try:
                connection = self._listener.accept()
            except OSError:  # Out of descriptors, until a client leaves.
                time.sleep(0.1)
            else:
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: Connection) -> None:
        client = Client()
        try:
            with connection, suppress(*BROKEN):
                deliver_challenge(connection, self._key)
                answer_challenge(connection, self._key)
                self.clients.add(client)
                while True:
                    self._receive(client, connection.recv_bytes())
                    connection.send_bytes(orjson.dumps(tuple(client.news())))
        finally:
            self.clients.discard(client)

    def _receive(self, client: Client, request: bytes) -> None:
        if not request:
            return
        number, options, texts = protocol.read_batch(request)
        batch = Batch(client, number, ScrubOptions.from_json(options), list(texts))
        if batch.options not in client.has_model:
            importlib.invalidate_caches()  # `agentguard setup` may have run since the last batch.
            if find_model(batch.options):
                client.has_model.add(batch.options)
            else:
                client.problems["no_model"] = str(model_missing(batch.options))
                batch.withhold("no_model")
        with self._changed:
            if self._closed:
                raise EOFError
            if self._held + batch.weigh() > MAX_HELD_BYTES:
                batch.withhold("overload")
            if self._held > MAX_HELD_BYTES + _NOTE_BYTES:
                self.finish(batch)
                return
            batch.size = batch.weigh()
            self._held += batch.size
            self._arrived.append(batch)
            self._changed.notify()
        if request.endswith(protocol.AWAITED):
            batch.done.wait(protocol.AWAIT_SECONDS)
