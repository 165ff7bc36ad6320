"""`agentguard purge`"""

import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import click

from agentguard.cli.output import json_option, print_json, say
from agentguard.payloads.texts import FILE_NAME, Texts
from agentguard.privacy.keys import existing_key
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError
from agentguard.settings import load
from agentguard.store.erasure import remove_label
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
    still going or its text is still queued.
    """
    # Several would leave it open whether a run needs one of them or all, and this has no undo.
    if len(labels) + bool(runs) > 1:
        raise UserError("Give either --run, or one --label. Nothing was erased.")
    if keep_label and not labels:
        raise UserError("--keep-label goes with --label. Nothing was erased.")
    store = Store(load().home)
    if (runs or labels) and not store.home.is_dir():
        raise UserError(store.nothing_stored())
    texts, done = Texts(store.home), Purged()
    try:
        if labels:
            _erase_label(store, texts, *parse_label(labels[0]), keep_label, done)
        elif runs:
            _erase(texts, list({_find(store, texts, run) for run in runs}), done)
        done.expired_runs = texts.erase_expired()
    except (OSError, sqlite3.Error) as error:
        raise UserError(
            f"Could not finish erasing in {store.home}: {faults.describe(error)}."
        ) from None
    if as_json:
        print_json(done)
    else:
        _report(store, done, asked=bool(runs or labels))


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
    if not (done.matched_runs or existing_key(store.home) or store.is_empty()):
        raise UserError(
            f"{store.home} has no store.key, so a label that is stored as a pseudonym cannot be "
            "found. Restore the key, or give the pseudonym. Nothing was erased."
        )
    if keep or not done.matched_runs:
        return
    done.label_removed = True
    if not remove_label(store.home, key, value):
        done.warnings.append(
            "A reader is holding the metadata open, so the label's old bytes stay in the file "
            "until every process has closed it."
        )


def _report(store: Store, done: Purged, *, asked: bool) -> None:
    if done.matched_runs:
        label = ", and removed the label" if done.label_removed else ""
        say(f"Erased all text of {counted(done.matched_runs, 'run')}{label}.")
    elif asked:
        say(f"No run in {store.home} has that label. See `agentguard runs`.", "yellow")
    if done.expired_runs:
        say(f"Erased the expired text of {counted(done.expired_runs, 'run')}.")
    elif not asked:
        # A scheduled purge of the wrong folder must not read like one of the right folder.
        used = (store.home / FILE_NAME).exists()
        say(f"No text in {store.home} has expired." if used else f"{store.home} holds no text.")
    for warning in done.warnings:
        say(warning, "yellow", stderr=True)
