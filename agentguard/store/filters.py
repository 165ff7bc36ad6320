"""Which runs a question is about. Every figure is of the runs that a filter selects."""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import get_args

from agentguard.cost.budgets import label_texts
from agentguard.db.protocol import Dialect, marks
from agentguard.engine.money import Dollars, parse_dollars, to_nanos
from agentguard.engine.records import Outcome
from agentguard.engine.trips import Reason
from agentguard.runtime.errors import UserError
from agentguard.settings.values import seconds
from agentguard.store.rows import EPOCH
from agentguard.store.schema import ABANDONED_SECONDS

When = str | datetime | date | timedelta

OUTCOMES: tuple[str, ...] = get_args(Outcome)
REASONS: tuple[str, ...] = get_args(Reason)
PLAIN_FILTERS = (
    "since",
    "until",
    "outcome",
    "reason",
    "name",
    "service",
    "host",
    "min_cost",
    "max_cost",
)

_LATEST_NS = 2**63 - 1
_AGE = re.compile(r"([\d.]+ ?[a-z]+)(?: ago)?")

SUCCEEDED = "coalesce(runs.success, CAST(runs.outcome = 'ok' AS INTEGER))"


def live_sql() -> str:
    return (
        f"(runs.ended_ns IS NULL AND runs.seen_ns >= {time.time_ns() - ABANDONED_SECONDS * 10**9})"
    )


def label_sql(keys: Sequence[str], values: Sequence[str]) -> tuple[str, list[str]]:
    """A condition on the table `labels`, and its parameters."""
    return f"label IN ({marks(keys)}) AND value IN ({marks(values)})", [*keys, *values]


def enforced_sql(dialect: Dialect) -> str:
    return dialect.json_flag.format("runs.trip", "enforced")


def outcome_sql(dialect: Dialect, live: str) -> str:
    return f"""CASE WHEN runs.outcome != 'running' OR {live} THEN runs.outcome
        WHEN {enforced_sql(dialect)} = 1 THEN 'tripped' ELSE 'abandoned' END"""


@dataclass(frozen=True, slots=True)
class RunFilter:
    """The default selects every run. `RunFilter.of` builds one from what a user typed."""

    since_ns: int = 0
    until_ns: int = _LATEST_NS
    """Runs are selected by when they began: from `since_ns`, and before `until_ns`."""
    outcome: str | None = None
    reason: str | None = None
    name: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    min_nanos: int | None = None
    max_nanos: int | None = None
    service: str | None = None
    host: str | None = None
    ids: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        *,
        since: When | None = None,
        until: When | None = None,
        outcome: str | None = None,
        reason: str | None = None,
        name: str | None = None,
        service: str | None = None,
        host: str | None = None,
        labels: Mapping[str, object] | None = None,
        min_cost: Dollars | None = None,
        max_cost: Dollars | None = None,
    ) -> "RunFilter":
        """Raises `UserError` for a bad value. An empty string, as a form sends, is no filter."""
        made = cls(
            _parse_time("since", since) if since else 0,
            _parse_time("until", until, whole_day=True) if until else _LATEST_NS,
            one_of("outcome", outcome, OUTCOMES) if outcome else None,
            one_of("reason", reason, REASONS) if reason else None,
            name or None,
            label_texts(labels or {}),
            _parse_cost("min_cost", min_cost),
            _parse_cost("max_cost", max_cost),
            _parse_name(service),
            _parse_name(host),
        )
        if made.since_ns > made.until_ns:
            raise UserError(f"since ({since}) is later than until ({until}).")
        return made

    @property
    def by_time_alone(self) -> bool:
        return self == RunFilter(self.since_ns, self.until_ns)

    def sql(
        self, dialect: Dialect, forms: Callable[[str], Sequence[str]]
    ) -> tuple[str, list[object]]:
        """A condition on the table `runs`, and its parameters."""
        terms: list[tuple[str, Sequence[object]]] = []
        if (self.since_ns, self.until_ns) != (0, _LATEST_NS):
            terms += [("runs.started_ns BETWEEN ? AND ?", (self.since_ns, self.until_ns - 1))]
        if self.ids:
            terms += [(f"runs.id IN ({marks(self.ids)})", self.ids)]
        if self.outcome:
            terms += [(f"{outcome_sql(dialect, live_sql())} = ?", (self.outcome,))]
        if self.reason:
            terms += [("runs.trip_reason = ?", (self.reason,))]
        if self.name:
            names = forms(self.name)
            terms += [(f"runs.name IN ({marks(names)})", names)]
        if self.service:
            terms += [("runs.service = ?", (self.service,))]
        if self.host:
            terms += [("runs.host = ?", (self.host,))]
        if self.min_nanos is not None:
            terms += [("runs.nanos >= ?", (self.min_nanos,))]
        if self.max_nanos is not None:
            terms += [("runs.nanos <= ?", (self.max_nanos,))]
        for key, value in self.labels.items():
            matches, found = label_sql(forms(key), forms(value))
            terms += [(f"runs.key IN (SELECT run FROM labels WHERE {matches})", found)]
        condition = " AND ".join(term for term, _ in terms) or "TRUE"
        return condition, [value for _, values in terms for value in values]


ALL_RUNS = RunFilter()


def one_of(what: str, value: str, choices: tuple[str, ...]) -> str:
    if (chosen := str(value).strip().lower()) not in choices:
        raise UserError(f"{what} must be one of {', '.join(choices)}, not {value!r}.")
    return chosen


def parse_label(text: str) -> tuple[str, str]:
    """Read `customer=acme`."""
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise UserError("A label is written KEY=VALUE, such as customer=acme.")
    return key.strip(), value.strip()


def parse_labels(texts: Iterable[str]) -> dict[str, str]:
    pairs = set(map(parse_label, texts))
    if len(pairs) != len(labels := dict(pairs)):
        raise UserError("A run has one value for each label, so give each key once.")
    return labels


def _parse_name(text: str | None) -> str | None:
    return (text or "").strip().encode(errors="replace").decode() or None


def _parse_cost(what: str, value: Dollars | None) -> int | None:
    try:
        return None if value is None or value == "" else to_nanos(parse_dollars(value))
    except ValueError as error:
        raise UserError(f"{what}: {error}.") from None


def _parse_time(what: str, value: When, *, whole_day: bool = False) -> int:
    """Nanoseconds since 1970. With `whole_day`, a date means its end."""
    try:
        moment = _read_time(value.strip()) if isinstance(value, str) else value
        if isinstance(moment, timedelta):
            moment = datetime.now(UTC) - moment
        elif not isinstance(moment, datetime):
            moment = datetime.combine(moment, datetime.min.time(), UTC) + timedelta(days=whole_day)
        # A naive datetime object is local time, as `datetime.now()` gives it.
        microseconds = (moment.astimezone(UTC) - EPOCH) // timedelta(microseconds=1)
    except (ValueError, TypeError, OverflowError):
        raise UserError(
            f"{what} must be an age (30m, 24h, 7d), today, yesterday, or a UTC date or time "
            f"(2027-01-31, 2027-01-31T09:30), not {value!r}."
        ) from None
    return max(0, min(microseconds * 1000, _LATEST_NS))


def _read_time(text: str) -> datetime | date | timedelta:
    lower = text.lower()
    if lower in ("today", "yesterday"):
        return datetime.now(UTC).date() - timedelta(days=lower == "yesterday")
    if age := _AGE.fullmatch(lower):
        return timedelta(seconds=seconds(age[1]))
    if len(text) <= len("2027-01-31"):
        return date.fromisoformat(text)
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
