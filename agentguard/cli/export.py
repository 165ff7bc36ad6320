"""`agentguard export`."""

from pathlib import Path

import click
from rich.progress import Progress

from agentguard.cli.options import no_runs
from agentguard.cli.output import console, json_option, print_json, say
from agentguard.settings import load
from agentguard.store.queries import Store
from agentguard.views.display import counted


@click.group("export")
def command() -> None:
    """Write Parquet files or a fine-tuning set."""


@command.command(short_help="Write the metadata of all runs, for a data lake.")
@click.argument("destination", metavar="DEST")
@json_option
def parquet(destination: str, as_json: bool) -> None:
    """Write the metadata of all runs to DEST/runs/ and DEST/spans/, partitioned by date.

    DEST is a folder or an object store's URL, such as s3://bucket/agents. Exporting again
    replaces the days that have changed, and adds no duplicates.
    """
    from agentguard.export.parquet import export_parquet

    store, errors = Store(load().location), console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Exporting", total=None)
        done = export_parquet(
            store, destination, lambda n, total: progress.update(task, completed=n, total=total)
        )
    if as_json:
        print_json(done)
    elif done.days:
        same = f" Already up to date: {counted(done.unchanged_days, 'day')}."
        say(
            f"Wrote {counted(done.runs, 'run')} and {counted(done.spans, 'span')}, of "
            f"{counted(done.days, 'day')}, to {done.destination}.{same * bool(done.unchanged_days)}"
        )
    else:
        say(f"{done.destination} is up to date." if done.unchanged_days else no_runs(store))


@command.command(short_help="Write the scrubbed text of runs that succeeded.")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
def finetune(file: Path, as_json: bool) -> None:
    """Write the scrubbed text of runs that succeeded to FILE, as OpenAI chat JSONL."""
    from agentguard.export.finetune import write_finetune

    store = Store(load().location)
    written = 0 if store.is_empty() else write_finetune(store.location, file)
    if as_json:
        print_json({"file": file, "conversations": written})
    elif written:
        say(f"Wrote {counted(written, 'conversation')} to {file}.")
    elif store.is_empty():
        say(store.nothing_stored())
    else:
        say(
            "Nothing to write: no run that succeeded has all of its text stored and unexpired, "
            "with no attachment, no cut value and no placeholder that the model was not given."
        )
    if written:
        say(
            "This file outlives the TTL: agentguard will not erase it. "
            "No scrubber finds every name, so read it before you share it.",
            "yellow",
            stderr=True,
        )
