"""The options that select runs, shared by the commands that read the store."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from agentguard.cli.output import say
from agentguard.settings import load
from agentguard.store.demo import NOTICE, demo_home, store_to_show
from agentguard.store.filters import OUTCOMES, PLAIN_FILTERS, REASONS, RunFilter, parse_labels
from agentguard.store.queries import Store

demo_option = click.option("--demo", is_flag=True, help="Show the runs of `agentguard demo`.")

_OPTIONS = (
    click.option("--since", metavar="WHEN", help="An age (30m, 24h, 7d), today, or a UTC date."),
    click.option("--until", metavar="WHEN", help="Likewise. A date includes that day."),
    click.option("--outcome", metavar="OUTCOME", help=f"One of {', '.join(OUTCOMES)}."),
    click.option("--reason", metavar="REASON", help=f"Why it tripped: {', '.join(REASONS)}."),
    click.option("--name", metavar="NAME", help="The name of the run."),
    click.option("--service", metavar="NAME", help="The service that made the run."),
    click.option("--host", metavar="NAME", help="The host on which it ran."),
    click.option("--label", multiple=True, metavar="KEY=VALUE", help="Repeat to require several."),
    click.option("--min-cost", metavar="DOLLARS", help="Runs that cost at least this."),
    click.option("--max-cost", metavar="DOLLARS", help="Runs that cost at most this."),
)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and hand them to `command` as one `RunFilter`, `where`."""

    @wraps(command)
    def with_filter(*, label: tuple[str, ...], **given: Any) -> None:
        plain = {name: given.pop(name) for name in PLAIN_FILTERS}
        command(where=RunFilter.of(labels=parse_labels(label), **plain), **given)

    for option in reversed(_OPTIONS):
        option(with_filter)
    return with_filter


def open_runs(demo: bool, as_json: bool) -> Store:
    """The user's store or else, with a line that says so, the demo's."""
    settings = load()
    scripted = Store(demo_home(settings.home))
    store = scripted if demo else store_to_show(Store(settings.location), scripted)
    if store is scripted and not store.is_empty():
        say(NOTICE, "yellow", stderr=as_json)
    return store


def no_runs(store: Store) -> str:
    """Why there is nothing to show."""
    if store.is_empty():
        return store.nothing_stored()
    return f"No run matches these filters ({store.count():,} stored)."
