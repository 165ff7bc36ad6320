"""What each provider's API has in common. It does no I/O, and no body makes it raise."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from agentguard.engine.messages import Message, ModelReply
from agentguard.providers.drafts import Draft
from agentguard.providers.fields import Json, fields, items, pick, positive, string
from agentguard.providers.framing import DONE, Framing, framing_for
from agentguard.providers.requests import CACHE_KEYS, ModelRequest, asks_cache
from agentguard.providers.usage import read_bill, read_dollars

Headers = Mapping[str, str]
"""A response's, with names in lower case or of any case."""

NO_HEADERS: Headers = {}

_URL = re.compile(r"(?:(\w+://)(?:[^/?#]*@)?([^/?#]*))?([^?#]*)")


class Api:
    path: ClassVar[re.Pattern[str]]
    """Found in the path of each of its requests."""
    answer_has_fees: ClassVar[bool] = True
    """Its usage may leave out something that only the answer shows."""

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        """None if the body is not this API's."""
        raise NotImplementedError

    def with_output_limit(self, url: str, body: Json, tokens: int, renamed: bool = False) -> Json:
        """A copy of the body with this limit. `renamed` is for a server that rejected its name."""
        return body

    def takes_limit(self, url: str) -> bool:
        return True

    def least_output(self, body: Json) -> int:
        """The lowest limit that the provider accepts for this request."""
        return 1

    def read_reply(
        self, body: object, headers: Headers = NO_HEADERS, *, only_bill: bool = False
    ) -> ModelReply:
        """Read a whole response, as JSON or as an SDK's object, or only enough to price it."""
        reply = read_bill(body)
        if not only_bill or reply.usage is None or self.answer_has_fees:
            self.read_answer(fields(body), reply)
        reply.cost = reply.cost or read_dollars(headers.get("x-litellm-response-cost"))
        reply.signed_local |= headers.get("server") == "llama.cpp"
        return reply

    def read_answer(self, body: Json, reply: ModelReply) -> None:
        """Add the message to `reply`, with whatever else is this API's own."""

    def stream_reader(self, headers: Headers = NO_HEADERS) -> "StreamReader":
        return StreamReader(self, headers)

    def read_event(self, event: Json, draft: Draft) -> None:
        """Add one event of a stream to `draft`."""
        read_whole(event, draft)


class StreamReader:
    def __init__(self, api: Api, headers: Headers) -> None:
        self._api, self._headers = api, headers
        self._framing: Framing | None = None
        self._draft = Draft()

    def feed(self, data: bytes) -> str:
        """Take any piece of the decompressed body. Returns its text, reasoning and arguments."""
        if self._framing is None:
            if not (data := data.lstrip(b" \t\r\n\xef\xbb\xbf")):  # With a byte order mark.
                return ""
            self._framing = framing_for(data[:1])
        for event in self._framing.feed(data):
            if isinstance(event, dict):
                self._api.read_event(event, self._draft)
            elif event is DONE:
                self._draft.finished = True
        return self._draft.take_new()

    @property
    def finished(self) -> bool:
        """The last event has been fed. Gemini marks none as the last: its body just ends."""
        return self._draft.finished

    @property
    def has_calls(self) -> bool:
        return self._draft.calls > 0

    def reply(self) -> ModelReply:
        """Call it once, when the stream has ended or was cut."""
        self.feed(b"\n\n")  # The last event may lack its blank line.
        draft = self._draft
        reply = self._api.read_reply(draft.body, self._headers)
        reply.message = reply.message or draft.message()
        reply.partial = not (draft.stopped or draft.finished)
        return reply


def read_whole(event: Json, draft: Draft) -> None:
    """Take an event that is the whole response, as from a server that ignores `stream`."""
    draft.body = event
    draft.stopped = draft.finished = True


def split_url(url: str) -> tuple[str, str]:
    """The address without a password or a query, where keys travel; and its path."""
    scheme, host, path = _URL.findall(url)[0]
    return scheme + host + path, path


def new_request(
    url: str,
    body: Json,
    model: str,
    provider: str,
    sources: Sequence[Any],
    convert: Callable[[Any], Message],
) -> ModelRequest:
    """A request with the fields that most APIs spell alike."""
    return ModelRequest(
        model,
        sources,
        convert,
        items(body.get("tools")),
        provider,
        split_url(url)[0],
        service_tier=string(body.get("service_tier")) or None,
        asks_cache=asks_cache([body, *items(body.get("system")), *items(body.get("messages"))]),
        streams=body.get("stream") is True,
    )


def largest_limit(*limits: object) -> int | None:
    return max(filter(None, map(positive, limits)), default=None)


def note_structure(request: ModelRequest, schema: object, forces_tool: bool) -> None:
    """Mark a request whose reply can only be data: by a schema, or by its one, forced tool."""
    if schema and not request.tools:
        request.structured, request.tools = True, [schema]  # The schema is billed as input.
    elif forces_tool and len(request.tools) == 1 and request.sources:
        # A forced tool that gets answers is an agent's, and the loop rules must see it.
        request.structured = request.convert(request.sources[-1]).role != "tool"


def without_breakpoints(message: Any) -> Any:
    """Clients move cache breakpoints along at each turn, which does not make a message new."""
    content = pick(message, "content")
    if not isinstance(content, list):
        return message
    blocks = [
        {key: value for key, value in block.items() if key not in CACHE_KEYS}
        if isinstance(block, dict) and not CACHE_KEYS.isdisjoint(block)
        else block
        for block in content
    ]
    if len(blocks) == 1 and pick(blocks[0], "type") == "text":  # A string, until it was marked.
        return {**message, "content": pick(blocks[0], "text")}
    return {**message, "content": [block for block in blocks if block]}


def split_results(message: Any, is_result: Callable[[Any], object]) -> list[Any]:
    """A message for each tool result in `message`, then one for the rest of it."""
    blocks = items(pick(message, "content"))
    parts = [[block] for block in blocks if is_result(block)]
    if not parts:
        return [message]
    parts.append([block for block in blocks if not is_result(block)])
    return [{**message, "content": part} for part in parts if part]
