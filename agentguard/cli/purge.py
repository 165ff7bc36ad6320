"""`agentguard purge`"""

import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import click

from agentguard.cli.output import json_option, print_json, say
from agentguard.payloads.pruning import prune
from agentguard.payloads.texts import FILE_NAME, Texts
from agentguard.privacy.keys import existing_key
from agentguard.privacy.labels import pseudonym
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError
from agentguard.settings import load
from agentguard.store.controls import ControlTables
from agentguard.store.erasure import give_space_back, remove_label
from agentguard.store.filters import RunFilter, parse_label
from agentguard.store.queries import RunNotFound, Store
from agentguard.views.display import counted

_RECORDING_SECONDS = 1.0


@dataclass
class Purged:
    expired_runs: int = 0
    matched_runs: int = 0
    erased_runs: int = 0
    """Those of `matched_runs` that still had text."""
    label_removed: bool = False
    removed_runs: int = 0
    """Those that were older than `metadata_ttl`."""
    warnings: list[str] = field(default_factory=list)


@click.command()
@click.option("--run", "runs", multiple=True, metavar="RUN", help="Erase this run's text too.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    help="Erase the text of every run with this label, and the label itself.",
)
@click.option("--keep-label", is_flag=True, help="With --label: erase only the text.")
@json_option
def command(
    runs: tuple[str, ...], labels: tuple[str, ...], keep_label: bool, as_json: bool
) -> None:
    """Erase expired text, or that of a run or a label.

    Tokens, cost and latency are kept. A run that was erased stores no more text, even if it is
    still going or its text is still queued. With metadata_ttl, older runs are removed, and their
    space is given back.
    """
    # Several would leave it open whether a run needs one of them or all, and this has no undo.
    if len(labels) + bool(runs) > 1:
        raise UserError("Give either --run, or one --label. Nothing was erased.")
    if keep_label and not labels:
        raise UserError("--keep-label goes with --label. Nothing was erased.")
    settings = load()
    store = Store(settings.location)
    if (runs or labels) and isinstance(store.location, Path) and not store.location.is_dir():
        raise UserError(store.nothing_stored())
    texts, done = Texts(store.location), Purged()
    try:
        if labels:
            _erase_label(store, texts, *parse_label(labels[0]), keep_label, done)
        elif runs:
            _erase(texts, list({_find(store, texts, run) for run in runs}), done)
        done.expired_runs = texts.erase_expired()
        if settings.metadata_ttl is not None:
            _remove_old_runs(store, settings.metadata_ttl, done)
        if not texts.finish_erasing():
            done.warnings.append(
                "A long transaction on the server keeps erased text in its files. Purge again "
                "when that has ended."
            )
    except (OSError, sqlite3.Error) as error:
        raise UserError(
            f"Could not finish erasing in {store.location}: {faults.describe(error)}."
        ) from None
    if as_json:
        print_json(done)
    else:
        _report(store, done, asked=bool(runs or labels))


def _remove_old_runs(store: Store, ttl: float, done: Purged) -> None:
    done.removed_runs = prune(store.location, ttl)
    if not give_space_back(store, done.removed_runs):
        done.warnings.append(
            "The disk has no room for the copy that shrinks the store. New runs will use the "
            "space of those that were removed."
        )


def _find(store: Store, texts: Texts, reference: str) -> str:
    try:
        return store.run(reference).id
    except RunNotFound:
        # The text may have been stored where the metadata could not be.
        if not reference.isalnum() or texts.read(reference.upper()).state == "none":
            raise
        return reference.upper()


def _erase(texts: Texts, run_ids: Sequence[str], done: Purged) -> None:
    done.matched_runs, done.erased_runs = len(run_ids), texts.erase(run_ids)


def _erase_label(
    store: Store, texts: Texts, key: str, value: str, keep: bool, done: Purged
) -> None:
    time.sleep(_RECORDING_SECONDS)  # A run that has just begun is not in the store yet.
    _erase(texts, store.run_ids(RunFilter.of(labels={key: value})), done)
    if not (done.matched_runs or existing_key(store.location) or store.is_empty()):
        raise UserError(
            f"{store.location} has no store.key, so a label that is stored as a pseudonym cannot "
            "be found. Restore the key, or give the pseudonym. Nothing was erased."
        )
    if not keep and (store_key := existing_key(store.location)):
        ControlTables(store.location).hide_label(key, value, pseudonym(store_key, value))
    if keep or not done.matched_runs:
        return
    done.label_removed = True
    if not remove_label(store, key, value):
        done.warnings.append(
            "A reader is holding the metadata open, so the label's old bytes stay in the file "
            "until every process has closed it."
        )


def _report(store: Store, done: Purged, *, asked: bool) -> None:
    if done.matched_runs:
        label = ", and removed the label" if done.label_removed else ""
        say(f"Erased all text of {counted(done.matched_runs, 'run')}{label}.")
    elif asked:
        say(f"No run in {store.location} has that label. See `agentguard runs`.", "yellow")
    if done.expired_runs:
        say(f"Erased the expired text of {counted(done.expired_runs, 'run')}.")
    elif not asked:
        # A scheduled purge of the wrong folder must not read like one of the right folder.
        used = not isinstance(store.location, Path) or (store.location / FILE_NAME).exists()
        where = store.location
        say(f"No text in {where} has expired." if used else f"{where} holds no text.")
    if done.removed_runs:
        say(f"Removed {counted(done.removed_runs, 'run')} older than metadata_ttl.")
    for warning in done.warnings:
        say(warning, "yellow", stderr=True)
