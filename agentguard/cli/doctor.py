"""`agentguard doctor`."""

import os
import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import click

from agentguard.cli.output import Column, json_option, print_json, print_table, say, styled
from agentguard.control import Controller
from agentguard.cost import price_list
from agentguard.cost.vocabularies import vocabulary_status
from agentguard.db.protocol import ERRORS
from agentguard.db.sqlite import SqliteDatabase
from agentguard.db.urls import SQLITE
from agentguard.ledger.tables import SCHEMA
from agentguard.ledger.urls import locate, open_ledger, without_secrets
from agentguard.payloads.status import worker_status
from agentguard.privacy.options import find_model, model_missing
from agentguard.runtime.extras import MissingExtra
from agentguard.settings import Settings, load
from agentguard.store.disk import DiskNearlyFull, check_room
from agentguard.store.queries import Store
from agentguard.store.rows import Loss
from agentguard.views.display import counted, moment

Status = Literal["ok", "warning", "failed"]
Finding = tuple[Status, str]

_SAFE_KEY_LENGTH = 16
_STYLES: dict[Status, str] = {"ok": "green", "warning": "yellow", "failed": "bold red"}


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: Status
    detail: str


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Show each setting and its source, what is installed, and what was dropped.

    It exits with 1 if a check has failed. Like any command, it migrates an older release's store.
    """
    settings = load()
    checks = [_check(name, look, settings) for name, look in _CHECKS.items()]
    failed = {check.name for check in checks if check.status == "failed"}
    losses = [] if "traces" in failed else Store(settings.location).losses()
    versions = {"agentguard": version("agentguard"), "Python": platform.python_version()}
    if as_json:
        shown = {
            name: {"value": value, "source": source} for name, value, source in settings.shown()
        }
        print_json({"versions": versions, "settings": shown, "checks": checks, "dropped": losses})
    else:
        say(", ".join(f"{name} {number}" for name, number in versions.items()) + "\n", "bold")
        _print_settings(settings)
        _print_checks(checks)
        if "traces" not in failed:
            _print_losses(losses)
    if failed:
        raise SystemExit(1)


def _print_settings(settings: Settings) -> None:
    rows = (
        [styled(cell, "" if row[2] == "default" else "bold") for cell in row]
        for row in settings.shown()
    )
    print_table([Column("Setting", wraps=False), "Value", "Source"], rows)


def _print_checks(checks: list[Check]) -> None:
    say()
    print_table(
        [Column("Check", wraps=False), Column("Status", wraps=False), "Detail"],
        (
            [check.name, styled(check.status, _STYLES[check.status]), check.detail]
            for check in checks
        ),
    )


def _print_losses(losses: list[Loss]) -> None:
    say()
    if losses:
        print_table(
            ["Dropped or failed", Column("Count", numeric=True), "Last (UTC)"],
            ([loss.kind, f"{loss.count:,}", moment(loss.last_at)] for loss in losses),
        )
    else:
        say("No dropped data has been counted.")


def _check(name: str, look: Callable[[Settings], Finding], settings: Settings) -> Check:
    try:
        return Check(name, *look(settings))
    except (*ERRORS, MissingExtra) as error:
        return Check(name, "failed", str(error))


def _home(settings: Settings) -> Finding:
    home = settings.home
    nearest = next(folder for folder in (home, *home.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return "failed", f"{nearest} is not a folder that you can write. Set AGENTGUARD_HOME."
    if settings.store is None:
        check_room(home, "metadata")
        try:
            check_room(home, "text")
        except DiskNearlyFull as error:
            return "warning", str(error)
    if nearest != home:
        return "ok", f"{home} will be made by the first run"
    return "ok", f"{home}, with {shutil.disk_usage(home).free / 1e9:,.1f} GB free"


def _traces(settings: Settings) -> Finding:
    store = Store(settings.location)
    found = "no runs yet"
    if not store.is_empty():
        last = moment(store.run("last").started_at)
        found = f"{counted(store.count(), 'run')}, the last at {last} UTC"
    if settings.store is None:
        return "ok", found
    if len(settings.store_key or "") < _SAFE_KEY_LENGTH:
        return "warning", f"{found}, but store_key is short enough to be guessed"
    return "ok", f"{found}, in {store.location}"


def _name_model(settings: Settings) -> Finding:
    if model := find_model(settings.scrub_options):
        return "ok", model
    if not settings.payloads:
        return "ok", "none is installed, and none is needed while payloads is false"
    return "warning", f"{model_missing(settings.scrub_options)} Until then, text is withheld."


def _scrubber(settings: Settings) -> Finding:
    status = worker_status(settings.location)
    return "warning" if status.withheld else "ok", "; ".join(str(status).splitlines())


def _vocabulary(settings: Settings) -> Finding:
    status = vocabulary_status(settings.home)
    return "warning" if "agentguard setup" in status else "ok", status


def _prices(settings: Settings) -> Finding:
    origin = price_list.origin(settings.home)
    return "warning" if origin.is_stale else "ok", str(origin)


def _ledger(settings: Settings) -> Finding:
    url = locate(settings.ledger or settings.store, settings.home)
    file = Path(url.removeprefix(SQLITE)) if url.startswith(SQLITE) else None
    open_ledger(url).balances()
    if file and not file.exists():
        return "ok", f"{url} will be made by the first budget"
    if file:
        SqliteDatabase(file, SCHEMA.migrations).verify()
    return "ok", f"{without_secrets(url)} answers"


def _controls(settings: Settings) -> Finding:
    in_force = Controller(settings).in_force()
    return "ok", f"{counted(len(in_force), 'control')} in force"


_CHECKS = {
    "home": _home,
    "traces": _traces,
    "name model": _name_model,
    "scrubber": _scrubber,
    "vocabulary": _vocabulary,
    "price list": _prices,
    "ledger": _ledger,
    "controls": _controls,
}
