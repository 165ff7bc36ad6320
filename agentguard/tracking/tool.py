"""A tool call: one that a model proposed, or else a step and an action of its own."""

from agentguard.cost.reservations import Reservation
from agentguard.engine.hashing import digest
from agentguard.engine.messages import ToolCall
from agentguard.engine.records import Outcome, SpanRecord
from agentguard.tracking.agents import Lane, Proposal, Seat
from agentguard.tracking.calls import Call
from agentguard.tracking.continuation import Clue
from agentguard.tracking.run import Run
from agentguard.tracking.span import Frame, error_text

MAX_RETRIES = 25
"""Past this, running a failed call again is a loop, not a framework's retry."""


class ToolRun(Call, kw_only=True):
    """Building one raises unless the tool's body may run."""

    call: ToolCall
    """One with no id is matched by name to the latest turn of its agent."""
    _proposal: Proposal | None = None
    _fee: Reservation | None = None

    def __post_init__(self) -> None:
        call = self.call
        if not isinstance(call.name, str):
            raise TypeError(f"Pass the tool's name, not a {type(call.name).__name__}.")
        self.name, self.kind = call.label, "tool"
        Frame.__post_init__(self)
        try:
            outer = self._attach(None if self.tree.run else _clue(call))
            run = outer.run
            with run.lock:
                proposal = self._match(run)
                if proposal is None:
                    proposal = self._propose(run, outer.span)
                else:
                    run.admit(None, self.may_exit)
                    span = self._open_span(run, outer.span)
                    span.chosen_by = proposal.span.id if proposal.span.kind == "model" else None
                proposal.attempts += 1
                proposal.running = True
            self._proposal = proposal
            if run.fees:
                self._reserve(run)
        except BaseException as error:
            self._fail_to_start(error)

    def _match(self, run: Run) -> Proposal | None:
        call = self.call
        found = run.lanes.find(call.id, self.seat, to_run=True)
        if found is not None and found.call.name == call.name:
            again = found.answered and not found.failed
            return None if again or found.attempts > MAX_RETRIES else found
        # A parallel branch or a retry has a seat of its own, inside the proposer's.
        frame: Frame | None = self
        while frame is not None:
            for proposal in frame.seat.lane.proposals if frame.seat.lane else ():
                if not proposal.attempts and proposal.call.name == call.name:
                    return proposal
            frame = frame.parent if frame.parent and frame.parent.kind is None else None
        return None

    def _propose(self, run: Run, above: SpanRecord | None) -> Proposal:
        """No model asked for it, so it is a step and a turn."""
        self._step = self._next_step()
        run.admit(self._step, self.may_exit)
        lane, seat = _own_lane(run, self.seat)
        run.review(lane)
        span = self._open_span(run, above)
        run.enforce(run.lanes.propose(lane, seat, [self.call], "", span, run.policies))
        return lane.proposals[0]

    def _open_span(self, run: Run, above: SpanRecord | None) -> SpanRecord:
        span = self.span = run.open_span(above, "tool", self.name, self.started_ns, self._step)
        run.tell("text", span, "input", self.call.args)
        return span

    def _reserve(self, run: Run) -> None:
        if self.call.name in run.fees:
            self._fee = run.reserve(run.fees[self.call.name], self.labels)

    def _release(self) -> None:
        if self._fee is not None:
            self._fee.settle(0)
            self._fee = None

    def finish(self, result: object, failed: bool = False) -> None:
        """`failed` marks a result that the framework flags as an error."""
        run, span, proposal = self.run, self.span, self._proposal
        if self.is_open and run is not None and span is not None and proposal is not None:
            with run.lock:
                failed = run.lanes.answer(proposal, result, failed)
            run.tell("text", span, "output", result)
        self.close(None, "error" if failed else "ok")

    def _end(self, error: BaseException | None, outcome: Outcome) -> None:
        run, proposal = self.run, self._proposal
        if run is not None and proposal is not None:
            proposal.running = False
            if outcome == "interrupted":
                proposal.attempts -= 1
            elif error is not None and outcome == "error":
                with run.lock:
                    run.lanes.answer(proposal, error_text(error), failed=True)
            if self._fee is not None and self.span is not None:
                # A body that ran may have been billed, however it ended; a paused one runs again.
                self.span.nanos = 0 if outcome == "interrupted" else self._fee.nanos
                run.charge(self.span, self._fee)
        Frame._end(self, error, outcome)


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
