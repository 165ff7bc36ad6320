"""One run in progress: its steps, its money and its latch, under every Guard that sees it."""

import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from agentguard.cost.reservations import LEAST_ALLOWANCE, Refusal, Reservation, RunBudget
from agentguard.engine.explain import explain
from agentguard.engine.limits import check_seconds, check_steps
from agentguard.engine.records import Kind, Outcome, RunRecord, SpanRecord
from agentguard.engine.trips import CircuitBreakerException, RunawayExit, Trip, Verdict
from agentguard.runtime import faults
from agentguard.tracking.agents import Lane, Lanes, Ruling
from agentguard.tracking.policy import Policy
from agentguard.tracking.sinks import Audience
from agentguard.tracking.steps import Path

MAX_REFUSALS = 1_000
MAX_LABELS = 64

_BASE32 = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"


def _ulid(now_ns: int) -> str:
    number = (now_ns // 1_000_000) << 80 | int.from_bytes(os.urandom(10))
    return "".join([_BASE32[number >> shift & 31] for shift in range(125, -1, -5)])


class Run:
    """`lock` guards all of it, and is never held while waiting for money."""

    def __init__(self, policy: Policy, name: str, labels: Mapping[str, str], now_ns: int) -> None:
        self.record = RunRecord(_ulid(now_ns), name, {}, now_ns)
        self.clock = policy.clock
        self.lock = threading.RLock()
        self.policies: tuple[Policy, ...] = ()
        self.latch: Trip | None = None
        self.allowance = LEAST_ALLOWANCE
        """Output tokens held for a call with no small `max_tokens`: at least the longest reply."""
        self.unfinished_tasks: set[str] = set()
        """A graph's tasks that failed or were interrupted: they run again under the same name."""
        self.path = Path()
        self._audience = Audience(self.record)
        self.tell = self._audience.tell
        self.lanes = Lanes(self.record.turns)
        self.fees: dict[str, int] = {}
        self.strict: tuple[Policy, ...] = ()
        """The policies with `strict_cost`."""
        self._free_steps = math.inf
        """No policy can object to a step up to this one."""
        self._observed: list[Verdict] = []
        self._budget = RunBudget(self.record.labels, self._observed.append)
        self._verdict: Verdict | None = None
        self._refusals = 0
        self._entries = 0
        self._paused_ns = 0
        self._add_labels(labels)
        self.join(policy)

    def join(self, policy: Policy) -> None:
        with self.lock:
            if policy not in self.policies:
                self.policies += (policy,)
                self._free_steps = min(self._free_steps, policy.free_steps)
                if policy.settings.strict_cost:
                    self.strict += (policy,)
                for tool, fee in policy.fees.items():
                    self.fees[tool] = max(fee, self.fees.get(tool, 0))
                self._budget.join(policy.spend_limits)
                self._audience.seat(self.policies)

    def label(self, labels: Mapping[str, str]) -> None:
        """Add the labels that the run does not have yet."""
        if not labels.keys() <= self.record.labels.keys():
            with self.lock:
                if self._add_labels(labels):
                    self.tell("run_changed")

    def _add_labels(self, labels: Mapping[str, str]) -> bool:
        own = self.record.labels
        new = [key for key in labels if key not in own][: MAX_LABELS - len(own)]
        own.update({key: labels[key] for key in new})
        return bool(new)

    def enter(self) -> None:
        """A root invocation begins: the run's first, or one that continues it."""
        record = self.record
        self._entries += 1
        if record.ended_ns is not None and self.latch is None:
            record.ended_ns, record.outcome, record.error_type = None, "running", None
            self.tell("run_changed")

    def discount_pause(self) -> None:
        """Time spent waiting for a person does not count against `max_seconds`."""
        if self.record.ended_ns is not None:
            self._paused_ns += self.clock() - self.record.ended_ns

    def leave(self, outcome: Outcome, error_type: str | None) -> None:
        record = self.record
        self._entries -= 1
        if self._entries == 0 and record.ended_ns is None:
            record.outcome = "tripped" if self.latch else outcome
            record.error_type = None if self.latch else error_type
            record.ended_ns = self.clock()
            self.tell("run_changed")

    def open_span(
        self,
        parent: SpanRecord | None,
        kind: Kind,
        name: str,
        started_ns: int,
        step: int | None = None,
    ) -> SpanRecord:
        record = self.record
        parent_id, agent = (None, record.name) if parent is None else (parent.id, parent.agent)
        if kind == "agent":
            agent = name
        span = SpanRecord(len(record.spans), parent_id, kind, name, agent, started_ns, step=step)
        record.spans.append(span)
        if step is not None and step > record.steps:
            record.steps = step
        if self._audience.hears_spans:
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
            span.outcome, span.error_type = outcome, error_type
            span.ended_ns = max(self.clock(), span.started_ns)
            record.ended_spans.append(span)
            if self._audience.hears_spans:
                self.tell("span_ended", span)
            if record.ended_ns is not None:  # It outlived the root, as a stream can.
                record.ended_ns = span.ended_ns
                self.tell("run_changed")

    def charge(self, span: SpanRecord, hold: Reservation) -> None:
        """Put the span's cost on the books. Call it without the lock: a ledger may be slow."""
        with self.lock:
            record = self.record
            record.nanos += span.nanos
            if span.estimated or span.assumed:
                record.estimated |= span.estimated
                record.assumed |= span.assumed
        hold.settle(span.nanos)

    def admit(self, step: int | None, may_exit: bool) -> None:
        """Raise unless the run may start a call, which is step `step` if it is one."""
        if self.latch is not None:
            self.check_latch(may_exit=may_exit)
        if step is not None and step > self._free_steps:
            for policy in self.policies:
                self.judge(policy, check_steps(step, policy.settings.max_steps))
            self.check_time()

    def check_latch(self, *, may_exit: bool = False) -> None:
        if self.latch is None:
            return
        self._refusals += 1
        if may_exit and self._refusals > MAX_REFUSALS:
            raise RunawayExit(
                f"{self.latch.message} It was then refused {MAX_REFUSALS:,} more calls: "
                "do not retry a CircuitBreakerException."
            )
        raise CircuitBreakerException(self.latch)

    def check_time(self) -> None:
        for policy in self.policies:
            if policy.settings.max_seconds is not None:
                elapsed = self.clock() - self.record.started_ns - self._paused_ns
                self.judge(policy, check_seconds(elapsed, policy.settings.max_seconds))

    def reserve(
        self,
        nanos: int,
        labels: Mapping[str, str],
        tighter: Callable[[], int] | None = None,
        slack: Callable[[], int] | None = None,
    ) -> Reservation:
        try:
            return self._budget.reserve(nanos, tighter, labels, slack)
        except Refusal as refusal:
            self.refuse(refusal)
        finally:
            if self._observed:
                self.note_observed()

    def note_observed(self) -> None:
        """Record what a cap in `observe` mode would have refused."""
        if self._observed:
            self._observe(self._observed[0])
            self._observed.clear()

    def refuse(self, refusal: Refusal) -> NoReturn:
        if refusal.latches:
            self.stop(refusal.verdict)
        trip = explain(self.record, refusal.verdict, "Refused a call in")
        if trip.reason == "ledger_down":  # It will not pass by itself, so someone must hear.
            self.tell("tripped", trip)
        raise CircuitBreakerException(trip) from None

    def restated(self, error: CircuitBreakerException) -> CircuitBreakerException:
        """The same trip, with the cost of a stream that it cut."""
        if self._verdict is None or error.trip is not self.latch:
            return error
        with self.lock:
            self.latch = self.record.trip = explain(self.record, self._verdict, "Stopped")
        return CircuitBreakerException(self.latch)

    def review(self, lane: Lane) -> None:
        """Raise if what has happened in `lane` forbids another step."""
        for policy, watch in lane.watches.items():
            if verdict := watch.review():
                self.judge(policy, verdict)

    def enforce(self, rulings: Sequence[Ruling]) -> None:
        for policy, verdict in rulings:
            self.judge(policy, verdict)

    def judge(self, policy: Policy, verdict: Verdict | None) -> None:
        if verdict is None:
            return
        if policy.enforces:
            self.stop(verdict)
        self._observe(verdict)

    def stop(self, verdict: Verdict) -> NoReturn:
        with self.lock:
            if self.latch is None:
                self._verdict, self.latch = verdict, explain(self.record, verdict, "Stopped")
                if self.record.ended_ns is not None:
                    self.record.outcome = "tripped"
                self._announce(self.latch)
        raise CircuitBreakerException(self.latch) from None

    def _observe(self, verdict: Verdict) -> None:
        with self.lock:
            if self.record.trip is None:
                trip = explain(self.record, verdict, "Would have stopped")
                faults.log.warning("agentguard: %s", trip)
                self._announce(trip)

    def _announce(self, trip: Trip) -> None:
        self.record.trip = trip
        self.tell("run_changed")
        self.tell("tripped", trip)
