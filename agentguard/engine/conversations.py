"""Which earlier reply a request follows from, whichever agent or invocation gave it.

The answer decides what adds up to one line of work, and shows loops that no one agent contains.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agentguard.engine.assignments import SHORTEST_TASK, assignment, before_asides, handoff
from agentguard.engine.complaints import complaint_in, is_from_a_program
from agentguard.engine.hashing import digest
from agentguard.engine.messages import Message
from agentguard.engine.tool_names import is_handoff
from agentguard.engine.turns import Assignment, Cue, Turn

K = TypeVar("K")
V = TypeVar("V")

_KEPT_LINES = 512
_KEPT_REPLIES = 256
_KEPT_TASKS = 8  # Rows may well hold duplicates, but seldom within a few of each other for long.
_TAIL = 32  # The last reply may be followed by many results.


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
    report: str = ""
    """The reply of another agent, or to another prompt, that its prompt was built from."""
    gathers: bool = False
    """It has read more than the last supervisor. A judge of one answer after another has not."""
    stale: int = 0
    relayed: int = 0
    unusable: int = 0
    complaint: str = ""
    """What its prompt said against the reply before."""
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

    def extent(self) -> tuple[int, int]:
        return self.size, len(self.last)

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
        if (self.first != other.first and self.last.strip() == reply) or self.echoes(other):
            return True
        pairs = (self.last, other.last), (self.first, other.first)
        return any(now.count(reply) > before.count(reply) for now, before in pairs)

    def echoes(self, other: "Exchange") -> bool:
        """Whether `other` was passed a sentence and said it back, and this prompt quotes it too."""
        reply = other.reply
        if reply != other.report or (self.first, self.last) == (other.first, other.last):
            return False
        # A lone word may be a label that every template lists.
        return reply in self.last and (reply[-1] in ".!?" or reply.count(" ") > 1)


class Conversations:
    """A run's recent exchanges. Its owner serialises the calls."""

    def __init__(self) -> None:
        self.latest: Exchange | None = None
        """The one that was answered last."""
        self._by_reply: dict[int, Exchange] = {}
        self._by_task: dict[int, Exchange] = {}
        self._supervisor_read = 0, 0
        """The `extent` of the last prompt whose reply gave out work."""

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
            if is_handoff((call := own.turn.actions[0]).tool):
                new.assignment = handoff(call, own)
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
        return len(latest.reply) >= SHORTEST_TASK and latest.reply in result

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
            self._read_latest(new, tail, latest)
        written = _written_on(new, tail, latest) if latest else ""
        before = latest if new.report or written else continued
        if before is None:
            return self._same_task(new, request)
        heard = [written] if written else _input(request.added or tail[-1:])
        if new.report and new.last.strip() != new.report and new.echoes(before):
            heard.insert(0, new.first)  # Each new judge may well agree with a draft.
        relayed = new.first != before.first if written else bool(new.report)
        new.follow(before, heard, relayed=relayed)
        new.complaint = complaint_in(heard[-1], before.reply) if heard else ""
        new.unusable = _unusable(new, before, request)
        # To whoever reads an agent's answer, all the work behind it is one step.
        return max(steps, before.opened_at)

    def _read_latest(self, new: Exchange, tail: list[Message], latest: Exchange) -> None:
        """The latest reply, from another conversation, may be its task or a report to it."""
        new.assignment = assignment(new, tail, latest)
        if new.assignment is not None:
            self._supervisor_read = latest.extent()
        if tail and tail[-1].role in ("system", "tool") and new.first != latest.first:
            text = before_asides(tail)
            new.last = text if latest.reply and latest.reply in text else new.last
        if new.holds(latest):
            new.report = latest.reply
            new.gathers = new.extent() > self._supervisor_read > (0, 0)

    def _continued(self, new: Exchange, tail: list[Message]) -> Exchange | None:
        """The exchange whose reply is the last one in the prompt."""
        for at in reversed(range(len(tail))):
            if tail[at].role == "assistant":
                new.quoted = reply = tail[at].text.strip()
                latest = self.latest
                if latest and latest.complaint and (latest.last, latest.reply) == (new.last, reply):
                    return latest  # A retry that keeps only the last attempt.
                if at and (found := self._by_reply.get(hash((tail[at - 1].text, reply)))):
                    return found
                # Its question was not kept as it was asked. An example's answer never changes.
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


def _unusable(new: Exchange, before: Exchange, request: Request) -> int:
    """The replies in a row, up to that of `before`, that could not be used."""
    added = request.added or ()
    # It was asked again with nothing new, as when it wrote prose where a call was required.
    if before.rejected or (request.has_tools and len(added) == 1 and added[0].role == "assistant"):
        return before.unusable + 1
    if not new.complaint:
        return 0

    def task() -> str:
        return "\n".join(_input([request.message(at) for at in range(min(request.size, 2))]))

    goes_on = new.structured or is_from_a_program(
        new.complaint, before.complaint, before.reply, task
    )
    return before.unusable + 1 if goes_on else 1


def _keep(recent: dict[K, V], key: K, value: V, size: int) -> None:
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > size:
        del recent[next(iter(recent))]
