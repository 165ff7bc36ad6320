"""Which earlier reply a request follows from, whichever agent or invocation gave it.

The answer decides what adds up to one line of work, and shows loops that no one agent contains.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import orjson
from msgspec import Struct
from msgspec.structs import replace

from agentguard.engine.hashing import digest
from agentguard.engine.messages import Message
from agentguard.engine.turns import Assignment, Cue, Turn

K = TypeVar("K")
V = TypeVar("V")

_KEPT_LINES = 512
_KEPT_REPLIES = 256
_KEPT_TASKS = 8  # Rows may well hold duplicates, but seldom within a few of each other for long.
_TAIL = 32  # The last reply may be followed by many results.
_COMPLAINT_LENGTH = 200
_SHORTEST_TASK, _LONGEST_ORDER = 8, 20_000

_STRING_VALUE = re.compile(r':\s?("(?:[^"\\]++|\\.)*+")')
_COMPLAINT = re.compile(
    r"""\b(?:error|failed|unable|could\ not|couldn't|cannot)\ (?:while\ |to\ |be\ )?pars
      | \b(?:invalid|malformed|not\ (?:a\ )?valid)\ (?:json|format|response|reply|output|action)
      | \b(?:validation|pars(?:e|ing)|format(?:ting)?|JSONDecode)\ ?error
      | (?:not|n't)\ (?:match|follow|conform\ to)\ the\ (?:\w+\ )?(?:schema|format)
      | ^(?:please\ )?(?:respond|reply|answer)\ (?:only\ )?(?:with|in)\ (?:valid\ )?json
        (?:\ only)?\W*\Z
      | OutputParserException | \bexpecting\ (?:value|property|'.') | \bunterminated\ string
      | \bunexpected\ token | \bextra\ data: | \bfield\ required | \bis\ a\ required\ property""",
    re.VERBOSE | re.IGNORECASE,
)


class Standing(Struct):
    """What the call tree says of a request."""

    step: int
    """Its step in its invocation, which `Conversations.open` raises to that in its conversation."""
    order: int
    begun: int
    """The `order` at which its invocation began, or -1 for one branch of a fan-out."""
    spawned: int


class Request(Struct):
    size: int
    message: Callable[[int], Message]
    """Gives one of its `size` messages, so that only those which matter are read."""
    added: Sequence[Message] | None
    """What it adds to its agent's last prompt, if it is known to go on from there."""
    structured: bool
    has_tools: bool
    standing: Standing


class Exchange(Struct, eq=False):
    """One request and its reply. It holds no earlier exchange, so a long run keeps few."""

    first: str = ""
    """The text of the prompt's first message, if that sets the speaker's role."""
    last: str = ""
    """That of its last. Both are kept only while this is the run's latest exchange."""
    size: int = 0
    structured: bool = False
    order: int = 0
    step: int = 0
    opened_at: int = 0
    """The step at which its agent took up the question that it is working on."""
    task: int | None = None
    """The hash of the prompt that opened its line of work."""
    quoted: str | None = None
    """The last reply within its prompt."""
    grown: bool = False
    read_report: bool = False
    stale: int = 0
    relayed: int = 0
    unusable: int = 0
    said: dict[object, int] = {}
    """Where each line of the conversation first stood. Its branches share this."""
    position: int = 0
    assignment: Assignment | None = None
    turn: Turn | None = None
    reply: str = ""
    rejected: bool = False
    """The framework could not parse the reply."""

    def cue(self, spawned: int = 0) -> Cue:
        return Cue(self.step, spawned, self.stale, self.relayed, self.unusable)

    def follow(self, before: "Exchange", heard: Sequence[str], *, relayed: bool = False) -> None:
        """Go on from `before`, whose reply and results are now final, with the input `heard`."""
        said, position = before.said, before.position
        self.said, self.position = said, position + 1
        actions = before.turn.actions if before.turn else ()
        lines: list[object] = [(each.key, each.result) for each in actions]
        lines = lines or [hash(before.reply)]
        places = [said.setdefault(line, position) for line in (*lines, *map(hash, heard))]
        while len(said) > _KEPT_LINES:
            del said[next(iter(said))]
        if max(places) < position:
            self.stale, self.relayed = before.stale + 1, before.relayed + relayed

    def holds(self, other: "Exchange") -> bool:
        """Whether the prompt was built from `other`'s reply, and not just from a like template."""
        reply = other.reply
        if not reply or (reply not in self.last and reply not in self.first):
            return False
        if self.first != other.first and self.last.strip() == reply:
            return True
        pairs = (self.last, other.last), (self.first, other.first)
        return any(now.count(reply) > before.count(reply) for now, before in pairs)


class Conversations:
    """A run's recent exchanges. Its owner serialises the calls."""

    def __init__(self) -> None:
        self.latest: Exchange | None = None
        """The one that was answered last."""
        self._by_reply: dict[int, Exchange] = {}
        self._by_task: dict[int, Exchange] = {}

    def open(self, request: Request, own: Exchange | None) -> Exchange:
        """Place a request. `own` is its agent's last exchange."""
        standing = request.standing
        new = Exchange(size=request.size, structured=request.structured, order=standing.order)
        if request.size:
            first = request.message(0)
            new.first = first.text if first.role == "system" else ""
            new.last = request.message(-1).text
        if own is not None and own.turn is not None and own.turn.actions:
            new.follow(own, _input(request.added or ()))
            new.step = max(own.step + 1, standing.step)
            new.opened_at, new.task = own.opened_at, own.task
        else:
            new.step = new.opened_at = max(self._place(new, request, own) + 1, standing.step)
        standing.step = new.step
        return new

    def close(self, exchange: Exchange, turn: Turn, reply: str) -> None:
        if (older := self.latest) is not None:
            older.first = older.last = ""  # They may be whole documents.
        exchange.turn, exchange.reply, self.latest = turn, reply.strip(), exchange
        _keep(self._by_reply, hash((exchange.last, exchange.reply)), exchange, _KEPT_REPLIES)
        if exchange.task is not None:
            _keep(self._by_task, exchange.task, exchange, _KEPT_TASKS)

    def is_report(self, result: str, asker: Exchange | None) -> bool:
        """Whether a tool's result passes on an answer that came after `asker` proposed the call.

        Where tools are not seen to run, this is the only sign that one of them called a model.
        """
        latest = self.latest
        if latest is None or latest is asker or latest.turn is None or latest.turn.actions:
            return False
        return len(latest.reply) >= _SHORTEST_TASK and latest.reply in result

    def take_over(self, answer: Exchange) -> None:
        """Begin with the last answer of another run, whose steps stay that run's."""
        if answer.turn is not None and not answer.turn.actions:
            self.close(replace(answer, step=0, opened_at=0, task=None), answer.turn, answer.reply)

    def _place(self, new: Exchange, request: Request, own: Exchange | None) -> int:
        """Tie a request that answers no call to what it follows, and give the steps before it."""
        tail = [request.message(at) for at in range(max(request.size - _TAIL, 0), request.size)]
        continued = self._continued(new, tail)
        if own is not None and request.added is not None:
            continued = own
        new.grown = continued is not None or (own is not None and new.size > own.size)
        latest, steps = self.latest, continued.step if continued else 0
        if latest is not None and not (continued is latest and new.first == latest.first):
            new.assignment = _assignment(new, tail, latest)
            new.read_report = new.holds(latest)
        written = _written_on(new, tail, latest) if latest else ""
        before = latest if new.read_report or written else continued
        if before is None:
            return self._same_task(new, request)
        heard = [written] if written else _input(request.added or tail[-1:])
        new.follow(before, heard, relayed=new.first != before.first if written else new.read_report)
        if _could_not_use(before, request, heard):
            new.unusable = before.unusable + 1
        # To whoever reads an agent's answer, all the work behind it is one step.
        return max(steps, before.opened_at)

    def _continued(self, new: Exchange, tail: list[Message]) -> Exchange | None:
        """The exchange whose reply is the last one in the prompt."""
        for at in reversed(range(len(tail))):
            if tail[at].role == "assistant":
                new.quoted = reply = tail[at].text.strip()
                if at and (found := self._by_reply.get(hash((tail[at - 1].text, reply)))):
                    return found
                # Its question was not kept as it was asked. An example's answer never changes.
                latest = self.latest
                if latest and reply and latest.reply == reply != latest.quoted:
                    return latest
                break
        return None

    def _same_task(self, new: Exchange, request: Request) -> int:
        messages = map(request.message, range(request.size))
        new.task = hash(tuple([(each.text, *map(_media, each.attachments)) for each in messages]))
        before = self._by_task.get(new.task)
        if before is None:
            return 0
        if before.rejected:
            new.unusable = before.unusable + 1
        return before.step if before.order < request.standing.begun else 0


def _media(attachment: Sequence[object]) -> object:
    data = attachment[1]
    return data if isinstance(data, str | bytes) else digest(data)


def _input(messages: Sequence[Message]) -> list[str]:
    """A new picture makes a new line, whatever text comes with it."""
    return [
        each.text + "".join(str(hash(_media(item))) for item in each.attachments)
        for each in messages
        if each.role in ("user", "system")
    ]


def _written_on(new: Exchange, tail: list[Message], before: Exchange) -> str:
    """What a transcript has gained, if it quotes the reply to `before` in a message of the user's.

    The program keeps it as one growing text, or as a group's messages with their speakers' names.
    """
    if not before.reply or not before.last:
        return ""
    if new.size == before.size and new.last.startswith(before.last):
        gained = new.last[len(before.last) :]
    elif new.size == before.size + 1 > 1 and tail[-2].text == before.last:
        gained = new.last if tail[-1].role == "user" and new.last.strip() != before.reply else ""
    else:
        return ""
    return gained if before.reply in gained else ""


def _could_not_use(before: Exchange, request: Request, heard: list[str]) -> bool:
    if before.rejected or (heard and _COMPLAINT.search(heard[-1], 0, _COMPLAINT_LENGTH)):
        return True
    # It was asked again with nothing new, as when it wrote prose where a call was required.
    added = request.added or ()
    return request.has_tools and len(added) == 1 and added[0].role == "assistant"


def _assignment(new: Exchange, tail: list[Message], supervisor: Exchange) -> Assignment | None:
    """What the latest reply gave this request to do, if it did."""
    if not tail or not supervisor.reply or (supervisor.turn and supervisor.turn.actions):
        return None
    task, order, after_report = new.last.strip(), supervisor.reply, supervisor.read_report
    if supervisor.structured:
        spelt_out = any(len(text) >= _SHORTEST_TASK and text in task for text in _strings(order))
    else:
        spelt_out = supervisor.grown and len(task) >= _SHORTEST_TASK and task in order
    if spelt_out:
        return Assignment(digest(task), True, after_report)
    if supervisor.structured and (tail[-1].role == "assistant" or new.last == supervisor.last):
        return Assignment(digest(order), False, after_report and supervisor.grown)
    return None


def _strings(reply: str) -> Iterator[str]:
    """The strings in the JSON of a structured reply."""
    for literal in _STRING_VALUE.findall(reply, 0, _LONGEST_ORDER):
        with suppress(ValueError):
            yield orjson.loads(literal).strip()


def _keep(recent: dict[K, V], key: K, value: V, size: int) -> None:
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > size:
        del recent[next(iter(recent))]
