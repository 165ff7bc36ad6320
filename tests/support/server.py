"""A model server on loopback whose replies are scripted, for the real clients to talk to.

    script = [Reply(calls=[Call("fetch", {"url": "a"})]), Reply("Done.")]
    with ModelServer(script) as server:
        ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="x", max_retries=0)
        ChatAnthropic(model="claude-sonnet-4-5", base_url=server.origin, api_key="x")
        OpenAI(model="gpt-4o", api_base=server.url, api_key="x", max_retries=0)  # LlamaIndex
        ...
    assert len(server.requests) == 2
    assert server.requests[0].usage.input == 12

It speaks OpenAI's chat completions, Responses and embeddings, and Anthropic's messages, plain and
streamed. As at OpenAI, a chat stream reports usage only if `stream_options` asks for it.

A script is a list of replies, whose last is repeated for ever, or a function from a `Request` to a
reply, which is called in many threads at once. A string stands for `Reply(text)`. Embeddings take
no part in it and are recorded apart, in `server.embeddings`. Each tool call gets a new id. After
`limit` requests every further one gets HTTP 400, so that an agent that nothing stops still ends.

A token is a word: text such as `"word " * 500` counts as it does in tiktoken, and other text
lower. A reply's text is cut at the request's `max_tokens`. For exact figures, give `Tokens`.

    Reply("Hi", usage=Tokens(input=1000, output=50, cached=800))    # fixed usage
    Reply("Hi", usage=None)                                         # billed, but not reported
    Reply(calls=[Call("fetch", '{"url": ')])                        # a raw argument string
    Reply(status=429)                                               # an HTTP error, not billed
    Reply("Hi", delay=0.2)                                          # a slow answer
    Reply("word " * 5000, pace=0.001)    # a long stream: see `Request.sent` and `.hung_up`
"""

import contextlib
import json
import multiprocessing.connection
import socket
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus

from tests.support import wire


@dataclass(frozen=True)
class Call:
    name: str
    args: object = field(default_factory=dict)
    """A JSON value, or a string that is sent as it is."""
    id: str | None = None

    @property
    def arguments(self):
        return self.args if isinstance(self.args, str) else json.dumps(self.args)


@dataclass(frozen=True)
class Tokens:
    """`input` includes cache reads and writes, and `output` reasoning. None is counted."""

    input: int | None = None
    output: int | None = None
    cached: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour."""
    reasoning: int = 0


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[Call] = ()
    usage: Tokens | None = Tokens()
    status: int = 200
    delay: float = 0
    """Seconds before the first byte."""
    pace: float = 0
    """Seconds between the events of a stream, which carry a word each."""
    model: str | None = None
    """The model that the response names, if not the one asked for."""
    service_tier: str | None = None
    cut: bool = False
    """The text stopped at the request's limit. The server sets this."""


@dataclass
class Request:
    index: int
    path: str
    body: dict
    headers: dict
    usage: Tokens | None = None
    """What a provider would bill: None for an error, and only what was sent of a cut stream."""
    sent: int = 0
    """Words of a streamed text that were written to the socket."""
    hung_up: bool = False
    done: threading.Event = field(default_factory=threading.Event)
    """Set when the reply is over, whole or cut."""

    @property
    def model(self):
        return self.body.get("model")

    @property
    def stream(self):
        return bool(self.body.get("stream"))

    @property
    def messages(self):
        found = self.body.get("messages", self.body.get("input", []))
        return [{"role": "user", "content": found}] if isinstance(found, str) else found

    @property
    def max_tokens(self):
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return next(filter(None, map(self.body.get, names)), None)

    @property
    def turn(self):
        """Tool-calling or other replies already in the history: a script's place in one run."""
        mine = [
            m.get("role") == "assistant" or m.get("type") == "function_call" for m in self.messages
        ]
        return sum(now and not before for before, now in zip([False, *mine], mine, strict=False))


def count_words(value):
    """The words in the strings of a JSON value, without the protocol's own labels."""
    if isinstance(value, str):
        return len(value.split())
    if isinstance(value, dict):
        labels = ("role", "type", "id", "tool_call_id", "tool_use_id", "call_id")
        return sum(count_words(item) for key, item in value.items() if key not in labels)
    return sum(map(count_words, value)) if isinstance(value, list) else 0


