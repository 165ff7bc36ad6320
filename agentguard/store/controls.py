"""The controls that are in force, and a log of who set them. A released migration never changes.

Labels are kept as the metadata keeps them, so a value that looks personal is a pseudonym.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal

import orjson

from agentguard.db.location import Location, database_at
from agentguard.db.protocol import ERRORS, Connection, Schema, upsert
from agentguard.engine.money import to_dollars
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError

Action = Literal["stop", "pause", "resume", "set", "unset", "reset"]

_VERSION_1 = """
CREATE TABLE log (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    who TEXT NOT NULL,
    action TEXT NOT NULL,
    target TEXT NOT NULL,
    nanos INTEGER,
    until REAL
);

CREATE TABLE latest (
    subject TEXT PRIMARY KEY,
    entry INTEGER NOT NULL
) WITHOUT ROWID;
"""

SCHEMA = Schema("controls", (_VERSION_1,))

REMEMBERED_SECONDS = 30 * 86_400
"""How long agents are told of a stop or a reset. A run that waits for a person can be continued."""

_UNDOES = {"resume": "pause", "unset": "set"}
_ENTRY = "at, who, action, target, nanos, until"
_EXPIRED = "DELETE FROM latest WHERE (SELECT until FROM log WHERE id = entry) < ?"
_RETARGET = "UPDATE log SET target = ? WHERE id = ?"
_PUT_LATEST = upsert("latest", "subject", "entry")


@dataclass(frozen=True, slots=True)
class Target:
    """A run, the runs with some labels or of a service, or a budget. An empty one is all runs."""

    run: str | None = None
    service: str | None = None
    budget: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    account: tuple[str, str] = "", ""
    """For a budget's one label value: the key, and the value's hash in the ledger."""
    page: tuple[str | None, int] = None, 0
    """For a reset: the budget's `per`, and the epoch that the reset ended."""

    def __str__(self) -> str:
        labels = ", ".join(f"{key}={value}" for key, value in self.labels.items())
        if self.run:
            return f"run {self.run}"
        if self.budget:
            return f"{self.budget} for {labels}" if labels else self.budget
        which = [self.service and f"of {self.service}", labels and f"with {labels}"]
        return " ".join(["runs", *filter(None, which)]) if any(which) else "all runs"

    @property
    def identity(self) -> str:
        """A budget's label is known by its hash, however it was written."""
        labels = self.account if self.budget else sorted(self.labels.items())
        return orjson.dumps([self.run, self.service, self.budget, labels]).decode()


@dataclass(frozen=True, slots=True)
class Control:
    """One thing that somebody did. `amount` is that of a `set`, and `until` ends a pause."""

    at: datetime
    who: str
    action: Action
    target: Target
    nanos: int | None
    until: datetime | None

    @property
    def amount(self) -> Decimal | None:
        return None if self.nanos is None else to_dollars(self.nanos)

    def to_dict(self) -> dict[str, Any]:
        target = self.target
        return {
            "at": self.at,
            "who": self.who,
            "action": self.action,
            "what": str(target),
            "run": target.run,
            "service": target.service,
            "budget": target.budget,
            "labels": target.labels,
            "amount": self.amount,
            "until": self.until,
        }


def listed(controls: Iterable[Control]) -> str:
    return "; ".join(str(each.target) for each in controls) or "nothing"


class ControlTables:
    def __init__(self, location: Location, timeout: float = 10.0) -> None:
        self._location = location
        self._database = database_at(location, SCHEMA, timeout=timeout)

    def add(
        self,
        who: str,
        action: Action,
        target: Target,
        *,
        nanos: int | None = None,
        seconds: float | None = None,
    ) -> Control:
        """Log a control, which replaces any earlier one of its kind on the same target."""
        with self._explaining_errors(), self._database.write() as db:
            db.lock("controls")  # So that entries appear in the order of their ids.
            now, (entry,) = db.now(), db.new_keys("log", "id", 1)
            until = None if seconds is None else now + seconds
            row = now, who, action, orjson.dumps(target).decode(), nanos, until
            db.insert(f"INSERT INTO log (id, {_ENTRY}) VALUES {{}}", [(entry, *row)])
            db.insert(_PUT_LATEST, [(_subject(action, target), entry)])
            db.send(_EXPIRED, (now,))
        return _control(row)

    def hide_label(self, key: str, value: str, pseudonym: str) -> None:
        """Write `pseudonym` for the value wherever the log has it. A pause by it still holds."""
        if not self._database.exists():
            return
        with self._explaining_errors():
            with self._database.write() as db:
                db.lock("controls")
                entries = db.execute(f"SELECT id, {_ENTRY} FROM log").fetchall()
                controls = {entry: _control(row) for entry, *row in entries}
                found = {n: c for n, c in controls.items() if c.target.labels.get(key) == value}
                for entry, control in found.items():
                    target = replace(
                        control.target, labels={**control.target.labels, key: pseudonym}
                    )
                    db.send(_RETARGET, (orjson.dumps(target).decode(), entry))
                    subject = _subject(control.action, target)
                    if db.execute("DELETE FROM latest WHERE entry = ?", (entry,)).rowcount:
                        db.insert(_PUT_LATEST, [(subject, entry)])
            if found:
                self._database.compact("log", "latest")

    def latest(self) -> tuple[list[Control], float]:
        """The last control on each target, unless it has run out, and the database's time."""
        with self._explaining_errors(), self._database.read() as db:
            now = db.now()
            selection = "JOIN latest ON entry = id WHERE until IS NULL OR until > ? ORDER BY id"
            return _select(db, selection, now), now

    def log(self, limit: int, offset: int = 0) -> list[Control]:
        """Newest first."""
        with self._explaining_errors(), self._database.read() as db:
            return _select(db, "ORDER BY id DESC LIMIT ? OFFSET ?", limit, offset)

    def revision(self) -> object:
        """It changes with each control. Most stores have none, and that takes no query."""
        with self._explaining_errors():
            if not self._database.exists():
                return None
            with self._database.read() as db:
                return db.execute("SELECT id, at FROM log ORDER BY id DESC LIMIT 1").fetchone()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except ERRORS as error:
            cause = faults.describe(error)
            raise UserError(f"The controls in {self._location} cannot be used: {cause}.") from None


def _subject(action: Action, target: Target) -> str:
    return f"{_UNDOES.get(action, action)} {target.identity}"


def _select(db: Connection, selection: str, *parameters: object) -> list[Control]:
    return list(map(_control, db.execute(f"SELECT {_ENTRY} FROM log {selection}", parameters)))


def _control(row: Sequence[Any]) -> Control:
    at, who, action, target, nanos, until = row
    fields = orjson.loads(target)
    return Control(
        datetime.fromtimestamp(at, UTC),
        who,
        action,
        Target(**fields | {name: tuple(fields[name]) for name in ("account", "page")}),
        nanos,
        datetime.fromtimestamp(until, UTC) if until and action == "pause" else None,
    )
