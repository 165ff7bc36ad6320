"""The Guard: one set of limits, wired to the store, the alerts and the exporters."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from numbers import Integral
from typing import Self, Unpack
from uuid import UUID
from weakref import WeakValueDictionary

import _agentguard_boot

from agentguard.cost import price_list, vocabularies
from agentguard.cost.budgets import label_texts
from agentguard.cost.refusals import JOB
from agentguard.engine.money import Dollars, parse_dollars
from agentguard.engine.sinks import Sink
from agentguard.payloads import retention
from agentguard.payloads.sink import payload_sink_for
from agentguard.runtime import shutdown
from agentguard.scopes import RunScope, inside, scope_of_block
from agentguard.settings import Options, Settings, load
from agentguard.store.recorder import recorder_for
from agentguard.tracking import ambient
from agentguard.tracking.jobs import Jobs
from agentguard.tracking.policy import Policy
from agentguard.tracking.span import Span, reap

_pickled: WeakValueDictionary[bytes, "Guard"] = WeakValueDictionary()


class Guard:
    """Limits for any number of runs. It holds no state of theirs, so share it freely."""

    def __init__(self, **settings: Unpack[Options]) -> None:
        self._wire(load(**settings))

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        guard = cls.__new__(cls)
        guard._wire(settings)
        return guard

    def _wire(self, settings: Settings) -> None:
        self.settings = settings
        self._identity = os.urandom(16)
        retention.enforce_once(settings.location)
        text_sink = payload_sink_for(settings) if settings.payloads else None
        self.policy = Policy(settings, _sinks(settings), text_sink)
        self._jobs = Jobs(self.policy)
        price_list.load(settings.home)  # Slow to import, so not inside the first call.
        if settings.metadata_ttl is not None:
            from agentguard.payloads.pruning import keep_pruning

            keep_pruning(settings.location, settings.metadata_ttl)
        vocabularies.look_in(settings.home)
        shutdown.before_exit(reap, first=True)
        _agentguard_boot.activate(install=False)
        if settings.watch_http:
            ambient.follow_threads()
            _agentguard_boot.watch_http()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A copied model or agent stays under the same budgets.

    def __reduce__(self) -> tuple[object, ...]:
        _pickled[self._identity] = self
        return _unpickle, (self._identity, self.settings)

    @contextmanager
    def run(
        self,
        name: str = "run",
        *,
        labels: Mapping[str, object] | None = None,
        revenue: Dollars | None = None,
        key: str | int | UUID | None = None,
    ) -> Iterator[RunScope]:
        """Make one run of all that happens in the block. Inside another run, it joins that one.

        Runs with the same `key` are attempts at one job: they share `max_cost` and `cooldown`.
        """
        earned = None if revenue is None else parse_dollars(revenue)
        named = label_texts({key: v for key, v in (labels or {}).items() if v is not None})
        if key is not None:
            named[JOB] = _job_name(key)
        span = Span(ambient.parent_of_run(named), str(name), "agent", entry=True, labels=named)
        try:
            scope = scope_of_block(span.open(self.policy))
            if earned is not None:
                scope.mark(revenue=earned)
            attempt = nullcontext() if key is None else self._jobs.attempt(span.bind(), named[JOB])
            with inside(span), attempt:
                yield scope
            span.close()
        except KeyboardInterrupt as interrupt:  # It may have come in our own opening or closing.
            if span.invocation is not None:
                span.close(interrupt)
                if span.parent is None and span.invocation.run is not None:
                    span.invocation.run.cancel()
            raise

    def flush(self, timeout: float | None = 60) -> bool:
        """Wait until all that was recorded is stored and sent. False if that did not happen."""
        reap()
        deadline = None if timeout is None else time.monotonic() + timeout
        for sink in self.policy.sinks:
            sink.hurry()
        ledgers = self.policy.spend_limits, self._jobs.limits
        flushed = [
            sink.flush(None if deadline is None else max(0.0, deadline - time.monotonic()))
            for sink in (*ledgers, self.policy.text_sink, *self.policy.sinks)
            if sink is not None
        ]
        return all(flushed)


@lru_cache(maxsize=256)  # A pool's worker keeps the Guard, and its spend, from task to task.
def _unpickle(identity: bytes, settings: Settings) -> Guard:
    guard = _pickled.get(identity) or Guard.from_settings(settings)
    guard._identity = identity
    return guard


def _job_name(key: object) -> str:
    if not isinstance(key, str | Integral | UUID) or key == "":
        raise ValueError(f"A key names one job, as a string, an integer or a UUID, not {key!r}.")
    return str(key)


def _sinks(settings: Settings) -> list[Sink]:
    sinks: list[Sink] = [recorder_for(settings.location)]
    # Imported on need: most programs use neither, and would pay for them at start-up.
    if settings.on_trip or settings.webhook or settings.pagerduty_key:
        from agentguard.export.alerts import alerts_for

        sinks.append(alerts_for(settings))
    if settings.otlp:
        from agentguard.export.otlp import otlp_sink

        sinks.append(otlp_sink(settings))
    return sinks