class ModelServer:
    def __init__(self, script=("Done.",), *, limit=50):
        self.script = script
        self.limit = limit
        self.requests = []
        self.embeddings = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._connections = {}
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{self.origin}/v1"
        self._acceptor = threading.Thread(target=self._accept, name="model-server", daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        if self._closed.is_set():
            return
        self._closed.set()
        socket.create_connection(self._listener.getsockname()).close()  # Wakes `accept`.
        self._acceptor.join()
        self._listener.close()
        for connection, thread in self._connections.copy().items():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join(1)

    def _accept(self):
        while True:
            connection, _ = self._listener.accept()
            if self._closed.is_set():
                connection.close()
                return
            thread = threading.Thread(
                target=self._serve, args=[connection], name="model-server", daemon=True
            )
            self._connections[connection] = thread
            thread.start()

    def _serve(self, connection):
        with connection, connection.makefile("rb") as reader, contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while line := reader.readline():
                headers = {}
                while header := reader.readline().decode().strip():
                    name, _, value = header.partition(":")
                    headers[name.lower()] = value.strip()
                length = int(headers.get("content-length", 0))
                body = reader.read(length)
                if len(body) < length:
                    break
                path = line.split()[1].decode().partition("?")[0]
                self._handle(connection, path, json.loads(body or "{}"), headers)
        del self._connections[connection]

    def _handle(self, connection, path, body, headers):
        embedding = path.endswith("/embeddings")
        log = self.embeddings if embedding else self.requests
        with self._lock:
            request = Request(len(log), path, body, headers)
            log.append(request)
        try:
            if embedding:
                request.usage = Tokens(sum(map(_length, wire.inputs(request))), 0)
                _send(connection, 200, wire.embeddings(request))
            else:
                self._answer(connection, request)
        except OSError:
            request.hung_up = True
            raise
        finally:
            request.done.set()

    def _reply_to(self, request):
        if request.index >= self.limit:
            return Reply(f"The scripted server answers {self.limit} requests.", status=400)
        if callable(self.script):
            reply = self.script(request)
        else:
            reply = self.script[min(request.index, len(self.script) - 1)]
        reply = Reply(reply) if isinstance(reply, str) else reply
        calls = [
            replace(call, id=call.id or f"call_{self.origin[-5:]}_{request.index}_{place}")
            for place, call in enumerate(reply.calls)
        ]
        text = "".join(wire.words(reply.text)[: request.max_tokens])
        model = reply.model or request.model
        return replace(reply, text=text, calls=calls, model=model, cut=text != reply.text)

    def _answer(self, connection, request):
        reply = self._reply_to(request)
        if reply.status == 200:
            request.usage = _bill(request, reply)
        self._closed.wait(reply.delay)
        if reply.status != 200:
            error = {"type": "scripted_error", "message": reply.text or "A scripted error."}
            _send(connection, reply.status, {"type": "error", "error": error})
            return
        whole, events = wire.FORMATS[request.path.rpartition("/")[2]]
        if reply.usage is not None:
            reply = replace(reply, usage=request.usage)
        if request.stream:
            self._stream(connection, request, reply.pace, events(request, reply))
        else:
            _send(connection, 200, whole(request, reply))

    def _stream(self, connection, request, pace, events):
        connection.sendall(_head(200, "text/event-stream", "transfer-encoding: chunked"))
        try:
            for event in events:
                # A client sends nothing in mid-reply, so a readable socket is a closed one.
                if pace and multiprocessing.connection.wait([connection], pace):
                    raise ConnectionResetError
                data = event.encode()
                connection.sendall(b"%x\r\n%b\r\n" % (len(data), data))
                request.sent += isinstance(event, wire.Word)
        except OSError:
            request.usage = replace(request.usage, output=request.sent)
            raise
        connection.sendall(b"0\r\n\r\n")


def _length(text):
    return count_words(text) if isinstance(text, str) else len(text)


def _bill(request, reply):
    given = reply.usage or Tokens()
    if given.input is None:
        prompt = [request.messages, *map(request.body.get, ("system", "instructions", "tools"))]
        given = replace(given, input=count_words(prompt) + 3 * len(request.messages))
    if given.output is None:
        words = count_words([reply.text, *([call.name, call.arguments] for call in reply.calls)])
        given = replace(given, output=words * (request.body.get("n") or 1) + given.reasoning)
    return given


def _head(status, content_type, framing):
    return (
        f"HTTP/1.1 {status} {'OK' if status == HTTPStatus.OK else 'Error'}\r\n"
        f"content-type: {content_type}\r\nretry-after-ms: 1\r\n{framing}\r\n\r\n"
    ).encode()


def _send(connection, status, document):
    body = json.dumps(document).encode()
    connection.sendall(_head(status, "application/json", f"content-length: {len(body)}") + body)
