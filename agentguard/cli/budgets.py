"""`agentguard budgets`: what is spent, reserved and left."""

import click

from agentguard.cli import output
from agentguard.cli.output import Column
from agentguard.cost.budgets import hash_label
from agentguard.ledger.protocol import Balance, Ledger
from agentguard.ledger.urls import locate, open_ledger, without_secrets
from agentguard.runtime.errors import UserError
from agentguard.settings import Settings, load
from agentguard.store.filters import parse_label
from agentguard.store.queries import Store
from agentguard.views.balances import BalanceRow, balance_rows, current_balances
from agentguard.views.display import cost

_COLUMNS = (
    Column("Budget"),
    Column("Per", optional=2),
    Column("Label"),
    *(Column(title, numeric=True) for title in ("Amount", "Spent", "Reserved", "Left")),
    Column("Reopens (UTC)", optional=1, wraps=False),
)

_label_option = click.option(
    "--label", metavar="KEY=VALUE", help="Only this value of a label, or a #hash from the table."
)


@click.group(invoke_without_command=True)
@_label_option
@output.json_option
@click.pass_context
def command(context: click.Context, label: str | None, as_json: bool) -> None:
    """Show what each budget has spent in its present window, or reopen one."""
    if context.invoked_subcommand is not None:
        if label is not None:
            raise click.UsageError("Give --label after the budget's name.")
        return
    settings = load()
    url, ledger = _open(settings)
    rows = _rows(_with_label(current_balances(ledger, settings), label), settings, label)
    if as_json:
        output.print_json(rows)
    elif rows:
        output.print_table(_COLUMNS, map(_cells, rows))
    else:
        output.say(
            f"No budget has spent anything{' for this label' if label else ''} in its present "
            f"window, in {url}. AGENTGUARD_LEDGER and AGENTGUARD_HOME choose the ledger."
        )


@command.command()
@click.argument("name", required=False)
@_label_option
@click.option("--all-labels", is_flag=True, help="Every value of the budget's label.")
def reset(name: str | None, label: str | None, all_labels: bool) -> None:
    """Forgive what the budget NAME has spent in its present window.

    NAME can be left out if there is only one budget. Calls in flight still count.
    """
    settings = load()
    url, ledger = _open(settings)
    balances = current_balances(ledger, settings)
    names = sorted({balance.account.name for balance in balances})
    if name is None and len(names) == 1:
        name = names[0]
    if name not in names:
        problem = "Name a budget" if name is None else f"No budget is named {name!r}"
        raise UserError(output.safe(f"{problem}. In use in {url}: {', '.join(names) or 'none'}."))
    chosen = _with_label([each for each in balances if each.account.name == name], label)
    if not chosen:
        raise UserError(f"The budget {name!r} has spent nothing for that label.")
    if label is None and not all_labels and len({each.account.label for each in chosen}) > 1:
        raise UserError(
            f"The budget {name!r} is kept for each label value. "
            "Choose one with --label KEY=VALUE, or give --all-labels."
        )
    rows = _rows(chosen, settings, label)
    for balance in chosen:
        ledger.reset(balance.account)
    for row in rows:
        whose = f" for {row.whose}" if row.by else ""
        output.say(output.safe(f"Reopened {name}{whose}, which had spent {cost(row.spent)}."))


def _open(settings: Settings) -> tuple[str, Ledger]:
    url = locate(settings.ledger or settings.store, settings.home)
    if url == "memory":
        raise UserError("The ledger is 'memory', which only the agent's own process can see.")
    return without_secrets(url), open_ledger(url)


def _with_label(balances: list[Balance], label: str | None) -> list[Balance]:
    if label is None:
        return balances
    key, value = parse_label(label)
    hashes = {hash_label(value), value.removeprefix("#")}
    return [each for each in balances if each.account.by == key and each.account.label in hashes]


def _rows(balances: list[Balance], settings: Settings, label: str | None) -> list[BalanceRow]:
    known = [] if label is None else [parse_label(label)[1]]
    rows = balance_rows(balances, Store(settings.home), known)
    return sorted(rows, key=lambda row: (row.name, row.per, -row.spent, row.whose))


def _cells(row: BalanceRow) -> list[str]:
    money = map(cost, (row.amount, row.spent, row.reserved, row.left))
    return [
        row.name,
        row.per,
        row.whose,
        *money,
        f"{row.reopens:%Y-%m-%d %H:%M}" if row.reopens else "never",
    ]
