"""Which agent a turn belongs to. Loop rules count within a lane, never across lanes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agentguard.engine.loops import LoopWatch
from agentguard.engine.messages import ToolCall
from agentguard.engine.spans import Span
from agentguard.engine.trips import Verdict
from agentguard.runtime import faults
from agentguard.tracking.policy import Policy
from agentguard.tracking.prompts import Prompt

Ruling = tuple[Policy, Verdict]

_MAX_UNREPORTED = 256


@dataclass(slots=True, eq=False)
class Proposal:
    """A call of a lane's latest turn."""

    call: ToolCall
    index: int
    lane: "Lane"
    seat: "Seat"
    span: Span
    """The model call that proposed it or, if none did, its own span."""
    prompt: Prompt | None
    attempts: int = 0
    running: bool = False
    answered: bool = False
    failed: bool = False


class Lane:
    """One agent's turns, in order."""

    __slots__ = ("busy", "number", "prompt", "proposals", "reply", "side", "watches")

    def __init__(self, number: int) -> None:
        self.number = number
        self.watches: dict[Policy, LoopWatch] = {}
        self.prompt: Prompt | None = None
        self.proposals: Sequence[Proposal] = ()
        self.reply = ""
        self.busy = False
        """A model call is in flight."""
        self.side: Seat | None = None
        """For tools that the program calls by itself between a proposal and the next turn."""

    @property
    def occupied(self) -> bool:
        return self.busy or any(proposal.running for proposal in self.proposals)

    def is_followed_by(self, prompt: Prompt) -> bool:
        """Whether a prompt that answers none of its calls is still this agent's next turn.

        Calls that were never run, then another prompt, are extraction from many documents.
        """
        ignored = self.proposals and not any(p.attempts or p.answered for p in self.proposals)
        return not self.occupied and (prompt.extends or not ignored)

    def hear(self, text: str, policies: Sequence[Policy]) -> None:
        for policy in policies:
            self.watch(policy).hear(text)

    def watch(self, policy: Policy) -> LoopWatch:
        watch = self.watches.get(policy)
        if watch is None:
            watch = self.watches[policy] = LoopWatch(policy.loop_limits, self.number)
        return watch

    def review(self) -> list[Ruling]:
        return [(policy, v) for policy, watch in self.watches.items() if (v := watch.review())]


class Seat:
    """A place in the call tree where turns follow each other: an agent, or a parallel branch."""

    __slots__ = ("aside", "lane", "relay")

    def __init__(self, lane: Lane | None = None) -> None:
        self.lane = lane
        self.relay: Lane | None = None
        """Once an agent under this seat has handed off, the lane that its successors share."""
        self.aside: Prompt | None = None
        """The latest prompt that was no lane's turn: a wrapped call's, or a structured one."""


class Lanes:
    """A run's lanes and their open proposals. The run's lock guards them."""

    def __init__(self, tell: Callable[..., None]) -> None:
        self.main = Seat()
        self.by_call_id: dict[str, list[Proposal]] = {}
        self._tell = tell
        self._count = 0
        self._unreported: dict[Lane, None] = {}

    def fresh(self, seat: Seat) -> Lane:
        """Put a new lane in `seat`. The old one lives on through its proposals."""
        seat.lane = Lane(self._count)
        self._count += 1
        return seat.lane

    def find(self, call_id: str | None, seat: Seat, *, to_run: bool) -> Proposal | None:
        """The open proposal with this id. Some providers reuse ids, so the nearest one wins."""
        found = self.by_call_id.get(call_id or "")
        if not found:
            return None
        if len(found) == 1:
            return found[0]
        return max(
            reversed(found),
            key=lambda p: (p.seat is seat, not p.attempts if to_run else not p.lane.busy),
        )

    def tool_of(self, call_id: str) -> str | None:
        found = self.by_call_id.get(call_id)
        return found[-1].call.label if found else None

    def propose(
        self,
        lane: Lane,
        seat: Seat,
        calls: Sequence[ToolCall],
        reply: str,
        span: Span,
        policies: Sequence[Policy],
    ) -> list[Ruling]:
        """Start the lane's next turn."""
        self._report(lane)
        rulings, stopped = [], False
        for policy in policies:
            if verdict := lane.watch(policy).propose(calls, reply, span.id, span.step or 0):
                rulings.append((policy, verdict))
                stopped |= policy.enforces
        self._touch(lane)
        # A stopped turn never reaches the caller, whose retry still answers the one before.
        if not stopped:
            self._withdraw(lane)
            proposals: list[Proposal] = []
            lane.reply, lane.side, lane.proposals = reply, None, proposals
            for index, call in enumerate(calls):
                proposals.append(Proposal(call, index, lane, seat, span, lane.prompt))
                if call.id:
                    self.by_call_id.setdefault(call.id, []).append(proposals[-1])
        return rulings

    def _withdraw(self, lane: Lane) -> None:
        for proposal in lane.proposals:
            if call_id := proposal.call.id:
                self.by_call_id[call_id].remove(proposal)
                if not self.by_call_id[call_id]:
                    del self.by_call_id[call_id]

    def answer(self, proposal: Proposal, result: object, failed: bool) -> bool:
        """Show the loop rules a result, and say whether any of them takes it for an error."""
        proposal.answered, proposal.failed = True, failed
        lane, reads_as_error = proposal.lane, failed
        for watch in lane.watches.values():
            if watch.turn is not None and watch.turn.span_id == proposal.span.id:
                try:
                    watch.answer(proposal.index, result, failed)
                except Exception as error:
                    faults.bug("a ToolRule's is_error", error)
                reads_as_error |= watch.turn.actions[proposal.index].failed
        self._touch(lane)
        return reads_as_error

    def deliver(self, lane: Lane, seat: Seat, policies: Sequence[Policy]) -> None:
        """A nested agent has ended. Its answer, if it gave one, is news to the agents around it."""
        if lane.reply and not lane.proposals:
            for outer in {seat.lane, seat.relay}:
                if outer is not None:
                    outer.hear(lane.reply, policies)

    def open_proposals(self) -> list[Proposal]:
        return [proposal for found in list(self.by_call_id.values()) for proposal in found]

    def prompt_bytes(self) -> int:
        """The size of the prompts that open proposals keep in memory."""
        return sum(prompt.size for prompt in {p.prompt for p in self.open_proposals()} if prompt)

    def release(self) -> None:
        """Let go of the prompts of a run that nothing can continue."""
        for proposal in self.open_proposals():
            proposal.lane.proposals = ()
        self.by_call_id.clear()
        self.main = Seat()

    def _touch(self, lane: Lane) -> None:
        self._unreported[lane] = None
        if len(self._unreported) > _MAX_UNREPORTED:
            self._report(next(iter(self._unreported)))

    def _report(self, lane: Lane) -> None:
        if lane in self._unreported:
            del self._unreported[lane]
            self._tell("turn_ended", next(iter(lane.watches.values())).turn)

    def report(self) -> None:
        """Hand the sinks each lane's latest turn."""
        for lane in list(self._unreported):
            self._report(lane)
