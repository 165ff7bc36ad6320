"""`agentguard budgets`: what is spent, reserved and left."""

from heapq import nlargest

import click

from agentguard.cli import output
from agentguard.cli.output import Column
from agentguard.control import Controller
from agentguard.ledger.protocol import Balance
from agentguard.runtime.errors import UserError
from agentguard.settings import load
from agentguard.store.filters import parse_label, parse_labels
from agentguard.views.balances import BalanceRow, LedgerView
from agentguard.views.display import cost

_ROWS = 50
_COLUMNS = (
    Column("Budget"),
    Column("Per", optional=2),
    Column("Label"),
    *(Column(title, numeric=True) for title in ("Amount", "Spent", "Reserved", "Left")),
    Column("Reopens (UTC)", optional=1, wraps=False),
)

_label_option = click.option(
    "--label",
    metavar="KEY=VALUE",
    help="Only this value of a label, or what the table shows for it.",
)


@click.group(invoke_without_command=True)
@_label_option
@click.option("-n", "--limit", type=click.IntRange(min=1), help="Rows to show [50; all as JSON].")
@output.json_option
@click.pass_context
def command(context: click.Context, label: str | None, limit: int | None, as_json: bool) -> None:
    """Show what each budget has spent in its present window, reopen one, or change its amount."""
    if context.invoked_subcommand is not None:
        if label is not None:
            raise click.UsageError("Give --label after the budget's name.")
        return
    budgets = LedgerView(load())
    found = _with_label(budgets, budgets.balances(), label)
    most = limit or (len(found) if as_json else _ROWS)
    rows = _rows(budgets, nlargest(most, found, key=_urgency), label)
    if as_json:
        output.print_json(rows)
    elif rows:
        output.print_table(_COLUMNS, map(_cells, rows))
        if any(row.overridden for row in rows):
            output.say("* Set from outside. `agentguard budgets unset` undoes that.", "dim")
        if len(found) > len(rows):
            output.say(f"And {len(found) - len(rows):,} more. Give --label, or -n.", "dim")
    else:
        output.say(
            f"No budget has spent anything{' for this label' if label else ''} in its present "
            f"window, in {budgets.shown}. If your agents use another ledger, choose it with "
            "AGENTGUARD_LEDGER, AGENTGUARD_STORE or AGENTGUARD_HOME."
        )


@command.command()
@click.argument("name", required=False)
@_label_option
@click.option("--all-labels", is_flag=True, help="Every value of the budget's label.")
def reset(name: str | None, label: str | None, all_labels: bool) -> None:
    """Forgive what the budget NAME has spent in its present window.

    NAME can be left out if there is only one budget. Calls in flight still count.
    """
    budgets = LedgerView(load())
    balances = budgets.balances()
    names = sorted({balance.account.name for balance in balances})
    if name is None and len(names) == 1:
        name = names[0]
    if name not in names:
        problem = "Name a budget" if name is None else f"No budget is named {name!r}"
        raise UserError(
            output.safe(f"{problem}. In use in {budgets.shown}: {', '.join(names) or 'none'}.")
        )
    chosen = _with_label(budgets, [each for each in balances if each.account.name == name], label)
    if not chosen:
        raise UserError(f"The budget {name!r} has spent nothing for that label.")
    if label is None and not all_labels and len({each.account.label for each in chosen}) > 1:
        raise UserError(
            f"The budget {name!r} is kept for each label value. "
            "Choose one with --label KEY=VALUE, or give --all-labels."
        )
    controller = Controller(load())
    for balance, row in zip(chosen, budgets.rows(chosen, _values(label)), strict=True):
        controller.reset_budget(balance, {row.by: row.label} if row.by and row.label else None)
        whose = f" for {row.whose}" if row.by else ""
        output.say(output.safe(f"Reopened {name}{whose}, which had spent {cost(row.spent)}."))


@command.command("set")
@click.argument("name")
@click.argument("amount")
@_label_option
@click.option("--force", is_flag=True, help="Set it even if no budget in use has that name.")
def set_amount(name: str, amount: str, label: str | None, force: bool) -> None:
    """Give the budget NAME another AMOUNT of dollars, which beats the one in code."""
    settings, labels = load(), parse_labels([label] if label else [])
    made = Controller(settings).set_budget(name, amount, labels, force=force)
    done = f"Set {made.target} to {cost(made.amount)}"
    output.say(output.safe(f"{done}, for the agents that write to {settings.location}."))


@command.command()
@click.argument("name")
@_label_option
def unset(name: str, label: str | None) -> None:
    """Undo a `set` that was given the same way."""
    made = Controller(load()).unset_budget(name, parse_labels([label] if label else []))
    output.say(output.safe(f"Unset the amount of {made.target}."))


def _with_label(budgets: LedgerView, balances: list[Balance], label: str | None) -> list[Balance]:
    if label is None:
        return balances
    key, value = parse_label(label)
    wanted = key, budgets.hash_of(key, value)
    return [each for each in balances if (each.account.by, each.account.label) == wanted]


def _urgency(balance: Balance) -> tuple[bool, bool, int]:
    return not balance.account.by, balance.refused > 0, balance.spent


def _values(label: str | None) -> list[str]:
    return [] if label is None else [parse_label(label)[1]]


def _rows(budgets: LedgerView, balances: list[Balance], label: str | None) -> list[BalanceRow]:
    rows = budgets.rows(balances, _values(label))
    return sorted(rows, key=lambda row: (row.name, row.per, -row.spent, row.whose))


def _cells(row: BalanceRow) -> list[str]:
    amount = "*" * row.overridden + cost(row.amount)
    reopens = f"{row.reopens:%Y-%m-%d %H:%M}" if row.reopens else "never"
    money = map(cost, (row.spent, row.reserved, row.left))
    return [row.name, row.per, row.whose, amount, *money, reopens]
