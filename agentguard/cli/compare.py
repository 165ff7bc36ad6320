"""`agentguard compare`."""

import re
from decimal import Decimal

import click

from agentguard.cli.options import demo_option, filter_options, open_runs
from agentguard.cli.output import Column, json_option, print_json, print_table, safe, say, styled
from agentguard.settings import load
from agentguard.store.comparison import Comparison, compare
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store
from agentguard.views import comparison as view

_STYLES = {"better": "green", "worse": "bold red"}
_PERCENT = re.compile(r"\+?(\d+(?:\.\d+)?) ?(%?)")


def _share(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    found = _PERCENT.fullmatch(text.strip())
    if not found or (not found[2] and 0 < float(found[1]) < 1):  # A bare 0.2 may mean 20%.
        raise click.BadParameter(f"give a percentage, such as 20%, not {text!r}.")
    return float(Decimal(found[1]) / 100)


@click.command("compare")
@click.argument("before")
@click.argument("after")
@click.option(
    "--fail-above",
    metavar="PERCENT",
    callback=_share,
    help="Exit with 1 if the cost per run or per success rose by more than this, such as 20%.",
)
@filter_options
@demo_option
@json_option
def command(
    before: str, after: str, fail_above: float | None, where: RunFilter, demo: bool, as_json: bool
) -> None:
    """Compare the finished runs of two labels, such as version=1.4 version=1.5.

    Join several labels with commas. The filters apply to both sides.
    """
    # Unasked, the demo's runs must not stand in for those that CI failed to record.
    store = open_runs(demo, as_json) if demo else Store(load().location)
    found = compare(store, before, after, where)
    if as_json:
        print_json(found)
    else:
        _print(found)
    if fail_above is not None and found.dearer_by_more_than(fail_above):
        raise click.ClickException(
            safe(f"{after} costs over {fail_above * 100:g}% more than {before}.")
        )


def _print(found: Comparison) -> None:
    titles = (safe(view.title(found.before)), safe(view.title(found.after)), "Change")
    print_table(
        ["", *(Column(title, numeric=True) for title in titles), ""],
        (
            [*cells, styled(verdict, _STYLES.get(verdict, "dim"))]
            for *cells, verdict in view.lines(found)
        ),
    )
    if tools := found.tools[: view.SHOWN_TOOLS]:
        figures = view.TOOL_FIGURES
        say()
        print_table(
            ["Tool", *(Column(each.title, True, each.optional) for each in figures)],
            ([tool.name, *(each.cell(tool) for each in figures)] for tool in tools),
            title="The tools that changed most",
        )
    for note in view.notes(found):
        say(safe(note), "dim")
