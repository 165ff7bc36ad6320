"""Stop, pause and fund running agents from outside, through the store that they write to."""

import getpass
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from os import PathLike

from agentguard.cost.budgets import label_texts
from agentguard.engine.money import Dollars, parse_dollars, to_nanos
from agentguard.ledger.protocol import Balance
from agentguard.privacy.labels import pseudonym, pseudonyms_for
from agentguard.runtime.errors import UserError
from agentguard.settings import Settings, load, values
from agentguard.store.controls import (
    REMEMBERED_SECONDS,
    Action,
    Control,
    ControlTables,
    Target,
    listed,
)
from agentguard.store.filters import ALL_RUNS, RunFilter
from agentguard.store.live import LiveRun, live_runs
from agentguard.store.orders import watcher_for
from agentguard.store.queries import RunNotFound, Store
from agentguard.store.recorder import DELAY_SECONDS, flush_recorder
from agentguard.store.rows import RunRow
from agentguard.views.balances import LedgerView

Labels = Mapping[str, object] | None
Home = str | PathLike[str] | None

_FLUSH_SECONDS = 5.0
_LONGEST_PAUSE = timedelta(days=3650)


class Controller:
    """Each method raises `UserError` if it cannot be done. `who` is for the log."""

    def __init__(self, settings: Settings, who: str | None = None) -> None:
        self._settings = settings
        self._location = settings.location
        self._who = who
        self._store = Store(self._location)
        self._tables = ControlTables(self._location)

    @cached_property
    def _ledger(self) -> LedgerView:
        return LedgerView(self._settings)

    def top(self, where: RunFilter = ALL_RUNS) -> list[LiveRun]:
        flush_recorder(self._location, _FLUSH_SECONDS)
        return live_runs(self._store, where)

    def in_force(self, action: Action | None = None) -> list[Control]:
        """Each `pause` and each `set` that still holds, oldest first."""
        wanted = [action] if action else ["pause", "set"]
        return [each for each in self._tables.latest()[0] if each.action in wanted]

    def log(self, limit: int = 50, offset: int = 0) -> list[Control]:
        """Newest first."""
        return self._tables.log(limit, offset)

    def stop(self, run_id: str) -> RunRow:
        """The run as it was. One that has ended is stopped too, in case it is continued."""
        run = self._find(str(run_id))
        self._add("stop", Target(run=run.id), seconds=REMEMBERED_SECONDS)
        return run

    def pause(
        self,
        labels: Labels = None,
        service: str | None = None,
        *,
        all: bool = False,
        duration: float | str | timedelta | None = None,
    ) -> Control:
        target = self._runs(labels, service, all)
        return self._add("pause", target, seconds=None if duration is None else _seconds(duration))

    def resume(
        self, labels: Labels = None, service: str | None = None, *, all: bool = False
    ) -> list[Control]:
        """The pauses that it ended: the one that was given this way or, with `all`, every one."""
        target = self._runs(labels, service, all)
        pauses = self.in_force("pause")
        ended = [each for each in pauses if all or self._is_same(each.target, target)]
        if not ended and not all:
            raise UserError(
                f"There is no pause of just the {target}. Paused now: {listed(pauses)}."
            )
        for each in ended:
            self._add("resume", each.target)
        return ended

    def set_budget(
        self, name: str, amount: Dollars, labels: Labels = None, *, force: bool = False
    ) -> Control:
        """Without `force`, a name or a label key that no budget in use has is taken for a slip."""
        try:
            nanos = to_nanos(parse_dollars(amount))
        except ValueError as error:
            raise UserError(f"amount: {error}.") from None
        target = self._budget(name, labels)
        if not force:
            self._check_in_use(name.strip(), target.account[0])
        return self._add("set", target, nanos=nanos)

    def unset_budget(self, name: str, labels: Labels = None) -> Control:
        target = self._budget(name, labels)
        amounts = self.in_force("set")
        if target.identity not in (each.target.identity for each in amounts):
            raise UserError(f"No amount is set for {target}. Set now: {listed(amounts)}.")
        return self._add("unset", target)

    def reset_budget(self, balance: Balance, shown: Labels = None) -> None:
        """Forgive what was spent. `shown` is the account's label, as the log is to name it."""
        self._ledger.ledger.reset(balance.account)
        name, per, by, hashed = balance.account
        with suppress(UserError):  # The reset is done, even if the store cannot be told.
            page, labels = (per, balance.epoch), self._as_stored(shown)
            target = Target(budget=name, labels=labels, account=(by, hashed), page=page)
            self._add("reset", target, seconds=REMEMBERED_SECONDS)

    def lift(self, control: Control) -> Control:
        """End one of those that are `in_force`, and no other."""
        return self._add("resume" if control.action == "pause" else "unset", control.target)

    def _add(
        self,
        action: Action,
        target: Target,
        *,
        nanos: int | None = None,
        seconds: float | None = None,
    ) -> Control:
        who = self._who or _this_user()
        control = self._tables.add(who, action, target, nanos=nanos, seconds=seconds)
        watcher_for(self._location).refresh()  # The runs of this process need not wait for a poll.
        return control

    def _find(self, reference: str) -> RunRow:
        flush_recorder(self._location, _FLUSH_SECONDS)
        with suppress(RunNotFound):
            return self._store.run(reference)
        time.sleep(2 * DELAY_SECONDS)  # Another process may have only just begun it.
        return self._store.run(reference)

    def _runs(self, labels: Labels, service: str | None, all_runs: bool) -> Target:
        service = (service or "").strip().encode(errors="replace").decode()
        if bool(labels or service) == all_runs:
            raise UserError("Choose the runs with --label, --service or both, or else with --all.")
        flush_recorder(self._location, _FLUSH_SECONDS)
        shown = self._as_stored(labels)
        for key, value in shown.items():
            # A framework's metadata is stored as a pseudonym, which the log must not undo.
            if self._store.has_label(key, hidden := self._hidden(value)):
                shown[key] = hidden
        return Target(service=service or None, labels=shown)

    def _is_same(self, one: Target, other: Target) -> bool:
        """A value may have been paused before any run had it, and so be written in either way."""
        return (one.service, one.labels.keys()) == (other.service, other.labels.keys()) and all(
            other.labels[key] in (value, self._hidden(value))
            or value == self._hidden(other.labels[key])
            for key, value in one.labels.items()
        )

    def _hidden(self, value: str) -> str:
        return pseudonym(pseudonyms_for(self._location).key, value)

    def _budget(self, name: str, labels: Labels) -> Target:
        if not str(name).strip() or not str(name).isprintable():
            raise UserError(f"{name!r} is not the name of a budget.")
        if not labels:
            return Target(budget=name.strip())
        (key, value), *others = label_texts(labels).items()
        if others:
            raise UserError("A budget is kept by one label, so give only that.")
        if not value:
            raise UserError(f"Give a value for the label {key}.")
        hashed = self._ledger.hash_of(key, value)
        shown = {key: value} if value == f"#{hashed}" else self._as_stored(labels)
        return Target(budget=name.strip(), labels=shown, account=(key, hashed))

    def _as_stored(self, labels: Labels) -> dict[str, str]:
        if not labels:
            return {}
        if any(value is None for value in labels.values()):
            raise UserError("A label's value cannot be None.")
        with self._store.read():  # It refuses a wrong store key, whose pseudonyms match no run.
            return pseudonyms_for(self._location).labels(label_texts(labels))

    def _check_in_use(self, name: str, key: str) -> None:
        in_use = {(each.name, each.by or "") for each in self._settings.all_budgets}
        with suppress(UserError):  # Agents obey the store, even if we cannot see their ledger.
            accounts = (each.account for each in self._ledger.balances())
            in_use |= {(account.name, account.by) for account in accounts}
        keys = {by for each, by in in_use if each == name}
        if in_use and not keys:
            names = ", ".join(sorted({each for each, _ in in_use}))
            problem = f"No budget in use is named {name!r}. In use: {names}"
        elif key and keys and key not in keys:
            problem = f"The budget {name!r} is kept by {max(keys) or 'no label'}, not by {key}"
        else:
            return
        raise UserError(f"{problem}. To set it all the same, give --force.")


