"""One run in progress: its steps, its money and its trip, under every Guard that sees it."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

from msgspec import Struct

from agentguard.cost.refusals import JOB, Refusal
from agentguard.cost.reservations import Reservation, RunBudget
from agentguard.engine.explain import explain
from agentguard.engine.limits import check_seconds, check_steps
from agentguard.engine.records import Kind, Outcome, RunRecord, SpanRecord
from agentguard.engine.trips import CircuitBreakerException, RunawayExit, Trip, Verdict
from agentguard.privacy.labels import choose
from agentguard.runtime import faults
from agentguard.runtime.batch_worker import drain_if_expendable
from agentguard.tracking.agents import Agents
from agentguard.tracking.policy import Policy
from agentguard.tracking.sinks import Sinks

if TYPE_CHECKING:
    from agentguard.tracking.steering import Steering

MAX_REFUSALS = 1_000
MAX_LABELS = 64

_KEPT_RESPONSES = 1_000
_BASE32 = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"


def _ulid(now_ns: int) -> str:
    number = (now_ns // 1_000_000) << 80 | int.from_bytes(os.urandom(10))
    return "".join([_BASE32[number >> shift & 31] for shift in range(125, -1, -5)])


class Path(Struct, eq=False):
    """The highest step that has finished in a run, or in one branch of a fan-out.

    Steps count along a run's longest path, so a fan-out's width is bounded by dollars alone. A
    branch starts from where the fan-out did, however long it then waits for a worker.
    """

    finished: int = 0
    outer: "Path | None" = None

    def reach(self, step: int) -> None:
        path: Path | None = self
        while path is not None and path.finished < step:
            path.finished, path = step, path.outer


class Run:
    """`lock` guards all of it, and is never held while waiting for money."""

    def __init__(
        self, name: str, labels: Mapping[str, str], now_ns: int, clock: Callable[[], int]
    ) -> None:
        own = [pair for pair in labels.items() if pair[0] != JOB][:MAX_LABELS]
        self.record = RunRecord(_ulid(now_ns), name, dict(own), now_ns)
        self.clock = clock
        self.lock = threading.RLock()
        self.policies: tuple[Policy, ...] = ()
        self.trip: Trip | None = None
        """What stopped it. Every later call is refused with the same trip."""
        self.landing: Verdict | None = None
        """Why the next turn of each steered agent is its last."""
        self.steering: Steering | None = None
        self.unfinished: set[str] = set()
        self.booked_responses: deque[str] = deque(maxlen=_KEPT_RESPONSES)
        """The ids of the latest that were seen only at the HTTP client."""
        self.path = Path()
        self.agents = Agents(self.record.turns)
        self.fees: dict[str, int] = {}
        self._sinks = Sinks(self.record)
        self.tell = self._sinks.tell
        self._observed: list[Verdict] = []
        self.budget = RunBudget(self.record.labels, self._observed.append)
        self._verdict: Verdict | None = None
        self._has_landed = False
        self._refusals = 0
        self._invocations = 0
        self._paused_ns = 0
        self._resumed_ns = now_ns

    # Admitting calls, and stopping.

    def admit(self, step: int | None, labels: Mapping[str, str], may_exit: bool) -> None:
        """Raise unless the run may start a call, which is step `step` if it is one."""
        self.raise_if_tripped(may_exit=may_exit)
        if self._has_landed and not (self.steering and self.steering.agents):
            self.apply(self.landing)  # Every last turn is over.
        self.check_controls(labels)
        if step is not None:
            for policy in self.policies:
                if verdict := check_steps(step, policy.settings.max_steps):
                    self.apply(policy.own(verdict))
            self.check_time()

    def raise_if_tripped(self, *, may_exit: bool = False) -> None:
        if self.trip is None:
            return
        self._refusals += 1
        if may_exit and self._refusals > MAX_REFUSALS:
            raise RunawayExit(
                f"{self.trip.message} It was then refused {MAX_REFUSALS:,} more calls: "
                "do not retry a CircuitBreakerException."
            )
        raise CircuitBreakerException(self.trip)

    def check_controls(self, labels: Mapping[str, str] | None = None) -> None:
        """A person's stop or pause holds in `observe` mode too. This makes no query.

        A call's `labels` count beside the run's, which may serve several customers in turn.
        """
        for policy in self.policies:
            orders = policy.controls and policy.controls.orders()
            if orders and (orders.stopped or orders.paused):
                own, service = self.record.labels, policy.settings.service
                for each in (own, {**own, **(labels or {})}):
                    self.apply(orders.verdict(self.record.id, each, service))

    def check_time(self) -> None:
        for policy in self.policies:
            if policy.settings.max_seconds is not None:
                elapsed = self.clock() - self.record.started_ns - self._paused_ns
                if verdict := check_seconds(elapsed, policy.settings.max_seconds):
                    self.apply(policy.own(verdict))

    def apply(self, verdict: Verdict | None, *, softly: bool = False) -> None:
        """Turn a verdict into the run's trip, and raise it if it is enforced.

        `softly` is for the turn of a steered agent: the run begins to land, and nothing is raised.
        """
        if verdict is None:
            return
        with self.lock:
            if verdict.enforced and self.trip is None and softly:
                self.landing = self.landing or verdict
            elif verdict.enforced and self.trip is None:
                self._verdict, self.trip = verdict, explain(self.record, verdict, "Stopped")
                if self.record.ended_ns is not None:
                    self.record.outcome = "tripped"
                self._announce(self.trip)
            elif self.record.trip is None:
                observed = explain(self.record, verdict, "Would have stopped")
                faults.log.warning("agentguard: %s", observed)
                self._announce(observed)
        if verdict.enforced and self.trip is not None:
            raise CircuitBreakerException(self.trip) from None

    def land(self) -> None:
        """A last turn has brought an answer. Call it with the lock."""
        if self.landing is not None and self.trip is None and not self._has_landed:
            self._announce(explain(self.record, self.landing, "Landed"))
            self._has_landed = True

    def _announce(self, trip: Trip) -> None:
        self.record.trip = trip
        self.tell("run_changed")
        if not self._has_landed:  # That was the run's one alert.
            self.tell("tripped", trip)

    def restated(self, error: CircuitBreakerException) -> CircuitBreakerException:
        """The same trip, with the cost of a stream that it cut."""
        if self._verdict is None or error.trip is not self.trip:
            return error
        with self.lock:
            self.trip = self.record.trip = explain(self.record, self._verdict, "Stopped")
        return CircuitBreakerException(self.trip)

    # Money.

    def reserve(
        self,
        nanos: int,
        labels: Mapping[str, str],
        tighter: Callable[[], int] | None = None,
        slack: Callable[[], int] | None = None,
    ) -> Reservation:
        try:
            return self.budget.reserve(nanos, tighter, labels, slack)
        except Refusal as refusal:
            self.refuse(refusal)
        finally:
            self.apply_observed()

    def apply_observed(self) -> None:
        """Record what a cap in `observe` mode would have refused."""
        if self._observed:
            self.apply(replace(self._observed.pop(), enforced=False))

    def refuse(self, refusal: Refusal) -> NoReturn:
        """Stop the run or, if the money may be there later, refuse this one call."""
        if refusal.latches:
            self.apply(refusal.verdict)
        trip = explain(self.record, refusal.verdict, "Refused a call in")
        if trip.reason == "ledger_down":  # It will not pass by itself, so someone must hear.
            self.tell("tripped", trip)
        raise CircuitBreakerException(trip) from None

    def charge(self, span: SpanRecord, reservation: Reservation, nanos: int) -> None:
        """Book one of a span's costs. Call it without the lock: a ledger may be slow."""
        with self.lock:
            self.record.nanos += nanos
            self.record.estimated |= span.estimated
            self.record.assumed |= span.assumed
        reservation.settle(nanos)
        for verdict in reservation.warnings():
            warning = explain(self.record, verdict, "Warning after")
            faults.log.warning("agentguard: %s", warning)
            self.tell("tripped", warning)

    # The record.

    def add_policy(self, policy: Policy) -> None:
        with self.lock:
            if policy not in self.policies:
                self.policies += (policy,)
                self.record.service = self.record.service or policy.settings.service
                for tool, fee in policy.fees.items():
                    self.fees[tool] = max(fee, self.fees.get(tool, 0))
                choose(self.record.labels, policy.label_keys)
                self.budget.join(policy.spend_limits)
                self._sinks.follow(self.policies)

    def label(self, labels: Mapping[str, str]) -> None:
        """Add the labels that the run does not have yet. A job's key stays with its spans."""
        own = self.record.labels
        if not labels.keys() <= own.keys():
            with self.lock:
                new = [key for key in labels if key not in own and key != JOB]
                if new := new[: MAX_LABELS - len(own)]:
                    own.update({key: labels[key] for key in new})
                    for policy in self.policies:
                        choose(own, policy.label_keys)
                    self.tell("run_changed")

    def enter(self) -> None:
        """An invocation begins: the run's first, or one that continues it."""
        record = self.record
        self._invocations += 1
        if record.ended_ns is not None and self.trip is None:
            record.ended_ns, record.outcome, record.error_type = None, "running", None
            self.tell("run_changed")

    def leave(self, outcome: Outcome, error_type: str | None) -> None:
        record = self.record
        with self.lock:
            self._invocations -= 1
            if self._invocations == 0 and record.ended_ns is None:
                if self._has_landed and outcome == "ok":
                    outcome = "landed"
                record.outcome = "tripped" if self.trip else outcome
                record.error_type = None if self.trip else error_type
                record.ended_ns = self.clock()
                self.tell("run_changed")
        drain_if_expendable()

    def cancel(self) -> None:
        """End it, whatever step of a start or an end was interrupted."""
        with self.lock:
            self._invocations = 1
            self.leave("cancelled", None)
            self.tell("run_changed")

    def __del__(self) -> None:
        # Nothing can end it now. A finalizer may take no lock, and the recorder looks by itself.
        record = getattr(self, "record", None)
        if record is not None and record.ended_ns is None:
            record.outcome = "tripped" if self.trip else "abandoned"
            record.ended_ns = time.time_ns()

    def discount_pause(self) -> None:
        """A person has answered. The wait, since the last work ended, is not in `max_seconds`."""
        with self.lock:
            ended = [span.ended_ns or 0 for span in self.record.ended_spans[-1:]]
            since, self._resumed_ns = max(self._resumed_ns, 0, *ended), self.clock()
            self._paused_ns += self._resumed_ns - since

    def open_span(
        self, parent: SpanRecord | None, kind: Kind, name: str, started_ns: int, step: int | None
    ) -> SpanRecord:
        record = self.record
        parent_id, agent = (None, record.name) if parent is None else (parent.id, parent.agent)
        if kind == "agent":
            agent = name
        span = SpanRecord(len(record.spans), parent_id, kind, name, agent, started_ns, step=step)
        record.spans.append(span)
        if step is not None and step > record.steps:
            record.steps = step
        self.tell("span_started", span)
        if record.ended_ns is not None:
            self.tell("run_changed")
        return span

    def close_span(
        self, span: SpanRecord, path: Path, outcome: Outcome, error_type: str | None
    ) -> None:
        record = self.record
        with self.lock:
            if span.step is not None:
                path.reach(span.step)
            if self.steering is not None:
                self.steering.leave(span, outcome)
                if self._has_landed and span.kind == "agent" and outcome == "ok":
                    outcome = "landed"
            span.outcome, span.error_type = outcome, error_type
            span.ended_ns = max(self.clock(), span.started_ns)
            record.ended_spans.append(span)
            self.tell("span_ended", span)
            if record.ended_ns is not None:  # It outlived the root, as a stream can.
                record.ended_ns = span.ended_ns
                self.tell("run_changed")
