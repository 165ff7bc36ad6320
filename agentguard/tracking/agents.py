"""Which agent a turn belongs to. Loop rules count within a lane, never across lanes."""

from collections.abc import Sequence

from msgspec import Struct

from agentguard.engine.loops import LoopWatch
from agentguard.engine.messages import ToolCall
from agentguard.engine.records import SpanRecord
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn
from agentguard.runtime import faults
from agentguard.tracking.policy import Policy
from agentguard.tracking.prompts import Prompt

Ruling = tuple[Policy, Verdict]


class Proposal(Struct, eq=False):
    """A call of a lane's latest turn."""

    call: ToolCall
    tool: str
    turn: Turn
    index: int
    lane: "Lane"
    seat: "Seat"
    span: SpanRecord
    """The model call that proposed it or, if none did, its own span."""
    prompt: Prompt | None
    attempts: int = 0
    running: bool = False
    answered: bool = False
    failed: bool = False


class Lane:
    """One agent's turns, in order."""

    __slots__ = ("asked", "busy", "number", "prompt", "proposals", "reply", "side", "watches")

    def __init__(self, number: int) -> None:
        self.number = number
        self.watches: dict[Policy, LoopWatch] = {}
        self.prompt: Prompt | None = None
        self.proposals: list[Proposal] = []
        self.asked: dict[str, Proposal] = {}
        """The same, by id. A result with no id answers the last call that has none."""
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


class Seat(Struct, eq=False):
    """A place in the call tree where turns follow each other: an agent, or a parallel branch."""

    lane: Lane | None = None
    relay: Lane | None = None
    """Once an agent under this seat has handed off, the lane that its successors share."""
    aside: Prompt | None = None
    """The latest prompt that was no lane's turn: a wrapped call's, or a structured one."""


class Lanes:
    """A run's lanes and their open proposals. The run's lock guards them."""

    def __init__(self, turns: list[Turn]) -> None:
        self.main = Seat()
        self.by_call_id: dict[str, list[Proposal]] = {}
        self._turns = turns
        self._count = 0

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

    def latest(self, call_id: str) -> Proposal | None:
        found = self.by_call_id.get(call_id)
        return found[-1] if found else None

    def propose(
        self,
        lane: Lane,
        seat: Seat,
        calls: Sequence[ToolCall],
        reply: str,
        span: SpanRecord,
        policies: Sequence[Policy],
    ) -> list[Ruling]:
        """Start the lane's next turn."""
        rulings, stopped, turn = [], False, None
        for policy in policies:
            watch = lane.watches.get(policy) or lane.watch(policy)
            if verdict := watch.propose(calls, reply, span.id, span.step or 0):
                rulings.append((policy, verdict))
                stopped |= policy.enforces
            turn = turn or watch.turn
        assert turn is not None
        self._turns.append(turn)
        if stopped:  # It never reaches the caller, whose retry still answers the turn before.
            return rulings
        by_call_id = self.by_call_id
        for old in lane.proposals:
            if old.call.id and len(found := by_call_id.pop(old.call.id)) > 1:
                by_call_id[old.call.id] = [other for other in found if other is not old]
        lane.reply, lane.side, lane.proposals, lane.asked = reply, None, [], {}
        for index, call in enumerate(calls):
            tool = turn.actions[index].tool
            proposal = Proposal(call, tool, turn, index, lane, seat, span, lane.prompt)
            lane.proposals.append(proposal)
            lane.asked[call.id] = proposal
            if call.id:
                by_call_id.setdefault(call.id, []).append(proposal)
        return rulings

    def answer(self, proposal: Proposal, result: object, failed: bool) -> bool:
        """Show the loop rules a result, and say whether any of them takes it for an error."""
        proposal.answered, proposal.failed = True, failed
        reads_as_error = failed
        for watch in proposal.lane.watches.values():
            turn = watch.turn
            if turn is not None and turn.span_id == proposal.span.id:
                try:
                    watch.answer(proposal.index, result, failed)
                except Exception as error:
                    faults.bug("a ToolRule's is_error", error)
                reads_as_error |= turn.actions[proposal.index].failed
        self._turns.append(proposal.turn)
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
        prompts = {proposal.prompt for proposal in self.open_proposals()}
        return sum(prompt.total.size for prompt in prompts if prompt)

    def release(self) -> None:
        """Let go of the prompts of a run that nothing can continue."""
        for proposal in self.open_proposals():
            proposal.lane.proposals, proposal.lane.asked = [], {}
        self.by_call_id.clear()
        self.main = Seat()