def _this_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = "somebody"
    return f"{user} on {socket.gethostname()}"


def _seconds(duration: float | str | timedelta) -> float:
    try:
        return min(values.seconds(duration), _LONGEST_PAUSE.total_seconds())
    except ValueError as error:
        raise UserError(f"The length of a pause: {error}.") from None


def _controller(home: Home) -> Controller:
    """A `home` that is given is controlled, whatever shared store the settings name."""
    return Controller(load() if home is None else load(home=home, store="sqlite"))


def top(labels: Labels = None, service: str | None = None, *, home: Home = None) -> list[LiveRun]:
    """The live runs, the fastest spender first."""
    return _controller(home).top(RunFilter.of(labels=labels, service=service))


def stop(run_id: str, *, home: Home = None) -> RunRow:
    """Trip a run, in any process, with the reason `stopped`. A unique prefix of its id will do."""
    return _controller(home).stop(run_id)


def pause(
    labels: Labels = None,
    service: str | None = None,
    *,
    all: bool = False,
    duration: float | str | timedelta | None = None,
    home: Home = None,
) -> Control:
    """Trip these runs, live and new, with the reason `paused`, until `resume` or for `duration`."""
    return _controller(home).pause(labels, service, all=all, duration=duration)


def resume(
    labels: Labels = None, service: str | None = None, *, all: bool = False, home: Home = None
) -> list[Control]:
    """End the pause that was given the same way or, with `all`, every pause."""
    return _controller(home).resume(labels, service, all=all)


def set_budget(
    name: str, amount: Dollars, labels: Labels = None, *, force: bool = False, home: Home = None
) -> Control:
    """Beat the amount in code, for the whole budget or for one value of its label."""
    return _controller(home).set_budget(name, amount, labels, force=force)


def unset_budget(name: str, labels: Labels = None, *, home: Home = None) -> Control:
    """Go back to the amount in code."""
    return _controller(home).unset_budget(name, labels)
