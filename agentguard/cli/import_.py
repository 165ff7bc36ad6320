"""`agentguard import`."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import click
from rich.progress import Progress

from agentguard.cli.output import console, json_option, print_json, say
from agentguard.db.protocol import ERRORS
from agentguard.payloads.texts import Texts
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError
from agentguard.settings import load
from agentguard.store import importing
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store
from agentguard.views.display import counted


@dataclass
class Imported:
    runs: int = 0
    already_there: int = 0
    still_running: int = 0


@click.command("import")
@click.argument("home", type=click.Path(exists=True, file_okay=False, path_type=Path))
@json_option
def command(home: Path, as_json: bool) -> None:
    """Copy the runs that are stored in the folder HOME, and their unexpired text, into the store.

    Importing again adds only what is new. HOME keeps its own copy.
    """
    source, target = Store(home.resolve()), Store(load().location)
    if isinstance(target.location, Path) and target.location.resolve() == source.location:
        raise UserError(f"{home} is the store already. Set AGENTGUARD_STORE to the one to fill.")
    if source.is_empty():
        raise UserError(f"No runs are stored in {home}. Give the folder that holds traces.db.")
    try:
        done = _copy(source, target)
    except ERRORS as error:
        why = str(error) if isinstance(error, UserError) else f"{faults.describe(error)}."
        raise UserError(f"The import did not finish, and is safe to repeat: {why}") from None
    if as_json:
        return print_json(done)
    there = f" Already there: {done.already_there:,}." if done.already_there else ""
    say(f"Imported {counted(done.runs, 'run')} into {target.location}.{there}")
    if done.still_running:
        say(
            f"Still running, so import again later: {counted(done.still_running, 'run')}.", "yellow"
        )
    return None


def _copy(source: Store, target: Store) -> Imported:
    done = Imported(still_running=source.count(RunFilter(outcome="running")))
    importing.share_keys(source, target)
    errors = console(stderr=True)
    with (
        closing(Texts(source.location)) as theirs,
        closing(Texts(target.location)) as ours,
        Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress,
    ):
        for run_ids in progress.track(importing.ended_runs(source), description="Importing"):
            missing = importing.missing(target, run_ids)
            ours.copy_from(theirs, missing)  # First, since a run that is there is not copied again.
            copied = importing.copy_runs(source, target, missing)
            done.runs += copied
            done.already_there += len(run_ids) - copied
    return done
