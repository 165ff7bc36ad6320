"""A tool call: one that a model proposed, or else a step and an action of its own."""

from collections.abc import Mapping

from agentguard.engine.hashing import digest
from agentguard.engine.messages import ToolCall
from agentguard.engine.spans import Outcome
from agentguard.tracking.calls import Call, enforce
from agentguard.tracking.continuation import Clue
from agentguard.tracking.frames import NO_LABELS, Frame, error_text
from agentguard.tracking.lanes import Lane, Proposal, Seat
from agentguard.tracking.policy import Policy
from agentguard.tracking.run import Run

MAX_RETRIES = 25
"""Past this, running a failed call again is a loop, not a framework's retry."""


class ToolRun(Call):
    """Building one raises unless the tool's body may run.

    A call with no `call_id` is matched by name to the latest turn of its agent. `known=False`
    marks a name that no tool has. Pass `may_exit=False` where a `BaseException` could hang.
    """

    __slots__ = ("_call", "_fee", "_proposal")

    def __init__(
        self,
        parent: Frame | None,
        policy: Policy | None,
        name: str,
        args: object,
        call_id: str | None = None,
        *,
        known: bool = True,
        entry: bool = False,
        branch: bool = False,
        labels: Mapping[str, str] = NO_LABELS,
        may_exit: bool = True,
    ) -> None:
        self.is_open = False
        if not isinstance(name, str):
            raise TypeError(f"Pass the tool's name, not a {type(name).__name__}.")
        call = self._call = ToolCall(call_id or "", name, args, known)
        super().__init__(
            parent, policy, call.label, kind="tool", entry=entry, branch=branch, labels=labels
        )
        self._proposal: Proposal | None = None
        self._fee = 0
        self._start(lambda: _clue(call), may_exit=may_exit)

    def _begin(self, run: Run) -> None:
        with run.lock:
            seat = self.outer_seat(run)
            proposal = self._match(run, seat)
            if proposal is None:
                self._step = self._next_step()
            run.admit(self._step, may_exit=self._may_exit)
            if proposal is None:
                lane, seat = _own_lane(run, seat)
                enforce(run, lane.review())
            span = self._open_span(run)
            if proposal is not None and proposal.span.kind == "model":
                span.chosen_by = proposal.span.id
            run.tell("span_started", span)
            run.tell("text", span, "input", self._call.args)
            if proposal is None:
                enforce(run, run.lanes.propose(lane, seat, [self._call], "", span, run.policies))
                proposal = lane.proposals[0]
            proposal.attempts += 1
            proposal.running = True
            self._proposal = proposal
        self._reserve(run)

    def _match(self, run: Run, seat: Seat) -> Proposal | None:
        call = self._call
        if call.id:
            found = run.lanes.find(call.id, seat, to_run=True)
            if found and found.call.name == call.name:
                again = found.answered and not found.failed
                return None if again or found.attempts > MAX_RETRIES else found
        # A parallel branch or a retry has a seat of its own, inside the proposer's.
        frame: Frame | None = self
        while frame is not None:
            lane = frame.outer_seat(run).lane
            for proposal in lane.proposals if lane else ():
                if not proposal.attempts and proposal.call.name == call.name:
                    return proposal
            frame = frame.parent if frame.parent and frame.parent.kind is None else None
        return None

    def _reserve(self, run: Run) -> None:
        self._fee = 0
        rules = [policy.settings.tools.get(self._call.name) for policy in run.policies]
        fee = max([rule.fee_nanos if rule else 0 for rule in rules])
        if fee:
            self._hold = run.reserve(fee, self.labels)
            self._fee = fee

    def finish(self, result: object, *, failed: bool = False) -> None:
        """`failed` marks a result that the framework flags as an error."""
        if self.is_open:
            failed = self._answer(result, failed)
            self.note("output", result)
        self.close(outcome="error" if failed else None)

    def _answer(self, result: object, failed: bool) -> bool:
        if self.run is None or self._proposal is None:
            return failed
        with self.run.lock:
            return self.run.lanes.answer(self._proposal, result, failed)

    def _end(self, error: BaseException | None, outcome: Outcome) -> None:
        run, span, proposal = self.run, self._own_span, self._proposal
        if proposal is not None:
            proposal.running = False
            if outcome == "interrupted":
                proposal.attempts -= 1
            elif error is not None and outcome == "error":
                self._answer(error_text(error), True)
        if run is not None and span is not None and self._hold is not None:
            # A body that ran may have been billed, however it ended; a paused one runs again.
            span.nanos = 0 if outcome == "interrupted" else self._fee
            run.charge(span, self._hold)
        super()._end(error, outcome)


def _own_lane(run: Run, seat: Seat) -> tuple[Lane, Seat]:
    """The lane for a call that no model proposed."""
    lane = seat.lane
    if lane is not None and lane.proposals and lane.proposals[0].span.kind == "model":
        # Slipped between a model's turns, it would keep their repeats from being consecutive.
        seat = lane.side = lane.side or Seat()
        lane = seat.lane
    return (run.lanes.fresh(seat) if lane is None or lane.occupied else lane), seat


def _clue(call: ToolCall) -> Clue:
    return Clue((call.name, digest(call.args)), call.id, call.name)
