"""A reply that is being put together from the events of a stream."""

from msgspec import Struct

from agentguard.engine.messages import Attachment, Message, ToolCall
from agentguard.providers.fields import Json, fields, string
from agentguard.providers.wire import read_args


class _DraftCall(Struct):
    id: str
    name: str
    arguments: list[str]


class Draft:
    def __init__(self) -> None:
        self.body: Json = {}
        """What the events have said besides the message, in the form of a whole response."""
        self.stopped = False
        """The provider has said why the reply ends. Its usage may still follow."""
        self.finished = False
        """The stream's last event has come."""
        self.attachments: list[Attachment] = []
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_DraftCall] = []
        self._open_calls: dict[int | None, _DraftCall] = {}
        self._new: list[str] = []

    @property
    def calls(self) -> int:
        return len(self._calls)

    def add_text(self, piece: object) -> None:
        self._add(self._text, piece)

    def add_reasoning(self, piece: object) -> None:
        self._add(self._reasoning, piece)

    def add_unkept(self, piece: object) -> None:
        """A piece that is billed, but is not this reply's: that of another choice."""
        self._add([], piece)

    def add_call(self, index: object, call_id: object, name: object) -> None:
        """Begin a call, unless it is the one that is open at this place in the stream."""
        place, call_id, name = _place(index), string(call_id), string(name)
        call = self._open_calls.get(place)
        if call is None or (name and call_id not in ("", call.id)):
            call = self._open_calls[place] = _DraftCall(call_id, "", [])
            self._calls.append(call)
        call.name = call.name or name

    def add_arguments(self, index: object, piece: object) -> None:
        """Where no call is open, they are those of a tool that the provider runs."""
        call = self._open_calls.get(_place(index))
        self._add(self._reasoning if call is None else call.arguments, piece)

    def add_usage(self, usage: object, key: str = "usage") -> None:
        """Streams report totals so far, and may leave out or zero what they have said before."""
        if given := {name: count for name, count in fields(usage).items() if count}:
            self.body[key] = fields(self.body.get(key)) | given

    def _add(self, pieces: list[str], piece: object) -> None:
        if piece and isinstance(piece, str):
            pieces.append(piece)
            self._new.append(piece)

    def take_new(self) -> str:
        """The pieces that came since this was last called."""
        new = "".join(self._new)
        self._new.clear()
        return new

    def message(self) -> Message:
        calls = [ToolCall(c.id, c.name, read_args("".join(c.arguments) or {})) for c in self._calls]
        text, reasoning = "".join(self._text), "".join(self._reasoning)
        return Message("assistant", text, calls, attachments=self.attachments, reasoning=reasoning)


def _place(index: object) -> int | None:
    return index if isinstance(index, int) else None
